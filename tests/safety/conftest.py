import functools
import threading
from contextlib import nullcontext

import pytest

from avgaze.labelers.choice import PRESETS
from avgaze.pipeline.execution.executor import Models, WorkerSetup
from avgaze.pipeline.rendering import Pose
from tests import corpora
from tests.clip_fixtures import clips, corpus, render_speakers  # noqa: F401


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
    poses = [(Pose(0, 0, 6 * seed), Pose(1.44, 0, 6 * seed + 7)) for seed in range(4)]
    return render_speakers(tmp_path_factory.mktemp("rendered"), poses)
