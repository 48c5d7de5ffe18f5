"""Detecting a truncated file by the byte counts in its container.

Its stated duration is no guide, since whole files misstate that too.
"""

import io
from typing import IO

_MEDIA_BOXES = (b"mdat", b"moov", b"moof")
_MAX_BOXES = 1_000_000


def missing_bytes(file: IO[bytes]) -> int:
    """Count the bytes by which an MP4, Matroska or AVI file falls short of its stated size. 0 if it states none."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(256)
    if head[:4] == b"\x1a\x45\xdf\xa3":
        stated = _matroska_end(head)
    elif head[:4] == b"RIFF" and head[4:8] != b"\xff" * 4:
        stated = 8 + int.from_bytes(head[4:8], "little")
    else:
        stated = _mp4_end(file, size) if head[4:8] == b"ftyp" else 0
    return max(0, stated - size)


def _matroska_end(head: bytes) -> int:
    """The end of the second element, which holds all but the header."""
    at = 0
    for _ in range(2):
        at += 4
        if at >= len(head) or not head[at]:
            return 0
        width = 9 - head[at].bit_length()
        all_ones = (1 << 7 * width) - 1
        length = int.from_bytes(head[at : at + width]) & all_ones
        if length == all_ones:  # written live
            return 0
        at += width + length
    return at


def _mp4_end(file: IO[bytes], size: int) -> int:
    at, kind = 0, b""
    for _ in range(_MAX_BOXES):
        file.seek(at)
        header = file.read(16)
        length, kind = int.from_bytes(header[:4]), header[4:8]
        length = int.from_bytes(header[8:]) if length == 1 else length
        at += length
        if length < 8 or at >= size:
            break
    return at if kind in _MEDIA_BOXES else 0  # cameras append trailers that are no boxes
