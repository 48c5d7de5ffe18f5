import os
import signal
import time

import pytest

from labelers.choice import PRESETS
from labelers.serving import LabelerAccess
from pipeline.sources.clips import ClipError
from pipeline.workers import Workers


def act(job, labelers, beat):
    if job == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif job == "hang":
        time.sleep(600)
    elif job == "raise":
        raise ValueError("no good")
    elif job == "slow":
        for _ in range(50):
            time.sleep(0.1)
            beat()
    elif job != "fine" and not job.exists():
        job.touch()
        os._exit(1)
    return type(labelers.detector).__name__


@pytest.fixture(scope="module")
def workers():
    with Workers(1, LabelerAccess(PRESETS["embedded"], None), stall_seconds=3) as workers:
        yield workers


@pytest.mark.parametrize("job, outcome", [("crash", "crashed"), ("hang", "hung"), ("raise", "error")])
def test_a_fault_costs_its_own_job_only(workers, job, outcome):
    with pytest.raises(ClipError) as caught:
        workers.run(act, job)
    assert caught.value.outcome == outcome
    assert workers.run(act, "fine") == "BlazeFace"


def test_one_death_is_not_blamed_on_the_job(workers, tmp_path):
    assert workers.run(act, tmp_path / "died_once") == "BlazeFace"


def test_slow_work_that_shows_progress_is_not_hung(workers):
    assert workers.run(act, "slow") == "BlazeFace"
