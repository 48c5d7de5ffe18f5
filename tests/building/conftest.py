import shutil

import pytest

from avgaze.pipeline.rendering import Pose, Scene, render_clip
from tests.corpora import build, rows


@pytest.fixture(scope="session")
def rendered(tmp_path_factory):
    """Four steady speakers, of five windows each. The last one's head is turned for its last two."""
    folder = tmp_path_factory.mktemp("rendered")
    for seed in range(4):
        poses = (Pose(0.6), Pose(0.8, 0, 28)) if seed == 3 else (Pose(0),)
        scene = Scene(("hopper", "astronaut")[seed % 2], 1.44, (320, 240), seed=seed, face_px=80, poses=poses)
        render_clip(scene, folder / f"speaker_{seed:03d}.mp4")
    return folder


@pytest.fixture(scope="session")
def reference(rendered, tmp_path_factory):
    """The rows of an undisturbed build."""
    build(corpus := tmp_path_factory.mktemp("reference"), rendered)
    return rows(corpus)


@pytest.fixture
def clips(rendered, tmp_path):
    return shutil.copytree(rendered, tmp_path / "clips")


@pytest.fixture
def corpus(tmp_path):
    return tmp_path / "corpus"
