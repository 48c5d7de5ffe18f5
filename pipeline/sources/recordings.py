"""Which recording a file is a piece of, by the names that public downloaders and data sets give. Cheap to import."""

import re
from pathlib import PurePath

YOUTUBE_ID = re.compile(r"[A-Za-z0-9_-]{11}")

_ID, _TIME = f"(?P<id>{YOUTUBE_ID.pattern})", r"\d+(?:\.\d+)?"
# ID_start_end, ID_start-end, ID_start_end_video, and any of these after a row number.
_TIMED = re.compile(rf"(?:\d+_)??{_ID}_(?P<start>-?{_TIME})[_-](?P<end>{_TIME})(?:_[A-Za-z]+)?", re.ASCII)
_TITLED = re.compile(rf".* \[{_ID}\]")  # yt-dlp's default
_VOXCELEB = re.compile(rf"(?:[^/]*/)*?(?P<speaker>id\d{{5}}/)?{_ID}/\d{{5}}", re.ASCII)
# YouTube's IDs are 64 random bits in base 64, so nearly all mix the cases, and only 16 characters can come last.
_RANDOM_ID = re.compile(r"(?=.+[A-Z])(?=.*[a-z]).{10}[AEIMQUYcgkosw048]")


def recording_in_path(path: PurePath | str) -> str:
    """The YouTube ID of the recording that this file was cut from or saved from, or "" if its path does not say."""
    path = PurePath(path)
    if timed := _TIMED.fullmatch(path.stem):
        # Whole numbers may be a date or a counter after an ordinary name.
        is_sure = "." in timed["start"] or _RANDOM_ID.fullmatch(timed["id"])
        return timed["id"] if is_sure and float(timed["start"]) < float(timed["end"]) else ""
    if numbered := _VOXCELEB.fullmatch((path.parent / path.stem).as_posix()):
        return numbered["id"] if numbered["speaker"] or _RANDOM_ID.fullmatch(numbered["id"]) else ""
    return titled["id"] if (titled := _TITLED.fullmatch(path.stem)) else ""


def possible_id(path: PurePath | str) -> str:
    """The name of a file that may be `ID.ext`, or "". Many an ordinary name has 11 letters too."""
    stem = PurePath(path).stem
    return stem if YOUTUBE_ID.fullmatch(stem) else ""
