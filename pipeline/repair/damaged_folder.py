"""`CORPUS/damaged/`: where a repair puts the files that it cannot use. Nothing reads them."""

import itertools
import mmap
from collections.abc import Iterable
from pathlib import Path

from pipeline.corpus.layout import DAMAGED

_SUFFIX = ".damaged"  # so that no reader takes one for a shard


def move_aside(root: Path, name: str) -> None:
    """Move the file at this path from the root, if it is there."""
    if (root / name).exists():
        targets = (root / DAMAGED / f"{name.replace('/', '.')}{f'.{n}' * (n > 1)}{_SUFFIX}" for n in itertools.count(1))
        target = next(path for path in targets if not path.exists())
        target.parent.mkdir(exist_ok=True)
        (root / name).rename(target)


def files_set_aside(root: Path) -> list[Path]:
    return sorted((root / DAMAGED).glob(f"*{_SUFFIX}"))


def mentions(path: Path, names: Iterable[str]) -> bool:
    """Whether any of the names is in the file's bytes. A shard holds a video's ID as plain text before its frames."""
    if not path.exists() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # A short name is found in any large file by chance, so it counts only as a chunk's ID starts, or in quotes.
        marks = (mark for name in names for mark in ([name] if len(name) >= 8 else [f"{name}_00", f'"{name}",']))
        return any(data.find(mark.encode()) >= 0 for mark in marks)
