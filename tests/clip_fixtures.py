"""Fixtures of the tests that build from rendered clips. A folder's conftest imports them, and defines `rendered`."""

import shutil

import pytest

from avgaze.pipeline.rendering import Scene, render_clip


def render_speakers(folder, poses_by_speaker):
    """Renders a clip of five windows for each speaker."""
    for seed, poses in enumerate(poses_by_speaker):
        scene = Scene(("hopper", "astronaut")[seed % 2], 1.44, (320, 240), seed=seed, face_px=80, poses=poses)
        render_clip(scene, folder / f"speaker_{seed:03d}.mp4")
    return folder


@pytest.fixture
def clips(rendered, tmp_path):
    return shutil.copytree(rendered, tmp_path / "clips")


@pytest.fixture
def corpus(tmp_path):
    return tmp_path / "corpus"
