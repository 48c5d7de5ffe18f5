"""The progress bar of a long job."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from avgaze.flows.cli.console import err
from avgaze.pipeline.execution.monitor import Monitor

_LOG_EVERY_SECONDS = 30


@contextmanager
def progress_bar(title: str, monitor: Monitor) -> Iterator[None]:
    """Show the monitor's progress in a bar. Where there is no terminal, print a line now and then."""
    began, ended = time.monotonic(), threading.Event()
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal, auto_refresh=False) as bar:
        line = bar.add_task("starting", total=1)

        def follow() -> None:
            while not ended.wait(0.5 if err.is_terminal else _LOG_EVERY_SECONDS):
                share, chunks, seconds = monitor.share_done, monitor.chunks_done, time.monotonic() - began
                left = timedelta(seconds=round(seconds * (1 - share) / max(share, 1e-6)))
                rate = f"{chunks:,} chunks, {chunks / seconds:.1f} a second, " if chunks else ""
                text = f"{rate}{left} left" if share > 1e-6 else f"{rate}starting"
                bar.update(line, completed=share, description=text, refresh=True)
                if not err.is_terminal:
                    err.print(f"{title}: {share:.0%}, {text}")

        (follower := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            follower.join()
