"""The folder of `--keep-downloads`: putting downloads in it, and telling them from the user's own files.

A hidden record in the folder lists what avgaze put there. Version 0.1.0 wrote none, so in a folder that it may have
filled, a file is taken for a download if it was there before the record and has a name that 0.1.0 gave.
"""

import filecmp
import glob
import itertools
import os
import re
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from avgaze.pipeline.corpus.files import sha256_of
from avgaze.pipeline.sources.local import OVERFLOW, files_of, whole_name

RECORD = ".avgaze-downloads"

_UNFINISHED = ".avgaze-part"
_OLD_UNFINISHED = ".part"
_DISOWNED = "not a download"
_SECTION = re.compile(r"[\w-]+_-?\d+\.\d{6}_\d+\.\d{6}\.mkv", re.ASCII)
_VIDEO_ID = re.compile(r"[\w-]+", re.ASCII)


def kept_downloads(folder: Path, video_id: str) -> tuple[list[Path], list[Path]]:
    """Find a video's files in the folder: those that avgaze made, half-moved ones included, and the user's own."""
    folder, escaped = folder.absolute(), glob.escape(video_id)
    named = set(files_of(folder, video_id))
    for pattern in (f"{escaped}.*{_OLD_UNFINISHED}", f"{escaped}_*.*_*{_OLD_UNFINISHED}"):
        named |= {path for path in folder.glob(pattern) if _video_id(path.stem) == video_id}
    record = _read_record(folder) if named else None
    ours = {path for path in named if _is_recorded(folder, path, record) or _may_be_old(folder, path, record)}
    halves = {path for path in folder.glob(f".{escaped}.*{_UNFINISHED}") if path.is_file()}
    return sorted(ours | halves), sorted(named - ours)


def start_record(folder: Path, used_before: bool) -> None:
    """Give the folder a record if it has none.

    `used_before` says that the corpus may have kept downloads here already. Otherwise the folder's files are the
    user's, unless a section among them shows that 0.1.0 filled it for another corpus.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / RECORD).exists():
        found = [path for path in folder.iterdir() if _may_be_old(folder, path, None)]
        is_old = used_before or any(map(_is_section, found))
        _record(folder, map(_size_line, found) if is_old else [])


def keep_download(folder: Path, video_id: str, name: str, download: Path) -> Path:
    """Move a download into the folder, or into a subfolder if its name is taken. Returns the file to read.

    It is not moved if another's file of its name has the same bytes.
    """
    folder = folder.absolute()
    for subfolder in itertools.chain(["", OVERFLOW], (f"{OVERFLOW}-{number}" for number in itertools.count(2))):
        target = folder / subfolder / name
        if subfolder and os.path.lexists(target.parent) and (target.parent.is_symlink() or not target.parent.is_dir()):
            continue
        if not os.path.lexists(target) or _is_recorded(folder, target, record := _read_record(folder)):
            break
        if target.is_file() and filecmp.cmp(target, download, shallow=False):
            return download
        if _may_be_old(folder, target, record):
            _record(folder, [f"{name}\t{_DISOWNED}"])
    target.parent.mkdir(exist_ok=True)
    # Recorded first, so that no kill leaves a download that passes for the user's.
    _record(folder, [f"{name}\t{sha256_of(download)}"])
    unfinished = folder / f".{video_id}.{uuid.uuid4().hex}{_UNFINISHED}"
    try:
        shutil.move(download, unfinished)
        return unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)


def _is_recorded(folder: Path, path: Path, record: set[str] | None) -> bool:
    """Whether the file is surely a download: by the record, or as a section, which needs none."""
    is_in_place = path.parent == folder or (path.parent.parent == folder and path.parent.name.startswith(OVERFLOW))
    if not is_in_place or path.is_symlink() or not path.is_file():
        return False
    return _is_section(path) or (record is not None and f"{path.name}\t{sha256_of(path)}" in record)


def _may_be_old(folder: Path, path: Path, record: set[str] | None) -> bool:
    """Whether 0.1.0 may have made the file."""
    if path.parent != folder or path.is_symlink() or not path.is_file():
        return False
    name = Path(path.name.removesuffix(_OLD_UNFINISHED))
    is_cut = bool(_SECTION.fullmatch(name.name))
    if is_cut and name.name != path.name:
        return True  # a section that was left half moved
    if record is None:
        return is_cut or (bool(_VIDEO_ID.fullmatch(name.stem)) and whole_name(name.stem, name.suffix) == name.name)
    return _size_line(path) in record and f"{path.name}\t{_DISOWNED}" not in record


def _is_section(path: Path) -> bool:
    """Tell whether the file is a section that avgaze downloaded.

    Other tools name cuts in the same way, but do not store their audio as FLAC.
    """
    if not _SECTION.fullmatch(path.name):
        return False
    with path.open("rb") as file:
        return b"A_FLAC" in file.read(1 << 14)


def _video_id(name: str) -> str:
    return name.rsplit("_", 2)[0] if _SECTION.fullmatch(name) else Path(name).stem


def _size_line(path: Path) -> str:
    """Make the record's line for a file that is older than the record. Hashing all of those could take hours."""
    return f"{path.name}\t{path.stat().st_size} bytes"


def _read_record(folder: Path) -> set[str] | None:
    try:
        return set((folder / RECORD).read_text("utf-8", "replace").splitlines())
    except FileNotFoundError:
        return None


def _record(folder: Path, lines: Iterable[str]) -> None:
    # Each line starts with the line break, so that one which a kill cut short cannot spoil the next.
    text = "".join(f"\n{line}" for line in lines)
    with (folder / RECORD).open("ab") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
