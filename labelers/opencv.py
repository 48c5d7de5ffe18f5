"""The fix for two builds of OpenCV in one environment. Cheap to import.

face-alignment requires opencv-python, which writes over the files of opencv-python-headless and needs a desktop's
libraries. Uninstalling either takes the other's files with it.
"""

import shlex
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from avgaze.labelers.errors import UserError


@contextmanager
def opencv_explained() -> Iterator[None]:
    """Turn a failure to import cv2 into a message with the fix."""
    try:
        yield
    except ImportError as error:
        folders = {Path(frame.filename).parent.name for frame in traceback.extract_tb(error.__traceback__)}
        if error.name != "cv2" and "cv2" not in folders:
            raise
        raise UserError(
            f"OpenCV cannot be loaded ({error}). face-alignment installs opencv-python over the headless build. "
            "Put the headless one back:\n"
            f"  {shlex.quote(sys.executable)} -m pip install --force-reinstall --no-deps opencv-python-headless"
        ) from None
