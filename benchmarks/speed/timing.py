"""Running commands and Python functions in processes of their own, and measuring them."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from avgaze.pipeline.execution.local import usable_cores

Command = Sequence[object]

CORES = usable_cores()
_ROOT = Path(__file__).parents[2]
_OWN_TIME = "seconds: "


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def avgaze(*arguments: object) -> Command:
    """Return the command that runs avgaze with these arguments."""
    return [Path(sys.executable).with_name("avgaze"), *arguments]


def python(function: Callable[..., float | None], *arguments: object) -> Command:
    """Return the command that calls a function with plain values or paths.

    A function that returns a number has timed itself, and that time is taken in place of its process's.
    """
    lines = [
        "from pathlib import PosixPath",
        f"from {function.__module__} import {function.__name__} as function",
        f"if seconds := function(*{arguments!r}): print({_OWN_TIME!r} + str(seconds))",
    ]
    return [sys.executable, "-c", "\n".join(lines)]


def run(command: Command) -> float | None:
    """Run a command, and return the seconds that it says it took, if it does. Raises RuntimeError if it fails."""
    words = list(map(str, command))
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", cwd=_ROOT)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)[:500]} ended with {done.returncode}:\n{done.stderr[-3000:]}")
    own = [line.removeprefix(_OWN_TIME) for line in done.stdout.splitlines() if line.startswith(_OWN_TIME)]
    return float(own[-1]) if own else None


def seconds_for(commands: Iterable[Command]) -> float:
    """Run commands, one on each core at a time, and return how long that took."""
    began = time.monotonic()
    with ThreadPoolExecutor(CORES) as threads:
        own = [seconds for seconds in threads.map(run, commands) if seconds]
    return max(own, default=time.monotonic() - began)


def cost_of(command: Command) -> Cost:
    """Run a command, and return its time and the peak memory of all its processes together."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        pause_seconds = 0.03  # it grows, so that a short job is seen and a long one is not slowed
        while not done.wait(pause_seconds := min(1.1 * pause_seconds, 0.5)):
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in psutil.Process().children(recursive=True)))

    os.sync()  # or the job would pay for what an earlier one wrote
    threading.Thread(target=watch, daemon=True).start()
    try:
        return Cost(seconds_for([command]), peak)
    finally:
        done.set()
