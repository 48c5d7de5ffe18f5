"""The peer: a plain loop over MediaPipe's FaceMesh, which finds one face's landmarks and stores nothing."""

import traceback
import venv
from pathlib import Path

from benchmarks.speed.inputs import Inputs
from benchmarks.speed.table import Comparison
from benchmarks.speed.timing import CORES, run, seconds_for

VIDEO_LOOP = """
for path in sys.argv[1:]:
    video = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    with mediapipe.solutions.face_mesh.FaceMesh(refine_landmarks=True) as mesh:
        while (frame := video.read()[1]) is not None:
            mesh.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
"""
PICTURE_LOOP = """
with mediapipe.solutions.face_mesh.FaceMesh(static_image_mode=True, refine_landmarks=True) as mesh:
    for path in sys.argv[1:]:
        mesh.process(cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB))
"""
_START = "import sys, cv2, mediapipe; cv2.setNumThreads(1)"


def mediapipe(inputs: Inputs, loop: str, folder: Path) -> Comparison | None:
    """Time the loop on a folder's files, in a process for each core. A failure costs only the peer's own figure."""
    paths = sorted(folder.iterdir())
    try:
        python = inputs.made("mediapipe", _install) / "bin/python"
        return "MediaPipe", seconds_for([python, "-c", _START + loop, *paths[core::CORES]] for core in range(CORES))
    except RuntimeError:
        traceback.print_exc()
        return None


def _install(folder: Path) -> None:
    """Make an environment of its own, since MediaPipe pins an old numpy."""
    venv.create(folder, with_pip=True)
    for packages in (
        ["--no-deps", "mediapipe==0.10.21"],  # its full list brings JAX and an OpenCV that needs libGL
        ["numpy<2", "opencv-python-headless<4.12", "protobuf<5", "absl-py", "attrs", "flatbuffers", "matplotlib"],
    ):
        run([folder / "bin/python", "-m", "pip", "install", "--quiet", *packages])
    run([folder / "bin/python", "-c", _START])  # matplotlib fills a cache when it is first imported
