"""Reading a build's inputs, before anything is written and before any video is fetched."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import MARKER
from avgaze.pipeline.sources.avspeech import ClipList, read_list
from avgaze.pipeline.sources.files import (
    InputFile,
    describe_file,
    find_files,
    find_remote_files,
    is_sheet,
    place_of,
    printable,
)
from avgaze.pipeline.sources.remote import Remote, locate
from avgaze.pipeline.sources.table import Table, hint_at_table, read_table

_KINDS = "a video file, a folder, a table or an AVSpeech list"


@dataclass(frozen=True)
class Input:
    """A file, a folder, a table or a list that a build was given, with what it holds."""

    name: str
    place: str  # a digest of its path
    content: ClipList | list[InputFile]
    table: Table | None = None

    @property
    def is_list(self) -> bool:
        return isinstance(self.content, ClipList)


def read_inputs(paths: Sequence[str | Path]) -> list[Input]:
    """Read each table and list, and walk each folder. A path that is given twice counts once."""
    if not paths:
        raise UserError(f"Give at least one input: {_KINDS}.")
    inputs: dict[str, Input] = {}
    for where in map(locate, paths):
        if (place := place_of(where.resolve() if isinstance(where, Path) else where)) not in inputs:
            name = (where.name or where.resolve().name) if isinstance(where, Path) else where.path.name
            content = _read_local(where) if isinstance(where, Path) else _read_remote(where)
            table = content if isinstance(content, Table) else None
            inputs[place] = Input(
                printable(name), place, content.files if isinstance(content, Table) else content, table
            )
    # A file that a table names is built as the table says, even if a folder holds it too.
    if tabled := {file.place for one in inputs.values() if one.table for file in one.table.files}:
        for place, one in inputs.items():
            if not one.table and isinstance(one.content, list):
                inputs[place] = replace(one, content=[file for file in one.content if file.place not in tabled])
    return list(inputs.values())


def _read_local(path: Path) -> Table | ClipList | list[InputFile]:
    if (path / MARKER).is_file():
        raise UserError(f"{path} is a corpus. Give it as --out, and videos or lists as inputs.")
    if not path.exists():
        raise UserError(f"{path} does not exist. An input is {_KINDS}.")
    return _read_sheet(path, path) if is_sheet(path) and not path.is_dir() else find_files(path)


def _read_remote(remote: Remote) -> Table | ClipList | list[InputFile]:
    if re.match(r"https?://([\w-]+\.)*(youtube\.com|youtu\.be)/", remote.url):
        raise UserError("An input is a YouTube page, and no file. Put the video's ID in an AVSpeech list.")
    if not (file := describe_file(remote)):
        return find_remote_files(remote)
    if not is_sheet(remote.path):
        return [file]
    with tempfile.TemporaryDirectory() as folder:
        remote.copy_to(copy := Path(folder, "sheet"))
        return _read_sheet(copy, remote)


def _read_sheet(path: Path, origin: Path | Remote) -> Table | ClipList:
    if table := read_table(path, origin):
        return table
    try:
        return read_list(path, str(origin))
    except UserError as error:
        raise UserError(f"{error} {hint_at_table(path)}") from None
