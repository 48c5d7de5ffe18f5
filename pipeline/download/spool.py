"""The local copies of remote input files. Each lasts only while its recording is being read."""

import itertools
import shutil
from collections.abc import Iterable
from pathlib import Path

from avgaze.pipeline.execution.monitor import Cancelled, Monitor
from avgaze.pipeline.sources.remote import Remote


class Spool:
    """A folder of copies. One thread fetches, and any may release."""

    def __init__(self, folder: Path, most_files: int, monitor: Monitor) -> None:
        self._folder, self._most_files, self._monitor = folder, most_files, monitor
        self._held: set[Path] = set()
        self._numbers = itertools.count()
        shutil.rmtree(folder, ignore_errors=True)  # of a build that was killed

    @property
    def has_room(self) -> bool:
        """Whether another recording may be fetched."""
        return len(self._held) < self._most_files

    def fetch(self, remote: Remote, source: str) -> Path:
        """Copy the file to this machine. Raises RemoteError if the store does not give it."""
        # It keeps its name, which pins and cuts go by, as far as a file system allows.
        name = remote.path.name.encode()[-255:].decode(errors="ignore").lstrip(".") or "video"
        path = self._folder / str(next(self._numbers)) / name
        path.parent.mkdir(parents=True)
        self._held.add(path)
        try:
            self._monitor.run_task(f"download {source}", lambda: remote.copy_to(path, self._stop_if_cancelled))
        except BaseException:
            self.release([path])
            raise
        return path

    def release(self, paths: Iterable[Path]) -> None:
        """Delete those of these files that are copies."""
        for path in paths:
            if path in self._held:
                shutil.rmtree(path.parent, ignore_errors=True)
                self._held.discard(path)

    def _stop_if_cancelled(self) -> None:
        if self._monitor.cancelled.is_set():
            raise Cancelled("The run was cancelled. Finished work is kept: run it again to go on.")
