"""What Ray and Prefect add to each job: `python -m benchmarks.cluster`, on a one-node cluster that it starts."""

import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from avgaze.flows.settings import Settings
from avgaze.flows.venue import Venue
from avgaze.pipeline.execution.local import Pool
from tests.cluster.running import Cluster, cluster_of

JOBS = 40
MEGABYTE = 10**6


def answer(size_bytes: int, *_: Any) -> bytes:
    return bytes(size_bytes)


def read(path: Path, *_: Any) -> int:
    with path.open("rb") as file:
        return len(file.read())


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in processes if process.is_running())


def measure(title: str, cluster: Cluster, pool: Pool, runner: Any, function: Any, job: object) -> None:
    driver, node, seconds = [psutil.Process()], cluster.processes(), []
    before = cpu_seconds(driver), cpu_seconds(node)
    for _ in range(JOBS):
        began = time.perf_counter()
        runner(title, lambda: pool.run(function, job))
        seconds.append(time.perf_counter() - began)
    spent = [(cpu_seconds(side) - then) / JOBS for side, then in zip((driver, node), before, strict=True)]
    print(f"{title:32}{statistics.median(seconds) * 1000:9.0f}{spent[0] * 1000:15.0f}{spent[1] * 1000:13.0f}")


def main() -> None:
    from benchmarks import cluster as jobs  # a worker finds a function by its module's name

    with cluster_of(1) as cluster, tempfile.TemporaryDirectory() as folder:
        os.environ.update(cluster.env)
        (file := Path(folder, "file")).write_bytes(bytes(20 * MEGABYTE))
        venue = Venue(Settings(ray=cluster.address), print)
        venue.connect_prefect()
        from prefect import flow

        @flow
        def benchmark() -> None:
            runner, idle = venue.runner("job"), cpu_seconds(cluster.processes())
            with venue.open_pool(venue.settings.choice(), venue.settings) as pool:
                pool.run(jobs.answer, 0)
                print(f"A node's start: {cpu_seconds(cluster.processes()) - idle:.1f} s of CPU")
                for process in cluster.processes():
                    print(f"{process.memory_full_info().pss / MEGABYTE:6.0f} MB  {process.name()}")
                print(f"{'A job that':32}{'wall ms':>9}{'driver CPU ms':>15}{'node CPU ms':>13}")
                measure("does nothing", cluster, pool, runner, jobs.answer, 0)
                measure("returns 10 MB", cluster, pool, runner, jobs.answer, 10 * MEGABYTE)
                measure("reads a 20 MB file", cluster, pool, runner, jobs.read, file)

        benchmark()


if __name__ == "__main__":
    main()
