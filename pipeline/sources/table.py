"""Tables of the user's own files, as spreadsheets save them: a header with `file`, and a row for each clip."""

import contextlib
import csv
import itertools
import logging
import os
import re
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.corpus.snapshot import without_secrets
from avgaze.pipeline.sources.avspeech import COLUMN_NAMES, BadRow, Layout, fold_name
from avgaze.pipeline.sources.files import InputFile, describe_file
from avgaze.pipeline.sources.recordings import YOUTUBE_ID
from avgaze.pipeline.sources.remote import Remote, RemoteError, RemoteMissing, locate
from avgaze.pipeline.sources.table_rows import BLANKS, NUMERIC, SPLIT_NAMES, TableRow, decimal_marks, parse_row
from avgaze.pipeline.sources.text import open_text

logger = logging.getLogger(__name__)

COLUMNS = ("file", *NUMERIC, "speaker", "split")

_OTHER_NAMES = dict(zip(NUMERIC, COLUMN_NAMES[1:], strict=True)) | {
    "file": "(video|clip|source)?(file|path)(name|path)?s?",
    "speaker": "(speaker|spk)(id|name|number|no|label)?s?",
    "split": "(data|dataset)?split(name|set)?s?",
}
_SAMPLE_CHARACTERS = 1 << 18
_SAMPLE_LINES = 200
_LOOKUP_THREADS = 16
_BAD_ROWS_NAMED = 10
_MOST_CELLS_JOINED = 8


@dataclass(frozen=True)
class Doubt:
    """What a row that makes no sense may have meant."""

    row: str  # its table and line
    files: list[Path | Remote]
    speakers: set[str]
    splits: set[Split]  # those that can be read in it
    may_state_split: bool


@dataclass(frozen=True)
class Table:
    """What a table holds."""

    rows: list[tuple[TableRow, Path | Remote]]  # each with where its file should be, whether it is there or not
    files: list[InputFile]  # one for each row whose file is there, and is not held back
    bad_rows: list[BadRow]
    doubts: list[Doubt]


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    cells: list[str]

    @property
    def columns(self) -> dict[str, int]:
        return {name: at for at, cell in enumerate(self.cells) if (name := fold_name(cell)) in COLUMNS}


def read_table(path: Path, origin: Path | Remote) -> Table | None:
    """Read the table at `origin` from this file, setting bad rows aside. Returns None if it is no table.

    Raises UserError if its header is in doubt.
    """
    name = origin.path.name if isinstance(origin, Remote) else origin.name
    with open_text(path) as file:
        if not (header := _table_header(name, file.read(_SAMPLE_CHARACTERS), origin)):
            return None
        _check_columns(name, header)
        file.seek(0)
        rows, bad_rows, doubts = _parse(name, header, list(file), origin)
    located = [(row, _where(row.file, origin)) for row in rows]
    with ThreadPoolExecutor(_LOOKUP_THREADS) as threads:  # a store answers for one file at a time
        places = list(dict.fromkeys(where for _, where in located))
        found = dict(zip(places, threads.map(_look_up, places), strict=True))
    files = []
    for row, where in located:
        if isinstance(one := found[where], str):
            bad_rows.append(BadRow(row.line, row.file, f"{_source(row.file, where)}: {one}"))
        else:
            files.append(replace(one, source=_source(row.file, where), row=row))
    return Table(located, files, bad_rows, doubts)


def report_bad_rows(name: str, table: Table) -> None:
    """Warn of the table's bad rows. Raises UserError if it has no others."""
    bad_rows = table.bad_rows
    named = [f"{name} line {row.line}: {row.problem}." for row in bad_rows[:_BAD_ROWS_NAMED]]
    named += [f"And {len(bad_rows) - len(named):,} more."] * (len(bad_rows) > len(named))
    if not table.files:
        raise UserError("\n".join([f"{name} has no {'good ' * bool(named)}rows.", *named]))
    if named:
        logger.warning("\n".join(["These bad rows are left out until they are fixed:", *named]))


def names_speakers_or_splits(file: InputFile) -> bool:
    """Tell whether a text file is a table with a column of speakers or of splits."""
    with contextlib.ExitStack() as stack, contextlib.suppress(OSError, RemoteError):  # the build gives it an outcome
        path = file.path
        if file.remote:
            file.remote.copy_to(path := Path(stack.enter_context(tempfile.TemporaryDirectory()), "sheet"))
        with open_text(path) as text:
            header = _table_header(file.source, text.read(_SAMPLE_CHARACTERS), file.remote or path)
        names = map(fold_name, header.cells if header else ())
        return any(_is_near(name, column) for name in names for column in ("speaker", "split"))
    return False


def hint_at_table(path: Path) -> str:
    """Return a sentence on how to make a table of this file, which is neither a table nor a list."""
    with open_text(path) as file:
        cells = [cell.strip(' "\ufeff') for cell in re.split(r"[,;\t|\n]", file.read(4096))]
    near = next((cell for cell in cells if _is_near(fold_name(cell), "file")), None)
    return "A table of your own files needs a header with `file`" + (f": rename {near!r}." if near else ".")


def table_spelling(name: str) -> str:
    """Spell a relative path as `source` does: with forward slashes, which Windows does not write, and no `./`."""
    return str(PurePosixPath(name.replace("\\", "/")))


def _table_header(name: str, start: str, origin: Path | Remote) -> _Header | None:
    """The header of the file that starts with this text, if it is a table."""
    lines = start.replace("\0", "").split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    header = _find_header(lines) if "file" in "".join(lines).lower() else None
    return header if header and not _is_a_list(name, header, lines, origin) else None


def _find_header(lines: Sequence[str]) -> _Header | None:
    """The first line that names `file`, and another column if any does. A title may stand above it."""
    headers = [
        _Header(line, delimiter, cells)
        for line, text in enumerate(lines, 1)
        for delimiter in ",;\t|"
        if "file" in text.lower() and "file" in map(fold_name, cells := _cells(text, delimiter))
        if not any(re.fullmatch(r"\d+[.,]\d+", cell) for cell in cells)  # or it is a row, with a video called file
    ]
    return max(headers, key=lambda header: (len(header.columns) > 1, -header.line, len(header.cells)), default=None)


def _is_a_list(name: str, header: _Header, lines: Sequence[str], origin: Path | Remote) -> bool:
    """Whether it is an AVSpeech list with a column of files added, and not a table with a column of IDs."""
    if not (layout := Layout(header.delimiter, (), 0).under_header(header.cells, header.line)):
        return False
    rows = [cells for text in lines[header.line :] if len(cells := layout.cells(text)) >= layout.width]
    names = [cells[header.columns["file"]] for cells in rows[:_BAD_ROWS_NAMED]]
    has_youtube_ids = all(YOUTUBE_ID.fullmatch(cells[layout.columns[0]]) for cells in rows[:_BAD_ROWS_NAMED])
    if not has_youtube_ids and any(isinstance(_look_up(_where(one, origin)), InputFile) for one in names):
        return False
    column = header.cells[layout.columns[0]]
    logger.info(f"{name} is read as an AVSpeech list. To read it as a table of files, rename its column {column!r}.")
    return True


def _check_columns(name: str, header: _Header) -> None:
    """Refuse a column that is named twice, or misspelt: ignoring it would take the wrong footage, or leak a speaker."""
    names = [fold_name(cell) for cell in header.cells]
    if twice := next((column for column in COLUMNS if names.count(column) > 1), None):
        raise UserError(f"{name} line {header.line} has two columns named {twice}. Rename one.")
    unknown = [cell for cell in header.cells if fold_name(cell) not in ("", *COLUMNS)]
    for cell, column in itertools.product(unknown, COLUMNS):
        if column not in names and _is_near(fold_name(cell), column):
            raise UserError(
                f"{name} line {header.line} has a column {cell!r}, and none named {column}. "
                f"Rename it {column}, or to something unlike that if it is to be ignored."
            )
    if unknown:
        logger.info(f"{name}: ignoring the columns {', '.join(unknown)}. A table's own are {', '.join(COLUMNS)}.")


def _is_near(name: str, column: str) -> bool:
    """Whether the name is another for this column, or its own with one letter wrong, missing, added or moved."""
    shorter, longer = sorted((name, column), key=len)
    if len(shorter) == len(longer):
        is_typo = sorted(name) == sorted(column) or sum(a != b for a, b in zip(name, column, strict=True)) == 1
    else:
        is_typo = any(longer[:at] + longer[at + 1 :] == shorter for at in range(len(longer)))
    return (is_typo and len(column) > 1 and name[:1] == column[0]) or bool(re.fullmatch(_OTHER_NAMES[column], name))


def _parse(
    name: str, header: _Header, lines: list[str], origin: Path | Remote
) -> tuple[list[TableRow], list[BadRow], list[Doubt]]:
    records, rows, bad_rows, doubts, columns = [], [], [], [], header.columns
    for line, cells in _records(lines, header.line, header.delimiter):
        named = (again := _Header(line, header.delimiter, cells)).columns
        if "file" in named and len(named) >= min(2, len(columns)):
            _check_columns(name, header := again)  # tables joined end to end
            columns = header.columns
        elif any(cells[len(header.cells) :]):
            bad_rows.append(BadRow(line, str(cells), f"{len(cells)} cells where the header has {len(header.cells)}"))
            doubts.append(_doubt(f"{name} line {line}", header, cells, origin))
        elif any(cells):
            values = {column: cells[at] for column, at in columns.items() if at < len(cells)}
            records.append((line, values, header, cells))
    numbers = (values.get(column, "") for _, values, _, _ in records for column in NUMERIC)
    marks = decimal_marks(numbers, header.delimiter)
    for line, values, own_header, cells in records:
        try:
            rows.append(parse_row(name, line, values, marks))
        except ValueError as error:
            bad_rows.append(BadRow(line, str(values), without_secrets(str(error), str(error))[:200]))
            doubts.append(_doubt(f"{name} line {line}", own_header, cells, origin))
    return rows, bad_rows, doubts


def _doubt(row: str, header: _Header, cells: list[str], origin: Path | Remote) -> Doubt:
    """Read a bad row in every way: a stray or a missing delimiter shifts the cells after it, or cuts one in two."""
    extra, columns = len(cells) - len(header.cells), header.columns

    def readings(column: str, missing: int) -> set[str]:
        if (at := columns.get(column)) is None:
            return set()
        near = cells[max(0, at - missing) : at + 1 + max(0, extra)]
        joined = (
            gap.join(near[first : last + 1])
            for first, last in itertools.combinations(range(min(len(near), _MOST_CELLS_JOINED) * (extra > 0)), 2)
            for gap in (header.delimiter, f"{header.delimiter} ")
        )
        return {*near, *joined} - {""}

    missing, files = max(0, -extra), []
    for name in sorted(readings("file", missing)):
        with contextlib.suppress(RuntimeError, ValueError):
            files += [_where(name, origin)] if "\0" not in name else []
    splits = {SPLIT_NAMES[text] for text in map(str.lower, readings("split", missing)) if text in SPLIT_NAMES}
    may_state_split = bool(splits) or any(text.lower() not in BLANKS for text in readings("split", 0))
    return Doubt(row, files, readings("speaker", missing), splits, may_state_split)


def _records(lines: Sequence[str], at: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line and cells of each row after the first `at` lines. A quoted cell may span lines."""
    while at < len(lines):
        rest = (lines[index].strip("\ufeff\x1a") for index in range(at, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, length = [cell.strip() for cell in next(reader)], reader.line_num
        except csv.Error:  # a stray quote must not swallow the rows after it
            cells, length = _cells(lines[at], delimiter), 1
        if not lines[at].lstrip("\ufeff").startswith("sep="):
            yield at + 1, cells
        at += length


def _cells(text: str, delimiter: str) -> list[str]:
    return Layout(delimiter, (), 0).cells(text)


def _where(name: str, table: Path | Remote) -> Path | Remote:
    """Where a row's file is: at its URL or absolute path, or else from the table's folder."""
    if "://" in name:
        return locate(name)
    if name.startswith(("/", "~/")):
        return Path(name).expanduser()
    if isinstance(table, Remote):
        return table.beside(table_spelling(name))
    # macOS may write an accent as a character of its own, in a file's name or in the table.
    spellings = [table_spelling(one) for one in (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))]
    return table.parent / next((one for one in spellings if os.path.lexists(table.parent / one)), spellings[0])


def _source(name: str, where: Path | Remote) -> str:
    """What a row's chunks name as their origin. A corpus may be published, so no absolute path or URL is kept."""
    if "://" not in name and not name.startswith(("/", "~/")):
        return table_spelling(name)
    return where.path.name if isinstance(where, Remote) else where.name


def _look_up(where: Path | Remote) -> InputFile | str:
    """The file, or why there is none."""
    try:
        return describe_file(where) or "it is a folder or a device, and not a file"
    except RemoteMissing:
        return "the store has no such file, cannot be reached, or refuses these credentials"
    except FileNotFoundError:
        return "no such file; a relative path counts from the table's folder"
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or "it cannot be a file's name"
