"""A whole build beside its floor: python benchmarks/speed.py FOLDER [COPIES]

Prints, from one run on the same files and cores: ffmpeg only decoding them; a plain loop over MediaPipe's FaceMesh,
which finds landmarks and stores nothing; `avgaze build`, start-up included; and where a worker's time goes.
"""

import cProfile
import pstats
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import ffmpeg
import imageio_ffmpeg

from avgaze.labelers.choice import PRESETS
from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.execution.executor import Models, WorkerSetup
from avgaze.pipeline.execution.local import usable_cores
from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.stages.extract import ExtractTask, extract_and_label
from avgaze.pipeline.video.container import probe

FFMPEG = imageio_ffmpeg.get_ffmpeg_exe()

MEDIAPIPE_LOOP = """
import sys, cv2, mediapipe
cv2.setNumThreads(1)
for path in sys.argv[1:]:
    video = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    with mediapipe.solutions.face_mesh.FaceMesh(refine_landmarks=True) as mesh:
        while (frame := video.read()[1]) is not None:
            mesh.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
"""

STAGES = {
    "decode": [("windows.py", "read_windows")],
    "find and follow faces": [("tracking.py", "follow")],
    "cuts and motion": [("shots.py", "_last_cut"), ("shots.py", "_grey_crops"), ("motion.py", "measure_motion")],
    "crop and JPEG": [("shots.py", "_crop"), ("crops.py", "decode_jpeg")],
    "landmarks": [("labelling.py", "find_landmarks")],
    "head pose and confidence": [("labelling.py", "find_head_pose"), ("labelling.py", "find_confidence")],
    "gaze": [("gaze.py", "find_gaze")],
}


def seconds_for(commands):
    began = time.monotonic()
    with ThreadPoolExecutor(usable_cores()) as threads:
        list(threads.map(lambda command: subprocess.run(command, check=True, capture_output=True), commands))
    return time.monotonic() - began


def mediapipe_python(folder):
    """An environment of its own, since MediaPipe pins an old numpy."""
    venv.create(folder, with_pip=True)
    pip = [folder / "bin/python", "-m", "pip", "install", "--quiet"]
    for packages in (
        ["--no-deps", "mediapipe==0.10.21"],  # its full list brings JAX and an OpenCV that needs libGL
        ["numpy<2", "opencv-python-headless<4.12", "protobuf<5", "absl-py", "attrs", "flatbuffers", "matplotlib"],
    ):
        subprocess.run([*pip, *packages], check=True, capture_output=True)
    return pip[0]


def shares_by_stage(paths):
    cv2.setNumThreads(1)
    models, profile = Models(WorkerSetup(PRESETS["embedded"], None, "cpu", 60)), cProfile.Profile()
    pieces = [
        ExtractTask(Footage(path, ""), info, "", PAPER_SHAPE.windows_within(0, info.duration_seconds), 0.1)
        for path in paths
        for info in [probe(path)]
    ]
    extract_and_label(pieces[0], models)  # so that no import is counted
    for piece in pieces:
        profile.runcall(extract_and_label, piece, models)
    stats = pstats.Stats(profile)
    spent = {(Path(file).name, name): times[3] for (file, _, name), times in stats.stats.items()}
    shares = {stage: sum(spent[key] for key in keys) / stats.total_tt for stage, keys in STAGES.items()}
    return shares | {"the rest": 1 - sum(shares.values())}


def main(folder, copies=5):
    originals, cores = sorted(Path(folder).iterdir()), usable_cores()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (videos := scratch / "videos").mkdir()
        for copy in range(int(copies)):
            for path in originals:
                twin = str(videos / f"{copy}_{path.stem}.mkv")
                ffmpeg.input(f"file:{path}").output(twin, c="copy", metadata=f"title={copy}").run(FFMPEG, quiet=True)
        paths, python = sorted(videos.iterdir()), mediapipe_python(scratch / "mediapipe")
        floor = seconds_for([[FFMPEG, "-nostdin", "-threads", "1", "-i", path, "-f", "null", "-"] for path in paths])
        ours = seconds_for([[Path(sys.executable).with_name("avgaze"), "build", videos, "--out", scratch / "corpus"]])
        theirs = seconds_for([[python, "-c", MEDIAPIPE_LOOP, *paths[core::cores]] for core in range(cores)])
        print(f"{len(paths)} files, {cores} cores, {open_corpus(scratch / 'corpus').manifest.version.chunks} chunks")
    for what, seconds in (("ffmpeg, decoding", floor), ("MediaPipe's FaceMesh", theirs), ("avgaze build", ours)):
        print(f"{what:26} {seconds:6.1f} s {seconds / floor:5.2f} ×")
    print("Of a worker's time:")
    for stage, share in shares_by_stage(originals).items():
        print(f"  {stage:26} {share:4.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
