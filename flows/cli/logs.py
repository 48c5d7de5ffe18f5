"""Where a command's `logging` records go: the terminal, and a file in the corpus."""

import contextlib
import logging
import os
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from avgaze.flows.cli import console
from avgaze.flows.redaction import sanitize
from avgaze.flows.results import results
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import LOGS, MARKER

_logger = logging.getLogger("avgaze")
_FILES_KEPT = 20
_LINES_HELD = 10_000


@contextlib.contextmanager
def log_to_terminal(verbose: bool = False) -> Iterator[None]:
    """Print avgaze's records from INFO up, or all of them if `verbose`."""
    level, propagate = _logger.level, _logger.propagate
    _logger.setLevel(logging.DEBUG)
    _logger.propagate = False
    _logger.addHandler(handler := _Terminal(logging.DEBUG if verbose else logging.INFO))
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        _logger.setLevel(level)
        _logger.propagate = propagate


@contextlib.contextmanager
def log_to_corpus(root: Path, command: str) -> Iterator[None]:
    """Write every record, and the traceback of a bug, to a new file in CORPUS/work/logs."""
    _logger.addHandler(handler := _CorpusFile(root, command))
    try:
        yield
    except Exception as error:
        _logger.debug("The command failed: %s", error, exc_info=not isinstance(error, UserError | OSError))
        raise
    finally:
        _logger.removeHandler(handler)
        if handler.has_traceback:
            console.err.print(f"The log has the tracebacks: {handler.path}")


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else "dim" if record.levelno < logging.INFO else None
        with contextlib.suppress(OSError):
            (console.out if record.name == results.name else console.err).print(self.format(record), style=style)


class _CorpusFile(logging.Handler):
    """Holds its lines until the folder is a corpus, since a folder that a build refuses must be left alone."""

    def __init__(self, root: Path, command: str) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        self.path = root / LOGS / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{command}-{os.getpid()}.log"
        self.has_traceback = False
        self._marker = root / MARKER
        self._lines: deque[str] = deque(maxlen=_LINES_HELD)

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(sanitize(self.format(record)) + "\n")
        with contextlib.suppress(OSError):  # a full disk is for the work itself to report
            if not self.path.exists():
                if not self._marker.exists():
                    return
                self.path.parent.mkdir(parents=True, exist_ok=True)
                for old in sorted(self.path.parent.glob("*Z-*.log"))[: 1 - _FILES_KEPT]:
                    old.unlink()
            with self.path.open("a", encoding="utf-8") as file:
                file.writelines(self._lines)
            self.has_traceback |= any("Traceback (most recent call last)" in line for line in self._lines)
            self._lines.clear()
