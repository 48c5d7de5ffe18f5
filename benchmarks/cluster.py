"""What Ray adds to each job: `python -m benchmarks.cluster`, on a one-node cluster that it starts."""

import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from avgaze.labelers.choice import PRESETS
from avgaze.pipeline.execution.executor import Executor, WorkerSetup
from avgaze.pipeline.execution.ray import ray_executor
from tests.cluster.running import Cluster, cluster_of

JOBS = 40
MEGABYTE = 10**6


def answer(size_bytes: int, *_: Any) -> bytes:
    return bytes(size_bytes)


def read(path: Path, *_: Any) -> int:
    with path.open("rb") as file:
        return sum(map(len, iter(lambda: file.read(MEGABYTE), b"")))


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in processes if process.is_running())


def measure(title: str, cluster: Cluster, executor: Executor, function: Any, job: object, count: int = JOBS) -> None:
    driver, node, seconds = [psutil.Process()], cluster.processes(), []
    before = cpu_seconds(driver), cpu_seconds(node)
    for _ in range(count):
        began = time.perf_counter()
        executor.run(function, job)
        seconds.append(time.perf_counter() - began)
    spent = [(cpu_seconds(side) - then) / count for side, then in zip((driver, node), before, strict=True)]
    print(f"{title:32}{statistics.median(seconds) * 1000:9.0f}{spent[0] * 1000:15.0f}{spent[1] * 1000:13.0f}")


def print_memory(cluster: Cluster) -> None:
    for process in [psutil.Process(), *cluster.processes()]:
        print(f"{process.memory_full_info().pss / MEGABYTE:6.0f} MB  {process.name()}")


def main() -> None:
    from benchmarks import cluster as jobs  # a worker finds a function by its module's name

    with cluster_of(1) as cluster, tempfile.NamedTemporaryFile() as file:
        os.environ.update(cluster.env)
        idle = cpu_seconds(cluster.processes())
        with ray_executor(cluster.address, WorkerSetup(PRESETS["embedded"], None, "cpu", 60, None)) as executor:
            print(f"A worker's start: {cpu_seconds(cluster.processes()) - idle:.1f} s of CPU")
            print_memory(cluster)
            print(f"{'A job that':32}{'wall ms':>9}{'driver CPU ms':>15}{'node CPU ms':>13}")
            measure("does nothing", cluster, executor, jobs.answer, 0)
            measure("returns 10 MB", cluster, executor, jobs.answer, 10 * MEGABYTE)
            file.truncate(20 * MEGABYTE)
            measure("reads a 20 MB file", cluster, executor, jobs.read, Path(file.name))
            file.truncate(3000 * MEGABYTE)
            measure("reads a 3 GB file", cluster, executor, jobs.read, Path(file.name), count=1)
            print_memory(cluster)


if __name__ == "__main__":
    main()
