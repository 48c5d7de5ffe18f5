"""Finding the files that an input path stands for."""

import os
from dataclasses import dataclass
from pathlib import Path

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.layout import MARKER
from avgaze.pipeline.sources.digests import stamp_of

_LIST_SUFFIXES = {".csv", ".tsv", ".txt"}
_SHEET_SUFFIXES = {".xlsx", ".xls", ".ods", ".numbers"}


@dataclass(frozen=True)
class InputFile:
    """A file that was given as an input, or found in an input folder."""

    path: Path
    source: str  # its name, with the folders between the input and it
    size_bytes: int
    stamp: str  # changes when the file does


def is_list(path: Path) -> bool:
    """Tell by its ending whether an input is an AVSpeech list. Raises UserError for a workbook."""
    if path.suffix.lower() in _SHEET_SUFFIXES:
        raise UserError(f"{path} is a workbook. Save the list as CSV.")
    return path.suffix.lower() in _LIST_SUFFIXES and not path.is_dir()


def find_files(path: Path) -> list[InputFile]:
    """List the file, or the folder's files by name, whatever their endings. Hidden ones and corpora are left out."""
    if path.is_file():
        return [_described(path, path.name)]
    if not path.is_dir():
        raise UserError(f"{path} is not a file or a folder." if path.exists() else f"{path} does not exist.")
    found, visited = [], set()
    for parent, folders, names in os.walk(path, followlinks=True, onerror=_raise):
        real = Path(parent).resolve()
        if MARKER in names or real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if file.is_file() or not file.exists():  # a broken link gets an outcome; a pipe would block
                found.append(_described(file, file.relative_to(path).as_posix()))
    if not found:
        raise UserError(f"{path} holds no files.")
    return found


def place_of(path: Path) -> str:
    """Hash the path, since a corpus may be published and paths are private."""
    return short_digest(str(path.parent.resolve() / path.name))


def printable(name: str) -> str:
    """Make a file's name valid Unicode, whatever bytes it has."""
    return os.fsencode(name).decode(errors="replace")


def _described(path: Path, source: str) -> InputFile:
    stat = path.stat() if path.exists() else path.lstat()
    return InputFile(path.absolute(), printable(source), stat.st_size, stamp_of(stat))


def _raise(error: OSError) -> None:
    raise error
