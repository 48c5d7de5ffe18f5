import functools
import shutil
import threading
from contextlib import nullcontext

import pytest

from avgaze.labelers.choice import PRESETS
from avgaze.pipeline.execution.executor import Models, WorkerSetup
from avgaze.pipeline.rendering import Pose, Scene, render_clip
from tests import corpora


class InProcess:
    """The embedded labelers as an executor, which spares each of many small builds a worker's start."""

    workers, label_devices = 1, ()

    def __init__(self):
        self._models, self._lock = Models(WorkerSetup(PRESETS["embedded"], None, "cpu", 60)), threading.Lock()
        self.before_job = lambda job: None

    def run(self, function, job):
        with self._lock:
            self.before_job(job)
            return function(job, self._models, lambda: None)

    run_labelers = run

    def close(self):
        pass


@pytest.fixture(scope="session")
def pool():
    return InProcess()


@pytest.fixture(scope="session")
def build(pool):
    return functools.partial(corpora.build, executor=lambda _: nullcontext(pool))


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
