import pytest

from avgaze.pipeline.rendering import Scene, render_clip
from tests.flows.server import PrefectServer


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Two steady speakers, of five windows each."""
    folder = tmp_path_factory.mktemp("videos")
    for seed, portrait in enumerate(("hopper", "astronaut")):
        render_clip(Scene(portrait, 1.44, (320, 240), seed=seed, face_px=80), folder / f"speaker_{seed:03d}.mp4")
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with PrefectServer(tmp_path_factory.mktemp("prefect")) as running:
        yield running
