"""Where a worker's time goes, by cProfile: python benchmarks/worker.py FOLDER"""

import cProfile
import pstats
import sys
from pathlib import Path

import cv2

from avgaze.labelers.choice import PRESETS
from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.execution.executor import Models, WorkerSetup
from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.stages.extract import ExtractTask, extract_and_label
from avgaze.pipeline.video.container import probe

MOTION = [("motion.py", name) for name in ("__init__", "rough_pose_std", "mouth_steps", "change_levels", "is_rigid")]
STAGES = {
    "decode": [("windows.py", "read_windows")],
    "find and follow faces": [("tracking.py", name) for name in ("follow", "look_again", "check_against_flow")],
    "cuts and motion": [("shots.py", "_last_cut"), ("shots.py", "_grey_crops"), *MOTION],
    "crop and JPEG": [("shots.py", "_cutouts"), ("shots.py", "to_jpegs"), ("crops.py", "decode_jpeg")],
    "landmarks": [("labelling.py", "find_anchors"), ("labelling.py", "find_landmarks")],
    "head pose and confidence": [("labelling.py", name) for name in ("find_head_pose", "find_confidence")],
    "gaze": [("gaze.py", "find_gaze")],
}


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
    shares = {stage: sum(spent.get(key, 0) for key in keys) / stats.total_tt for stage, keys in STAGES.items()}
    return shares | {"the rest": 1 - sum(shares.values())}


if __name__ == "__main__":
    for stage, share in shares_by_stage(sorted(Path(sys.argv[1]).iterdir())).items():
        print(f"| {stage} | {share:.0%} |")
