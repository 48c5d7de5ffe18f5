"""How `0.1.0/` was made, in a checkout of commit 584ff70: python make_0_1_0.py FOLDER

The folder stands for corpora that users hold, so it is never made again. It has one recording in two splits, and a
video that a target cut short, with its journal.
"""

import hashlib
import sys
from pathlib import Path

from pipeline.corpus.splits import split_of
from pipeline.rendering import Scene, render_clip
from tests.corpora import build, ffmpeg


def remux(source, target, split):
    for number in range(200):
        ffmpeg("-i", source, "-c", "copy", "-metadata", f"title={number}", target)
        if split_of(hashlib.sha256(target.read_bytes()).hexdigest()[:16]) == split:
            return


def make(folder):
    (videos := folder / "videos").mkdir(parents=True)
    for seed, portrait in enumerate(("hopper", "astronaut")):
        render_clip(Scene(portrait, 0.6, (320, 240), seed=seed, face_px=80), folder / f"{portrait}.mp4")
    remux(folder / "hopper.mp4", videos / "a_talk.mp4", "train")
    remux(folder / "hopper.mp4", videos / "b_upload.mkv", "test")
    remux(folder / "astronaut.mp4", videos / "c_other.mp4", "validation")
    build(folder / "corpus", videos, chunks=5)
    for path in [*folder.glob("*.mp4"), folder / "corpus/work/holder", *folder.glob("corpus/work/lock")]:
        path.unlink()


if __name__ == "__main__":
    make(Path(sys.argv[1]))
