"""Which recording a file is a piece of, by the names that public downloaders and data sets give. Cheap to import."""

import re
from pathlib import PurePath

YOUTUBE_ID = re.compile(r"[A-Za-z0-9_-]{11}")

_ID, _TIME = f"(?P<id>{YOUTUBE_ID.pattern})", r"\d+(?:\.\d+)?"
# ID_start_end, ID_start-end, ID_start_end_video, and any of these after a row number.
_TIMED = re.compile(rf"(?:\d+_)??{_ID}_(?P<start>-?{_TIME})[_-](?P<end>{_TIME})(?:_[A-Za-z]+)?", re.ASCII)
_TITLED = re.compile(rf".* \[{_ID}\]")  # yt-dlp's default
_VOXCELEB = re.compile(rf"(?:.*/)?id\d{{5}}/{_ID}/\d{{5}}", re.ASCII)
_LONGEST_PIECE_SECONDS = 600


def recording_in_path(path: PurePath | str) -> str:
    """The YouTube ID of the recording that this file was cut from or saved from, or "" if its path does not say."""
    path = PurePath(path)
    if timed := _TIMED.fullmatch(path.stem):
        # Whole numbers may be a date or a counter, so they must at least make sense as a span.
        seconds = float(timed["end"]) - float(timed["start"])
        if seconds > 0 and ("." in timed["start"] or seconds <= _LONGEST_PIECE_SECONDS):
            return timed["id"]
    match = _TITLED.fullmatch(path.stem) or _VOXCELEB.fullmatch((path.parent / path.stem).as_posix())
    return match["id"] if match else ""


def possible_id(path: PurePath | str) -> str:
    """The name of a file that may be `ID.ext`, or "". Many an ordinary name has 11 letters too."""
    stem = PurePath(path).stem
    return stem if YOUTUBE_ID.fullmatch(stem) else ""
