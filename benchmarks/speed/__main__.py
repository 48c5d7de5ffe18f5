"""Time every command and Python call beside its floor, and print one Markdown table, a row at a time.

Times are wall time on all usable cores, start-up included unless a row says otherwise. Memory is the peak of the
resident memory of a job's processes added together, so pages that they share count more than once. A row that fails
says so, and the others go on.

The default rows take about 7 minutes on two cores. The large ones take about 30 more, and up to 25 GB of disk.
"""

import argparse
import contextlib
import fnmatch
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.speed import builds, corpus_jobs, model_jobs
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.table import HEADER, Row, failed_line

Job = Callable[[Inputs], Iterator[Row]]

JOBS: dict[str, Job] = {
    **builds.JOBS,
    **{name: partial(job, size="real") for name, job in corpus_jobs.JOBS.items()},
    **model_jobs.JOBS,
}
LARGE_JOBS: dict[str, Job] = {
    **builds.LARGE_JOBS,
    **{f"large-{name}": partial(job, size="large") for name, job in corpus_jobs.LARGE_JOBS.items()},
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="a folder of real videos")
    parser.add_argument("talker", type=Path, help="a video of one speaker, of 5 s or more")
    parser.add_argument("rows", nargs="*", help=f"names or patterns, out of: {', '.join(JOBS | LARGE_JOBS)}")
    parser.add_argument("--large", action="store_true", help="add the rows for 10,000 files and 50,000 chunks")
    parser.add_argument("--weights", type=Path, help="the folder of the accurate labelers' weights")
    parser.add_argument("--work", type=Path, help="keep the inputs and corpora in this folder, and use those it has")
    parser.add_argument("--scale", type=float, default=1, help="multiply the size of each input by this")
    arguments = parser.parse_intermixed_args()
    if not arguments.folder.is_dir() or not arguments.talker.is_file():
        parser.error("give a folder of videos, and then one video")
    if unknown := [pattern for pattern in arguments.rows if not fnmatch.filter(JOBS | LARGE_JOBS, pattern)]:
        parser.error(f"there is no row {unknown[0]}")
    return arguments


def print_rows(name: str, job: Job, inputs: Inputs) -> bool:
    """Print a job's rows, or else why it failed. Returns whether it worked."""
    inputs.scratch.mkdir(parents=True, exist_ok=True)
    try:
        for row in job(inputs):
            print(row.line(name), flush=True)
    except Exception as error:
        traceback.print_exc()
        print(failed_line(name, error), flush=True)
        return False
    finally:
        shutil.rmtree(inputs.scratch, ignore_errors=True)
    return True


def main() -> None:
    arguments, began = parse_arguments(), time.monotonic()
    patterns = [*(arguments.rows or JOBS), *(LARGE_JOBS if arguments.large else ())]
    chosen = {name: job for name, job in (JOBS | LARGE_JOBS).items() if any(fnmatch.fnmatch(name, p) for p in patterns)}
    with contextlib.nullcontext(arguments.work) if arguments.work else tempfile.TemporaryDirectory() as work:
        weights = arguments.weights and arguments.weights.absolute()
        inputs = Inputs(
            arguments.folder.absolute(), arguments.talker.absolute(), weights, Path(work).absolute(), arguments.scale
        )
        print(HEADER, flush=True)
        failed = [name for name, job in chosen.items() if not print_rows(name, job, inputs)]
    print(f"This took {(time.monotonic() - began) / 60:.1f} minutes.", file=sys.stderr)
    sys.exit(f"These rows failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
