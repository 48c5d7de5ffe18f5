"""A list's videos in a folder: `ID.ext` whole, or `ID_start_end.ext` already cut."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from labelers.errors import UserError
from pipeline.sources.clips import ClipError, Footage, Segment

# Best first, where one name has several.
_SUFFIXES = (".mp4", ".mkv", ".webm", ".mov", ".m4v", ".avi", ".mpg", ".mpeg", ".ts", ".flv", ".wmv", ".ogv", ".3gp")
# A kept section may start before 0, with packets that its source hid.
_CUT = re.compile(r"([A-Za-z0-9_-]+)_(-?\d+(?:\.\d+)?)_(\d+(?:\.\d+)?)", re.ASCII)
_TITLED = re.compile(r".* \[([A-Za-z0-9_-]+)\]")  # yt-dlp's own default name
_LATE_START_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class CutFootage(Footage):
    """A file that holds a part of its video. Its offset is right only if it is as long as its name says."""

    expected_seconds: float


def whole_name(video_id: str, suffix: str) -> str:
    """Decoders go by content, so any ending that is looked for will do for an unknown one."""
    return video_id + (suffix if suffix in _SUFFIXES else _SUFFIXES[0])


def cut_name(video_id: str, start_seconds: float, end_seconds: float, suffix: str) -> str:
    return f"{video_id}_{start_seconds:.6f}_{end_seconds:.6f}{suffix}"


def parse_cut_name(path: Path) -> tuple[str, float, float] | None:
    """The YouTube ID, start and end that a name gives. Whole numbers do not count: they may be frames or dates."""
    match = _CUT.fullmatch(path.stem)
    if not match or len(match[1]) != 11 or "." not in match[2] or "." not in match[3]:
        return None
    start, end = float(match[2]), float(match[3])
    return (match[1], start, end) if start < end else None


def files_of(folder: Path, video_id: str) -> list[Path]:
    """The files that are named as downloads of this video are kept."""
    return [
        Path(path)
        for stem, path in _scan(folder)
        if stem == video_id or ((cut := _CUT.fullmatch(stem)) and cut[1] == video_id and "." in cut[2])
    ]


def ids_of_file(path: Path) -> list[str]:
    """The IDs by which a list's rows could find this file."""
    matches = _TITLED.fullmatch(path.stem), _CUT.fullmatch(path.stem)
    return [path.stem, *(match[1] for match in matches if match)]


class LocalVideos:
    """Scans the folder and its subfolders once."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UserError(f"--videos: {folder} is not a folder.")
        self._whole: dict[str, str] = {}
        self._cuts: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
        for stem, path in _scan(folder):
            titled = _TITLED.fullmatch(stem)
            self._whole.setdefault(titled[1] if titled else stem, path)
            if cut := _CUT.fullmatch(stem):
                self._cuts[cut[1]].append((cut[2], cut[3], path))

    @property
    def video_ids(self) -> set[str]:
        """Every ID that a row could find a file for."""
        return self._whole.keys() | self._cuts.keys()

    def paths_of(self, video_ids: set[str]) -> list[Path]:
        whole = [path for video_id, path in self._whole.items() if video_id in video_ids]
        cuts = [cut[2] for video_id, cuts in self._cuts.items() if video_id in video_ids for cut in cuts]
        return list(map(Path, [*whole, *cuts]))

    def find(self, segment: Segment) -> Footage:
        """The segment's own cut, or else the whole video, or else a longer cut that holds the segment."""
        video_id, start, end = segment.video_id, segment.start_seconds, segment.end_seconds
        cuts = self._cuts.get(video_id, [])
        if own := [cut for cut in cuts if _spells(cut[0], start) and _spells(cut[1], end)]:
            *_, path = min(own, key=lambda cut: abs(float(cut[0]) - start) + abs(float(cut[1]) - end))
            return CutFootage(Path(path), Path(path).name, start, expected_seconds=end - start)
        if video_id in self._whole:
            whole = Path(self._whole[video_id])
            return Footage(whole, whole.name)
        # A cut may stop short of the row, as the video itself may, but a neighbour's margin is not enough.
        needed = min(end, start + 1)
        spans = [(float(first), float(last), path) for first, last, path in cuts]
        if around := [span for span in spans if span[0] <= start + _LATE_START_SECONDS and span[1] >= needed]:
            first, last, path = max(around, key=lambda span: span[1])
            return CutFootage(Path(path), Path(path).name, first, expected_seconds=last - first)
        raise ClipError("not_in_folder", f"no {video_id}.* or {cut_name(video_id, start, end, '.*')} under --videos")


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
