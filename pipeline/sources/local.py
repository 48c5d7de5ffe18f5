"""Finding a list's videos in a folder, under the names that avgaze and the public AVSpeech downloaders give them."""

import contextlib
import filecmp
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from avgaze.labelers.errors import UserError
from avgaze.pipeline.sources.clips import AMBIGUOUS, NOT_IN_FOLDER, ClipError, Footage, Segment, Span
from avgaze.pipeline.sources.recordings import YOUTUBE_ID

OVERFLOW = "avgaze-downloads"  # the subfolder for kept downloads whose names are taken

# Best first, where one name has several.
_SUFFIXES = (".mp4", ".mkv", ".webm", ".mov", ".m4v", ".avi", ".mpg", ".mpeg", ".ts", ".flv", ".wmv", ".ogv", ".3gp")
# A kept section may start before 0, with packets that its source hid.
_CUT = re.compile(r"([A-Za-z0-9_-]+)_(-?\d+(?:\.\d+)?)_(\d+(?:\.\d+)?)", re.ASCII)
_TITLED = re.compile(r".* \[([A-Za-z0-9_-]+)\]")  # yt-dlp's own default name
# ID_start_end and ID_start-end, perhaps before `_video`. Other last words, such as `_face`, may mean another picture.
_TIMED = re.compile(r"([A-Za-z0-9_-]+)_(-?\d+(?:\.\d+)?)[_-](\d+(?:\.\d+)?)(?:_video)?", re.ASCII)
_NUMBERED = re.compile(rf"\d+_({YOUTUBE_ID.pattern})", re.ASCII)  # a row's number, then its ID
_LATE_START_SECONDS = 0.05
_FILES_SEARCHED_FOR_A_HINT = 1000


@dataclass(frozen=True, kw_only=True)
class CutFootage(Footage):
    """A file whose name says which part of its video it holds. Its length has yet to bear that out."""

    expected_seconds: float
    named: Span | None = None  # the times in its name, where it was given a row's more exact ones


@dataclass(frozen=True, kw_only=True)
class UntimedFootage(Footage):
    """A file that is named by its video's ID alone. It may be the whole video, or the cut of one of these rows."""

    rows: frozenset[Span]


@dataclass(frozen=True, slots=True)
class _Cut:
    """A file with the times in its name, as they are written there."""

    start: str
    end: str
    path: str

    @property
    def span(self) -> Span:
        return float(self.start), float(self.end)

    def miss_seconds(self, row: Segment) -> float | None:
        """How far the name's times lie from the row's, or None if they are not the row's in seconds or in ms."""
        for per_second in (1,) if "." in self.start + self.end else (1, 1000):
            start, end = row.start_seconds * per_second, row.end_seconds * per_second
            if _spells(self.start, start) and _spells(self.end, end):
                return (abs(self.span[0] - start) + abs(self.span[1] - end)) / per_second
        return None


def whole_name(video_id: str, suffix: str) -> str:
    """Return the file name of a whole video. An unknown ending becomes `.mp4`, since decoders go by content."""
    return video_id + (suffix if suffix in _SUFFIXES else _SUFFIXES[0])


def cut_name(video_id: str, start_seconds: float, end_seconds: float, suffix: str) -> str:
    """Return the file name of a part of a video, as `ID_start_end.ext`."""
    return f"{video_id}_{start_seconds:.6f}_{end_seconds:.6f}{suffix}"


def parse_cut_name(path: Path) -> tuple[str, float, float] | None:
    """Read the YouTube ID, start and end from a file named `ID_start_end`, or return None.

    Whole numbers do not count, since they may be frame numbers or dates.
    """
    match = _CUT.fullmatch(path.stem)
    if not match or len(match[1]) != 11 or "." not in match[2] or "." not in match[3]:
        return None
    start, end = float(match[2]), float(match[3])
    return (match[1], start, end) if start < end else None


def files_of(folder: Path, video_id: str) -> list[Path]:
    """List the files in the folder that have the name of a kept download of this video."""
    return [
        Path(path)
        for stem, path in _scan(folder)
        if stem == video_id or ((cut := _CUT.fullmatch(stem)) and cut[1] == video_id and "." in cut[2])
    ]


def ids_of_file(path: Path) -> list[str]:
    """List the IDs by which a list's rows could find this file."""
    titled, timed = _TITLED.fullmatch(path.stem), _TIMED.fullmatch(path.stem)
    return [path.stem, *([titled[1]] if titled else []), *(_ids_before_times(timed[1]) if timed else [])]


class LocalVideos:
    """An index of the videos under `--videos`, made by one scan of the folder and its subfolders."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UserError(f"--videos: {folder} is not a folder.")
        self._folder = folder.absolute()
        self._untimed: dict[str, list[str]] = defaultdict(list)
        self._cuts: dict[str, list[_Cut]] = defaultdict(list)
        for stem, path in _scan(folder):
            titled = _TITLED.fullmatch(stem)
            self._untimed[titled[1] if titled else stem].append(path)
            if timed := _TIMED.fullmatch(stem):
                for video_id in _ids_before_times(timed[1]):
                    self._cuts[video_id].append(_Cut(timed[2], timed[3], path))

    @property
    def video_ids(self) -> set[str]:
        """Every ID that a row could find a file for."""
        return self._untimed.keys() | self._cuts.keys()

    def paths_of(self, video_ids: set[str]) -> list[Path]:
        """List the files of these videos, whole and cut."""
        untimed = [path for video_id, paths in self._untimed.items() if video_id in video_ids for path in paths]
        cuts = [cut.path for video_id, cuts in self._cuts.items() if video_id in video_ids for cut in cuts]
        return list(map(Path, [*untimed, *cuts]))

    def misnamed(self, video_ids: Collection[str]) -> str | None:
        """Name a file that has one of these YouTube IDs in its path, but in a form that no row can find."""
        lost = set(video_ids) - self.video_ids
        for paths in itertools.islice(self._untimed.values(), _FILES_SEARCHED_FOR_A_HINT):
            name = self._name(paths[0])
            if not lost.isdisjoint(re.findall(f"(?=({YOUTUBE_ID.pattern}))", name)):
                return name
        return None

    def find(self, segment: Segment, rows: Sequence[Segment] = ()) -> Footage:
        """Find a segment's file: its own cut, else one named by its ID alone, else a longer cut.

        `rows` are all the listed rows of its video. Raises ClipError if there is no file, or no telling which it is.
        """
        video_id, start, end = segment.video_id, segment.start_seconds, segment.end_seconds
        cuts = self._cuts.get(video_id, [])
        if misses := {cut: miss for cut in cuts if (miss := _miss_if_own(cut, segment, rows)) is not None}:
            best = min(misses, key=misses.__getitem__)
            rivals = [cut for cut in misses if misses[cut] == misses[best] or not _are_neighbours(cut, best)]
            path = self._one_of([best.path, *(cut.path for cut in rivals)])
            named = best.span if misses[best] and _spells(best.end, end) else None
            return CutFootage(path, path.name, start, expected_seconds=end - start, named=named)
        if video_id in self._untimed:
            path = self._one_of(self._untimed[video_id])
            spans = frozenset((row.start_seconds, row.end_seconds) for row in (segment, *rows))
            return UntimedFootage(path, path.name, rows=spans)
        # A cut may stop short of the row, as the video itself may, but a neighbour's margin is not enough.
        needed = min(end, start + 1)
        around = [cut for cut in cuts if cut.span[0] <= start + _LATE_START_SECONDS and cut.span[1] >= needed]
        if around := [cut for cut in around if not _is_rounded(cut, rows)]:
            best = max(around, key=lambda cut: cut.span[1])
            rivals = [cut for cut in around if cut.span == best.span or not _are_neighbours(cut, best)]
            path, (first, last) = self._one_of([best.path, *(cut.path for cut in rivals)]), best.span
            return CutFootage(path, path.name, first, expected_seconds=last - first)
        raise ClipError(NOT_IN_FOLDER, f"no {video_id}.* or {cut_name(video_id, start, end, '.*')} under --videos")

    def _one_of(self, paths: list[str]) -> Path:
        """Return the first of the files that could be one row's. Raises ClipError unless they have the same bytes."""
        # A download that was set aside because its name was taken yields to the file that has the name.
        first, *others = [path for path in paths if not self._name(path).startswith(OVERFLOW)] or paths
        for other in others:
            with contextlib.suppress(OSError):  # a file that cannot be compared counts as another
                if other == first or filecmp.cmp(first, other, shallow=False):
                    continue
            raise ClipError(
                AMBIGUOUS,
                f"both {self._name(first)} and {self._name(other)} could be this row's, and they differ. "
                "Move one away, or give each an ID of its own",
            )
        return Path(first)

    def _name(self, path: str) -> str:
        return os.fsencode(Path(path).relative_to(self._folder)).decode(errors="replace")


def _ids_before_times(text: str) -> list[str]:
    """List the IDs that the start of a cut's name may stand for. An ID may itself start with digits and `_`."""
    return [text, *([numbered[1]] if (numbered := _NUMBERED.fullmatch(text)) else [])]


def _miss_if_own(cut: _Cut, segment: Segment, rows: Sequence[Segment]) -> float | None:
    """Return the cut's miss if its name spells this row. Raises ClipError if, being rounded, it spells two."""
    if miss := cut.miss_seconds(segment):
        others = [cut.miss_seconds(row) for row in rows if abs(row.start_seconds - segment.start_seconds) > 0.001]
        if 0 in others:
            return None
        if any(others):
            raise ClipError(AMBIGUOUS, f"the times of two rows round to those in {Path(cut.path).name}")
    return miss


def _is_rounded(cut: _Cut, rows: Sequence[Segment]) -> bool:
    """Whether the name gives a row's times in whole seconds, and so does not say where the file starts."""
    misses = [cut.miss_seconds(row) for row in rows]
    return "." not in cut.start and any(misses) and 0 not in misses


def _are_neighbours(one: _Cut, other: _Cut) -> bool:
    return Path(one.path).parent == Path(other.path).parent


def _spells(text: str, seconds: float) -> bool:
    """Whether the text is this time, rounded or cut off to the decimals that it has."""
    unit = 10.0 ** -len(text.partition(".")[2])
    return -unit / 2 - 1e-6 <= seconds - float(text) < max(unit - 1e-9, 1e-6)


def _scan(folder: Path) -> list[tuple[str, str]]:
    """Each video's stem and path, in an order that the file system does not decide."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder.absolute(), followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith("."))
        seen.add(real)
        for name in names:
            stem, dot, ending = name.rpartition(".")
            if (suffix := dot + ending.lower()) in _SUFFIXES and not name.startswith("."):
                found.append((_SUFFIXES.index(suffix), stem, f"{parent}{os.sep}{name}"))
    return [(stem, path) for _, stem, path in sorted(found)]
