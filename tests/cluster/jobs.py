"""Jobs that misbehave, and drivers that send them: `python -m tests.cluster.jobs DRIVER ADDRESS` prints what happened.

Each driver has a process of its own, since Ray reads its settings once, as it is imported.
"""

import ctypes
import hashlib
import json
import logging
import os
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.errors import UserError
from avgaze.pipeline.execution.executor import Stopped, WorkerSetup
from avgaze.pipeline.execution.ray import ray_executor
from avgaze.pipeline.execution.ray.connection import connected
from avgaze.pipeline.execution.ray.resources import ActorRequest
from avgaze.pipeline.sources.clips import ClipError
from tests.cluster.running import ROOT, Cluster

SETUP = WorkerSetup(PRESETS["embedded"], None, "auto", 600, 1)
LABELER = """
class Mine:
    licence = "MIT"
    revision = 1
    uses_gpu = True

    def __init__(self, device):
        pass

    def estimate(self, crops, faces, head_poses):
        raise NotImplementedError
"""


def act(job, models, heartbeat):
    if job == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if job == "hang":
        ctypes.PyDLL(None).pause()  # holds the GIL, as a stuck decoder may
    if job == "raise":
        raise KeyError(job)
    began = time.time()
    for _ in range({"slow": 40, "endless": 10**9}.get(job, 1)):
        time.sleep(0.1)
        heartbeat()
    return {"models": [os.getpid(), id(models)], "span": [began, time.time()]}


def digest(path, models, heartbeat):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def gaze_labeler(job, models, heartbeat):
    return [os.getpid(), sys.modules["my_gaze"].__file__]


def stop_on_the_second_node(marker, models, heartbeat):
    while "SECOND_NODE" in os.environ:
        Path(marker).touch()
        time.sleep(0.1)
    return "finished"


def attempt(run, *args):
    try:
        return run(*args)
    except ClipError as error:
        return {"outcome": error.outcome, "traceback": error.traceback}
    except Stopped:
        return "stopped"


def misbehave(address, folder, seen):
    """avgaze makes the connection."""
    (file := folder / "file").write_bytes(os.urandom(5_000_000))
    command_line = Path("/proc/self/cmdline").read_bytes()
    with ray_executor(address, replace(SETUP, stall_seconds=3)) as executor, ThreadPoolExecutor(4) as threads:
        import ray

        seen["listed"] = [job["Entrypoint"] for job in ray._private.state.jobs()]
        seen["title_is_back"] = Path("/proc/self/cmdline").read_bytes() == command_line
        seen["first"] = list(threads.map(executor.run, [act] * 4, ["work"] * 4))
        seen["then"] = {job: attempt(executor.run, act, job) for job in ("slow", "raise", "hang", "crash", "work")}
        seen["same_bytes"] = executor.run(digest, file) == digest(file, None, None)
        with mock.patch("os.pread", side_effect=[bytes(2 << 20), OSError(5, "Input/output error")]):
            seen["failed_read"] = attempt(executor.run, digest, file)
        threading.Timer(0.5, executor.close).start()
        seen["closed"] = [attempt(executor.run, act, job) for job in ("endless", "work")]
    seen["connected"] = ray.is_initialized()


def with_my_labeler(folder):
    """Only the driver can import it, and it needs a process of its own."""
    (folder / "my_gaze.py").write_text(LABELER)
    sys.path.append(str(folder))
    return replace(SETUP, choice=SETUP.choice.model_copy(update={"gaze": "my_gaze:Mine"}))


def bring_a_labeler(address, folder, seen):
    with ray_executor(address, with_my_labeler(folder)) as executor:
        seen["devices"], seen["folder"] = executor.label_devices, str(folder)
        seen["labeler"] = executor.run_labelers(gaze_labeler, None)
        seen["worker"] = executor.run(act, "work")["models"][0]


def starve_the_workers(address, folder, seen):
    """The labelling actor holds the only CPU, as it may after a larger node is lost."""
    plan = ActorRequest("worker", 1, cpus=1), ActorRequest("cpu", 1, cpus=1)
    setup = with_my_labeler(folder)
    with (
        connected(address, [setup.choice.gaze]),
        mock.patch("avgaze.pipeline.execution.ray.executor.plan_actors", return_value=plan),
        mock.patch("avgaze.pipeline.execution.ray.pool._PLACEMENT_SECONDS", 3),
        ray_executor(address, setup) as executor,
    ):
        seen["worker"] = executor.run(act, "work")


def lose_a_node(address, folder, seen):
    """The head's CPU is taken at first. Of two more nodes, one has no avgaze and the other dies in a job."""
    (folder / "avgaze.py").write_text("raise ImportError('not here')")
    nodes, marker = Cluster(folder), folder / "marker"
    nodes.address, nodes.env = address, dict(os.environ)
    with connected(address), ThreadPoolExecutor() as threads, ExitStack() as stack:
        import ray

        stack.callback(nodes.close)
        ray.get((holder := ray.util.placement_group([{"CPU": 1}])).ready())
        nodes.add_node(wrapper=["env", f"PYTHONPATH={folder}:{ROOT}"])
        second = nodes.add_node(wrapper=["env", "SECOND_NODE=1"])
        executor = stack.enter_context(ray_executor(address, replace(SETUP, workers=2)))
        result = threads.submit(executor.run, stop_on_the_second_node, str(marker))
        while not marker.exists():
            assert not result.done(), result.result()
            time.sleep(0.1)
        nodes.kill(second)
        ray.util.remove_placement_group(holder)
        seen["result"] = result.result()


def have_other_weights(address, folder, seen):
    """The caller makes the connection."""
    with connected(address):
        import ray

        from avgaze.pipeline.execution.ray import executor

        prints = executor.fingerprints(SETUP.choice, None, "cpu")
        prints["gaze"] = prints["gaze"].model_copy(update={"weights_sha256": {"iris": "other weights"}})
        try:
            with mock.patch.object(executor, "fingerprints", return_value=prints), ray_executor(address, SETUP):
                seen["refusal"] = None
        except UserError as error:
            seen["refusal"] = str(error)
        seen["cpu_is_free"] = ray.get(ray.remote(num_cpus=1)(lambda: True).remote(), timeout=600)


if __name__ == "__main__":
    from tests.cluster import jobs  # a node finds a function by its module's name

    logging.basicConfig()
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        getattr(jobs, sys.argv[1])(sys.argv[2], Path(scratch), result := {})
    print("\n" + json.dumps(result))
