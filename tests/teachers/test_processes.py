"""Several labelling processes on one device."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from avgaze.labelers.choice import PRESETS
from avgaze.pipeline.execution.executor import WorkerSetup
from avgaze.pipeline.execution.local import LocalExecutor


class Alone:
    """A gaze labeler that starts in only one process, as on a GPU in exclusive mode."""

    licence, revision = "MIT", 1

    def __init__(self, device):
        Path(os.environ["ONLY_ONCE"]).mkdir()

    def estimate(self, crops, faces, head_poses):
        raise AssertionError


def meet(folder, *_):
    """Wait, for a minute at most, until two processes have come."""
    (folder / str(os.getpid())).touch()
    return any(len(list(folder.iterdir())) == 2 or threading.Event().wait(0.02) for _ in range(3000))


def test_the_processes_of_one_device_work_at_once(tmp_path):
    with closing(LocalExecutor(WorkerSetup(PRESETS["embedded"], None, "cpu", 60, 1), ["cpu"])) as executor:
        executor.start_labelers(2)
        assert (executor.label_devices, executor.processes_per_device) == (["cpu", "cpu"], 2)
        with ThreadPoolExecutor(2) as threads:
            assert all(threads.map(executor.run_labelers, [meet] * 2, [tmp_path] * 2))


def test_a_device_that_admits_one_process_goes_on_with_that(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("ONLY_ONCE", str(tmp_path / "first"))
    choice = PRESETS["embedded"].model_copy(update={"gaze": f"{__name__}:Alone"})
    with closing(LocalExecutor(WorkerSetup(choice, None, "cpu", 60, 1), ["cpu"])) as executor:
        executor.start_labelers(2)
        assert (executor.label_devices, executor.processes_per_device) == (["cpu"], 1)
        assert "only one labelling process" in caplog.text
        assert executor.run_labelers(process_id, None) == executor.run_labelers(process_id, None)


def process_id(*_):
    return os.getpid()
