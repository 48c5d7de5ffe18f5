import os
import signal
import time

import pytest

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.errors import UserError
from avgaze.labelers.serving import LabelerAccess
from avgaze.pipeline.execution.local import Workers
from avgaze.pipeline.sources.clips import ClipError


def act(job, labelers, heartbeat):
    if job == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif job == "hang":
        time.sleep(600)
    elif job == "raise":
        raise ValueError("no good")
    elif job == "slow":
        for _ in range(50):
            time.sleep(0.1)
            heartbeat()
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


class Refusing:
    def connect(self, index, heartbeat):
        raise MemoryError


class Dying:
    def connect(self, index, heartbeat):
        os._exit(3)


@pytest.mark.parametrize("access, text", [(Refusing(), "could not start"), (Dying(), "code 3")])
def test_a_worker_that_cannot_start_is_never_blamed_on_a_job(access, text):
    with Workers(1, access, stall_seconds=60) as workers:
        for _ in range(2):
            with pytest.raises(UserError, match=text):
                workers.run(act, "fine")


def blocks_ctrl_c(job, labelers, heartbeat):
    return signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_ctrl_c_is_blocked_in_a_worker_and_not_in_its_parent(workers):
    assert workers.run(blocks_ctrl_c, None) and not blocks_ctrl_c(None, None, None)
