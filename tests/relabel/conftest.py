import shutil

import pytest

from avgaze.labelers.embedded import load_embedded
from avgaze.pipeline.rendering import Pose, Scene, render_clip
from tests.corpora import build
from tests.relabel.stand_ins import Teachers

SWAY = Pose(0, -8, -14, 4), Pose(2.2, 7, 2, -4), Pose(4.6, -4, 14, 3)


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    small = {"size_px": (320, 240), "face_px": 100}
    render_clip(Scene("hopper", 4.6, seed=1, poses=SWAY, eyes_deg=(0, 9), **small), folder / "grace.mp4")
    render_clip(Scene("astronaut", 4.6, seed=2, poses=SWAY, eyes_deg=(0, -9), **small), folder / "eileen.mp4")
    return folder


@pytest.fixture(scope="session")
def later_clip(tmp_path_factory):
    scene = Scene("hopper", 1.8, (320, 240), seed=3, face_px=100)
    return render_clip(scene, tmp_path_factory.mktemp("later") / "later.mp4")


@pytest.fixture(scope="session")
def built(clips, tmp_path_factory):
    """Both videos lie in one shard, which is longer than a batch."""
    root = tmp_path_factory.mktemp("built") / "corpus"
    build(root, clips, split="test")
    return root


@pytest.fixture
def corpus(built, tmp_path):
    return shutil.copytree(built, tmp_path / "corpus", symlinks=True)


@pytest.fixture(scope="session")
def embedded():
    return load_embedded()


@pytest.fixture
def teachers(embedded, monkeypatch):
    return Teachers(embedded, monkeypatch)
