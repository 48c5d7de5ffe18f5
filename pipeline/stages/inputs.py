"""Reading a build's inputs, before anything is written and before any video is fetched."""

import logging
import re
import tempfile
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import scipy  # loads `cluster` on first use, which is slow

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import MARKER
from avgaze.pipeline.sources.avspeech import BadRow, ClipList, read_list
from avgaze.pipeline.sources.files import (
    LIST_SUFFIXES,
    InputFile,
    describe_file,
    find_files,
    find_remote_files,
    is_sheet,
    place_of,
    printable,
    recording_key,
)
from avgaze.pipeline.sources.remote import Remote, locate
from avgaze.pipeline.sources.table import Table, hint_at_table, names_speakers_or_splits, read_table, report_bad_rows
from avgaze.pipeline.sources.table_rows import TableRow, speaker_node

logger = logging.getLogger(__name__)

_KINDS = "a video file, a folder, a table or an AVSpeech list"
_MOST_SHEETS_ALL_READ = 100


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


def tied_by_rows(rows: Iterable[tuple[TableRow, Path | Remote]]) -> "scipy.cluster.hierarchy.DisjointSet":
    """Sort the rows' recordings and speakers into sets, in which each row joins its speaker to its recording."""
    ties = scipy.cluster.hierarchy.DisjointSet()
    for row, where in rows:
        ties.add(recording := recording_key(where))
        if row.speaker:
            ties.add(speaker := speaker_node(row.speaker))
            ties.merge(recording, speaker)
    return ties


class HeldBack:
    """The files of a build's bad rows, and all that is tied to a split which one of those rows may state.

    That footage waits for the row, since a split cannot be taken back.
    """

    def __init__(self, tables: Sequence[Table]) -> None:
        doubts = [doubt for table in tables for doubt in table.doubts]
        self._files = {place_of(where): doubt.row for doubt in doubts for where in doubt.files}
        doubts = [doubt for doubt in doubts if doubt.may_state_split]
        rows = [row for table in tables for row in table.rows] if doubts else []
        self._ties = ties = tied_by_rows(rows)
        stated = defaultdict(set)
        for row, where in (pair for pair in rows if pair[0].split):
            stated[ties[recording_key(where)]].add(row.split)
        self._sets: dict[str, str] = {}
        for doubt in doubts:
            for node in [*map(recording_key, doubt.files), *map(speaker_node, doubt.speakers)]:
                ties.add(node)
                if not (known := stated[ties[node]]) or not doubt.splits <= known:  # unless a good row says the same
                    self._sets.setdefault(ties[node], doubt.row)

    def __bool__(self) -> bool:
        return bool(self._files or self._sets)

    def cause(self, file: InputFile) -> str | None:
        """Say which bad row the file waits for, if any."""
        if row := self._files.get(file.place):
            return f"its file is also in {row}, a bad row"
        if file.recording in self._ties and (row := self._sets.get(self._ties[file.recording])):
            return f"the split of its speaker or recording may be in {row}, a bad row"
        return None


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
    for one in inputs.values():
        if not one.table and isinstance(one.content, list):
            _refuse_unread_table(one.name, one.content, inputs)
    tables = [one.table for one in inputs.values() if one.table]
    return list(_without_held(inputs.values(), tables) if tables else inputs.values())


def _without_held(inputs: Iterable[Input], tables: list[Table]) -> Iterator[Input]:
    """Leave out of each input the footage that waits for a bad row of these tables."""

    tabled, held_back = {file.place for table in tables for file in table.files}, HeldBack(tables)
    for one in inputs:
        if one.table:
            table = _without_held_rows(one.table, held_back)
            report_bad_rows(one.name, table)
            yield replace(one, content=table.files, table=table)
        elif isinstance(one.content, list):
            # A file that a table names is built as the table says, even if a folder holds it too.
            files = [file for file in one.content if file.place not in tabled]
            yield replace(one, content=_without_held_files(one.name, files, held_back))
        else:
            yield one


def _without_held_rows(table: Table, held_back: HeldBack) -> Table:
    """Count the rows that wait as bad. They stay among `rows`, so that what they state still binds the others."""
    files, bad_rows = [], list(table.bad_rows)
    for file in table.files:
        if held_back and file.row and (cause := held_back.cause(file)):
            bad_rows.append(BadRow(file.row.line, "", cause))
        else:
            files.append(file)
    # Those that the user must fix come first.
    return replace(table, files=files, bad_rows=sorted(bad_rows, key=lambda row: (not row.text, row.line)))


def _without_held_files(name: str, files: list[InputFile], held_back: HeldBack) -> list[InputFile]:
    if not (held_back and (held := [file for file in files if held_back.cause(file)])):
        return files
    more = f", as are {len(held) - 1:,} more files" * (len(held) > 1)
    logger.warning(f"{name}: {held[0].source} is left out until the row is fixed{more}: {held_back.cause(held[0])}.")
    return [file for file in files if not held_back.cause(file)]


def _refuse_unread_table(folder: str, files: list[InputFile], given: Container[str]) -> None:
    """Raise UserError if the folder holds a table of speakers or splits that is not among the `given` places."""
    sheets = [file for file in files if file.source[-4:].lower() in LIST_SUFFIXES]
    if len(sheets) > _MOST_SHEETS_ALL_READ:  # a data set may have a transcript beside each video
        stems = {file.source.rpartition(".")[0] for file in files if file.source[-4:].lower() not in LIST_SUFFIXES}
        sheets = [file for file in sheets if file.source[:-4] not in stems]
    for file in filter(names_speakers_or_splits, sheets):
        if place_of(file.remote or file.path.resolve()) not in given:
            raise UserError(
                f"{folder} holds {file.source}, a table of speakers or splits, and a table is read only as an input. "
                "Give it as one, with or without the folder. To build without it, move it out of the folder."
            )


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
