"""AVSpeech lists: rows of ID, start, end, x and y, as published or as pandas and Excel save them."""

import hashlib
import itertools
from array import array
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import TextIO

import numpy as np

from avgaze.labelers.errors import UserError
from avgaze.pipeline.sources.clips import Segment
from avgaze.pipeline.sources.list_layout import MAX_SEGMENT_SECONDS, VIDEO_ID, Layout, find_layout
from avgaze.pipeline.sources.text import open_text

_MAX_LINE_CHARACTERS = 1 << 15  # has room for the 16,384 empty cells that Excel may pad a row with
_SAMPLE_CHARACTERS = 1 << 16
_SAMPLE_LINES = 200
_FORM = "Each row must hold a video ID, start and end in seconds, and the face's x and y in 0..1."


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
