import shutil
import threading
from contextlib import nullcontext

import pytest

from avgaze.flows.settings import Settings
from avgaze.labelers.embedded import load_embedded
from avgaze.pipeline.rendering import Pose, Scene, render_clip
from avgaze.pipeline.stages.run import start_build


class InProcess:
    """The embedded labelers as a pool of one, which spares each of many small builds a worker's start."""

    count = 1

    def __init__(self):
        self._labelers, self._lock = load_embedded(), threading.Lock()
        self.before_job = lambda job: None

    def run(self, function, job):
        with self._lock:
            self.before_job(job)
            return function(job, self._labelers, lambda: None)

    def close(self):
        pass


@pytest.fixture(scope="session")
def pool():
    return InProcess()


@pytest.fixture(scope="session")
def build(pool):
    def build(out, *inputs, **settings):
        notes = []
        with start_build(inputs, out, Settings(**settings), notes.append, lambda *_: nullcontext(pool)) as job:
            job.finish()
        return notes

    return build


@pytest.fixture(scope="session")
def rendered(tmp_path_factory):
    """Four speakers of five windows each, whose heads turn a little."""
    folder = tmp_path_factory.mktemp("rendered")
    for seed in range(4):
        poses = Pose(0, 0, 6 * seed), Pose(1.44, 0, 6 * seed + 7)
        scene = Scene(("hopper", "astronaut")[seed % 2], 1.44, (320, 240), seed=seed, face_px=80, poses=poses)
        render_clip(scene, folder / f"speaker_{seed:03d}.mp4")
    return folder


@pytest.fixture
def clips(rendered, tmp_path):
    return shutil.copytree(rendered, tmp_path / "clips")


@pytest.fixture
def corpus(tmp_path):
    return tmp_path / "corpus"
