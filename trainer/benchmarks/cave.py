"""Columbia Gaze, or CAVE (Smith et al. 2013): pictures named like `0001_2m_-15P_10V_5H.jpg`, at any depth."""

import re
from pathlib import Path

from avgaze.labelers.errors import UserError
from avgaze.labelers.geometry import gaze_from_angles
from avgaze.trainer.benchmarks.samples import Benchmark, Sample, by_person

FOLDS = 5
_NAME = re.compile(r"(?P<person>\d{4})_2m_-?\d+P_(?P<up>-?\d+)V_(?P<right>-?\d+)H\.(jpe?g|png)", re.I)


def read_cave(folder: Path) -> Benchmark:
    samples = [
        # V and H are relative to the camera, so the head's turn P is not added. H is positive to the image's right.
        Sample((path,), name["person"], gaze_from_angles([int(name["up"]), -int(name["right"])]))
        for path in sorted(folder.rglob("*"))
        if (name := _NAME.fullmatch(path.name))
    ]
    if not samples:
        raise UserError(f"{folder} is not CAVE: it holds no picture named like 0001_2m_0P_0V_0H.jpg.")
    return by_person("CAVE", samples, FOLDS)
