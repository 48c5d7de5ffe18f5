"""Finding the files that an input path stands for."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from stat import S_ISREG

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.layout import MARKER
from avgaze.pipeline.sources.digests import size_in_stamp, stamp_of
from avgaze.pipeline.sources.recordings import recording_in_path
from avgaze.pipeline.sources.remote import Remote
from avgaze.pipeline.sources.table_rows import TableRow

LIST_SUFFIXES = {".csv", ".tsv", ".txt"}
_SHEET_SUFFIXES = {".xlsx", ".xls", ".ods", ".numbers"}


@dataclass(frozen=True)
class InputFile:
    """A file that was given as an input, found in an input folder, or named by a row of a table."""

    path: Path  # for a remote file, only its name
    source: str  # its name, with the folders between the input and it
    size_bytes: int
    stamp: str  # changes when the file does
    remote: Remote | None = None
    row: TableRow | None = None

    @cached_property
    def place(self) -> str:
        """A digest of where the file is."""
        return place_of(self.remote or self.path)

    @property
    def clip_place(self) -> str:
        """The `place` of its record in the ledger: each part of a file that a table asks for is a clip of its own."""
        return self.place + (self.row.part if self.row else "")

    @property
    def recording(self) -> str:
        """The file's `recording_key`."""
        return recording_in_path(self.path) or self.place


def is_sheet(path: Path) -> bool:
    """Tell by its ending whether a file is a table or an AVSpeech list. Raises UserError for a workbook."""
    if path.suffix.lower() in _SHEET_SUFFIXES:
        raise UserError(f"{path} is a workbook. Save the list as CSV.")
    return path.suffix.lower() in LIST_SUFFIXES


def describe_file(where: Path | Remote) -> InputFile | None:
    """Describe the file, or return None if it is something else. Raises OSError or RemoteError if it is not there."""
    if isinstance(where, Path):
        return _described(where, where.name) if S_ISREG(where.stat().st_mode) else None
    return _described_remote(where, where.path.name, stamp) if (stamp := where.stamp()) else None


def find_remote_files(folder: Remote) -> list[InputFile]:
    """List a remote folder's files as `find_files` lists a local one's, and in the same order."""
    listed = {tuple(name.split("/")): found for name, found in folder.files().items()}
    if (MARKER,) in listed:
        raise UserError(f"{folder} is a corpus. Give videos, tables or lists as inputs.")
    corpora = {parts[:-1] for parts in listed if parts[-1] == MARKER}
    found = [
        _described_remote(listed[parts][0], "/".join(parts), listed[parts][1])
        for parts in sorted(listed, key=lambda parts: (parts[:-1], parts[-1]))
        if not any(part.startswith(".") or parts[:at] in corpora for at, part in enumerate(parts))
    ]
    if not found:
        raise UserError(f"{folder} holds no files.")
    return found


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


def place_of(path: Path | Remote) -> str:
    """Hash the path, since a corpus may be published and paths are private."""
    return path.place if isinstance(path, Remote) else short_digest(str(path.parent.resolve() / path.name))


def recording_key(where: Path | Remote) -> str:
    """Return what the files of one recording share before any is read: the ID in their paths, or else the place."""
    return recording_in_path(where.path if isinstance(where, Remote) else where.absolute()) or place_of(where)


def printable(name: str) -> str:
    """Make a file's name valid Unicode, whatever bytes it has."""
    return os.fsencode(name).decode(errors="replace")


def _described(path: Path, source: str) -> InputFile:
    stat = path.stat() if path.exists() else path.lstat()
    return InputFile(path.absolute(), printable(source), stat.st_size, stamp_of(stat))


def _described_remote(remote: Remote, source: str, stamp: str) -> InputFile:
    return InputFile(remote.path, source, size_in_stamp(stamp), stamp, remote)


def _raise(error: OSError) -> None:
    raise error
