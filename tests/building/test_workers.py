import os
import signal
import time
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.errors import UserError
from avgaze.pipeline.execution.executor import Stopped, WorkerSetup
from avgaze.pipeline.execution.local import LocalExecutor, local_executor
from avgaze.pipeline.sources.clips import ClipError

SETUP = WorkerSetup(PRESETS["embedded"], None, "cpu", stall_seconds=3, workers=1)


def act(job, models, heartbeat):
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
    return type(models.tracking.detector).__name__


@pytest.fixture(scope="module")
def workers():
    with local_executor(SETUP) as workers:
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


def test_a_workers_traceback_is_kept_and_logged(workers, caplog):
    with caplog.at_level("DEBUG", "avgaze"), pytest.raises(ClipError, match="error: ValueError: no good") as caught:
        workers.run(act, "raise")
    assert "in act" in caught.value.traceback and "in act" in caplog.text


class Dying:
    def __reduce__(self):
        return os._exit, (3,)


@pytest.mark.parametrize("choice, text", [(None, "could not start"), (Dying(), "code 3")])
def test_a_worker_that_cannot_start_is_never_blamed_on_a_job(choice, text):
    with closing(LocalExecutor(replace(SETUP, choice=choice))) as workers:
        for _ in range(2):
            with pytest.raises(UserError, match=text):
                workers.run(act, "fine")


def ids(job, models, heartbeat):
    return os.getpid(), os.getpgrp()


def test_ctrl_c_does_not_reach_a_worker_and_closing_ends_it():
    with local_executor(SETUP) as workers:
        pid, group = workers.run(ids, None)
    assert group != os.getpgrp() and not psutil.pid_exists(pid)
    with pytest.raises(Stopped):
        workers.run(ids, None)


def test_a_labelling_process_is_no_worker():
    with closing(LocalExecutor(SETUP, ["cpu"])) as executor:
        assert executor.run(ids, None) != executor.run_labelers(ids, None) == executor.run_labelers(ids, None)
