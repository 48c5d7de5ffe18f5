"""Checking several files at once. Hashing, reading Parquet and NumPy all let other threads run."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from avgaze.pipeline.corpus.damage import damaged_files
from avgaze.pipeline.corpus.snapshot import Damage, Snapshot
from avgaze.pipeline.execution.local import usable_cores

Item = TypeVar("Item")
Finding = TypeVar("Finding")

_MOST_THREADS = 8


def check_each(check: Callable[[Item], list[Finding]], items: Iterable[Item]) -> list[Finding]:
    """Check the items in threads, and return all that is found in the order of the items."""
    with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as threads:
        return [finding for found in threads.map(check, items) for finding in found]


def all_damaged_files(corpus: Snapshot) -> list[Damage]:
    """Find which of the manifest's files are missing or changed."""
    return check_each(lambda file: damaged_files(corpus, [file]), corpus.manifest.files)
