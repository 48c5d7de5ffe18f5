"""How `format_1/` was made: python -m tests.relabel.make_format_1 FOLDER

The folder stands for corpora that users hold, so it is never made again. A new format gets a folder of its own.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from avgaze.pipeline.rendering import Pose, Scene, render_clip
from tests.corpora import build, relabel, rows
from tests.relabel.stand_ins import forget


def make(corpus):
    with tempfile.TemporaryDirectory() as folder:
        scene = Scene("hopper", 1.8, (320, 240), face_px=100, poses=(Pose(0), Pose(1.8, 0, 12, 0)))
        build(corpus, render_clip(scene, Path(folder, "rendered.mp4")), chunks_per_video=3)
    forget(corpus, "AAAAAAAAAAA")
    *_, steady, unsteady = sorted(row["pose_std"] for row in rows(corpus))
    relabel(corpus, max_pose_std=round((steady + unsteady) / 2, 4), promote=True)
    shutil.rmtree(corpus / "work")


if __name__ == "__main__":
    make(Path(sys.argv[1]))
