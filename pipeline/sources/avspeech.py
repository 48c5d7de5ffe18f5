"""AVSpeech lists: rows of ID, start, end, x and y, as published or as pandas and Excel save them."""

import csv
import hashlib
import itertools
import re
from array import array
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import TextIO

import numpy as np

from avgaze.labelers.errors import UserError
from avgaze.pipeline.sources.clips import Segment
from avgaze.pipeline.sources.text import open_text

MAX_SEGMENT_SECONDS = 600
VIDEO_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")  # IDs become file names and parts of URLs

Row = tuple[str, float, float, float, float]  # ID, start and end in seconds, x, y

_ROLES = ("ID", "start", "end", "x", "y")
_TIME = "(segment|time|times|timestamp)?(s|sec|secs|seconds)?"
COLUMN_NAMES = (
    "(youtube|yt)?(video|vid)?id|video|vid|youtube",
    f"(segment|t|time)?(start|begin){_TIME}",
    f"(segment|t|time)?(end|stop){_TIME}",
    "(face|pos|point|center|centre)*x(coord|coordinate|pos|center|centre)?",
    "(face|pos|point|center|centre)*y(coord|coordinate|pos|center|centre)?",
)
_PLACEHOLDER = re.compile(r"(|v|x|c|col|column|field|unnamed)\d*")  # what pandas, R and Excel call unnamed columns

_MAX_LINE_CHARACTERS = 1 << 15  # has room for the 16,384 empty cells that Excel may pad a row with
_SAMPLE_CHARACTERS = 1 << 16
_SAMPLE_LINES = 200
_FORM = "Each row must hold a video ID, start and end in seconds, and the face's x and y in 0..1."


@dataclass(frozen=True)
class Layout:
    """The delimiter and the columns of a list, with which its lines are split and parsed."""

    delimiter: str
    columns: tuple[int, ...]  # where ID, start, end, x and y stand
    width: int  # cells in a row
    header_line: int = 0

    def cells(self, text: str) -> list[str]:
        """Split one line into cells. Lines are split singly, so that a stray quote cannot swallow the rows after it."""
        try:
            cells = next(csv.reader([text.strip("\ufeff\n\x1a")], delimiter=self.delimiter, skipinitialspace=True))
        except csv.Error:
            return [text]
        return [cell.strip() for cell in cells]

    def under_header(self, cells: Sequence[str], line: int) -> "Layout | None":
        """Return the layout that these cells declare, if they name all five columns."""
        names = [fold_name(cell) for cell in cells]
        found = [[i for i, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in COLUMN_NAMES]
        if len(found[0]) > 1:  # a row number called "id" beside "youtube_id"
            found[0] = [i for i in found[0] if names[i] != "id"]
        if any(len(places) != 1 for places in found):
            return None
        return replace(self, columns=tuple(places[0] for places in found), width=len(cells), header_line=line)

    def parse(self, cells: Sequence[str]) -> Row:
        """Read a row from its cells, or raise ValueError with what is wrong."""
        if len(cells) <= max(self.columns) or any(cells[self.width :]):
            raise ValueError(f"{len(cells)} cells where {self.width} are expected")
        video_id, *texts = (cells[column] for column in self.columns)
        video_id = video_id.lstrip("'=").strip('"')  # how spreadsheets guard, or take, an ID that starts with "-"
        if video_id.startswith("#"):
            raise ValueError(f"{video_id[:20]!r} is no ID: spreadsheets take IDs that start with '-' for formulas")
        if not VIDEO_ID.fullmatch(video_id):
            raise ValueError(f"{video_id[:40]!r} is no ID: only letters, digits, '-' and '_' are allowed")
        if any("," in text for text in texts) and any("." in text for text in texts):
            raise ValueError("both ',' and '.' in its numbers: use one decimal mark and no thousands mark")
        start, end, x, y = (_number(text, role) for text, role in zip(texts, _ROLES[1:], strict=True))
        if start < 0:
            raise ValueError(f"the start, {start:g}, is negative")
        if end <= start:
            raise ValueError(f"the end, {end:g}, is not after the start, {start:g}")
        if end - start > MAX_SEGMENT_SECONDS:
            raise ValueError(f"the segment lasts {end - start:g} s; the limit is {MAX_SEGMENT_SECONDS} s")
        if not (0 <= x <= 1 and 0 <= y <= 1):
            raise ValueError(f"the point ({x:g}, {y:g}) lies outside the frame, 0..1")
        return video_id, start, end, x, y


def find_layout(lines: Sequence[str]) -> Layout:
    """Find the layout of a list that begins with these lines. Raises ValueError if its header is not understood."""
    guesses = []
    for delimiter in ",;\t| ":
        plain = Layout(delimiter, (0, 1, 2, 3, 4), 5)
        rows = [plain.cells(text) for text in lines]
        for line, cells in enumerate(rows, 1):
            if len(cells) >= 5 and (named := plain.under_header(cells, line)):
                earlier = any(_reads(named, row) for row in rows[: line - 1])
                if delimiter != " " or any(_reads(named, row) for row in rows):
                    return replace(named, header_line=0) if earlier else named
        widths = Counter(len(cells) for cells in rows if len(cells) >= 5)
        width = max(widths, key=lambda width: (widths[width], -width), default=5)
        for first in range(min(width - 4, 4)):  # past index columns
            layout = Layout(delimiter, tuple(range(first, first + 5)), width)
            guesses.append(([_reads(layout, cells) for cells in rows], layout, rows))
    good, layout, rows = max(guesses, key=lambda guess: sum(guess[0]))
    if not any(good):
        return layout
    for line, cells in enumerate(rows[: good.index(True)], 1):
        names = [fold_name(cell) for cell in cells[layout.columns[1] : layout.columns[4] + 1]]
        if len(names) < 4 or not all(names):
            continue
        if names in (list("1234"), list("2345")) or not any(name.isdigit() for name in names):
            # Unknown names may stand for another order, or for a duration in place of the end.
            if not all(_PLACEHOLDER.fullmatch(name) for name in names):
                raise ValueError(
                    f"line {line} names the columns {', '.join(cells)[:100]!r}. "
                    "Name them id, start, end, x and y, or remove that line if they stand in this order"
                )
            return replace(layout, header_line=line)
    return layout


def fold_name(name: str) -> str:
    """Reduce a column's name to its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", name.lower())


def _reads(layout: Layout, cells: Sequence[str]) -> bool:
    try:
        layout.parse(cells)
    except ValueError:
        return False
    return True


def _number(text: str, role: str) -> float:
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?", text) or len(text) > 40:
        raise ValueError(f"{role} is {text[:40]!r}, not a plain number")
    return float(text.replace(",", "."))


@dataclass(frozen=True, slots=True)
class BadRow:
    """A line of a list that is no good row, and what is wrong with it."""

    line: int
    text: str
    problem: str


class ClipList:
    """A list's rows, held as arrays: millions of Segment objects would take gigabytes."""

    def __init__(self, video_ids: list[str], table: np.ndarray, bad_rows: list[BadRow]) -> None:
        self.video_ids = video_ids
        self._table = table  # a row of: index into video_ids, start, end, x, y, line
        self.bad_rows = bad_rows
        self.rows = len(table)
        self.video_count = len(video_ids)
        self.total_seconds = float((table[:, 2] - table[:, 1]).sum())

    def among(self, video_ids: Container[str]) -> "ClipList":
        """Return the list without the rows of other videos."""
        wanted = np.array([video_id in video_ids for video_id in self.video_ids], bool)
        table = self._table[wanted[self._table[:, 0].astype(np.int64)]]
        table[:, 0] = (np.cumsum(wanted) - 1)[table[:, 0].astype(np.int64)]
        return ClipList(list(itertools.compress(self.video_ids, wanted)), table, self.bad_rows)

    def videos(self, seed: int) -> Iterator[tuple[Segment, ...]]:
        """Yield each video's segments by start. The order of videos depends on the seed and their IDs alone."""
        owners = self._table[:, 0].astype(np.int64)
        by_video = np.argsort(owners)
        bounds = np.concatenate([[0], np.cumsum(np.bincount(owners))])
        ranks = [hashlib.sha256(f"{seed}:{video_id}".encode()).digest() for video_id in self.video_ids]
        for video in sorted(range(self.video_count), key=ranks.__getitem__):
            rows = sorted(self._table[by_video[bounds[video] : bounds[video + 1]], 1:].tolist())
            video_id = self.video_ids[video]
            yield tuple(Segment(video_id, start, end, (x, y), int(line)) for start, end, x, y, line in rows)


def read_list(path: Path, name: str = "") -> ClipList:
    """Read a list, setting bad rows aside. Raises UserError, with its name or else its path, if it is no list."""
    name = name or str(path)
    with open_text(path) as file:
        sample = file.read(_SAMPLE_CHARACTERS)
        if "\0" in sample:
            raise UserError(f"{name} is not text in UTF-8 or UTF-16. Save the list as CSV (UTF-8).")
        lines = [text[:_MAX_LINE_CHARACTERS] for text in sample.split("\n")[:_SAMPLE_LINES]]
        try:
            layout = find_layout(lines)
        except ValueError as error:
            raise UserError(f"{name}: {error}.") from None
        # The sample alone first, so that a large file of something else is refused at once.
        start = _read_rows(lines, layout)
        if not start.rows and start.bad_rows:
            bad = start.bad_rows[0]
            raise UserError(f"{name} is no AVSpeech list. Line {bad.line}, {bad.text[:60]!r}: {bad.problem}. {_FORM}")
        file.seek(0)
        clips = _read_rows(_lines(file), layout)
    if not clips.rows:
        raise UserError(f"{name} has no rows. {_FORM}")
    return clips


def _lines(file: TextIO) -> Iterator[str]:
    """Yield each line, cut at the limit, so that no line is ever held whole."""
    while text := file.readline(_MAX_LINE_CHARACTERS):
        yield text
        while len(text) == _MAX_LINE_CHARACTERS and not text.endswith("\n"):
            text = file.readline(_MAX_LINE_CHARACTERS)


def _read_rows(lines: Iterable[str], layout: Layout) -> ClipList:
    numbers: dict[str, int] = {}
    table = array("d")
    bad_rows = []
    delimiter, header_line, pick = layout.delimiter, layout.header_line, itemgetter(*layout.columns)
    for line, text in enumerate(lines, 1):
        if line <= header_line:
            continue
        if len(text) == _MAX_LINE_CHARACTERS:
            bad_rows.append(BadRow(line, text[:200], f"the line has {_MAX_LINE_CHARACTERS:,} characters or more"))
            continue
        # A short cut for plain good rows, several times quicker than Layout.parse, which judges the rest.
        plain = text.replace(",", ".") if delimiter != "," and "." not in text else text
        cells = plain.replace('"', "").split(delimiter)
        try:
            video_id, a, b, c, d = pick(cells)
            start, end, x, y = float(a), float(b), float(c), float(d)
            good = (
                len(cells) == layout.width
                and 0 <= start < end
                and end - start <= MAX_SEGMENT_SECONDS
                and 0 <= x <= 1
                and 0 <= y <= 1
                and (video_id in numbers or VIDEO_ID.fullmatch(video_id))
            )
        except (ValueError, IndexError):
            good = False
        if not good:
            cells = layout.cells(text)
            try:
                video_id, start, end, x, y = layout.parse(cells)
            except ValueError as error:
                if named := layout.under_header(cells, line):  # lists joined end to end
                    layout, pick = named, itemgetter(*named.columns)
                elif any(cells) and not text.startswith(("sep=", "\ufeffsep=")):
                    bad_rows.append(BadRow(line, text.strip()[:200], str(error)))
                continue
        table.extend((numbers.setdefault(video_id, len(numbers)), start, end, x, y, line))
    return ClipList(list(numbers), np.frombuffer(table).reshape(-1, 6), bad_rows)
