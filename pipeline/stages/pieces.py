"""Dividing a clip into the pieces that workers extract."""

from avgaze.pipeline.download.errors import PAST_END
from avgaze.pipeline.sources.clips import ClipError, Footage, Segment
from avgaze.pipeline.video.container import VideoInfo
from avgaze.pipeline.video.windows import windows_within

PIECE_WINDOWS = 200  # 56 s: bounds a worker's memory and what a kill can lose


def pieces_of(footage: Footage, info: VideoInfo, listed: Segment | None) -> list[range]:
    """Divide a clip's windows into pieces. Raises ClipError if it has none."""
    start, end = max(footage.offset_seconds, 0), footage.offset_seconds + info.duration_seconds
    if listed:
        if listed.start_seconds >= end:
            raise ClipError(PAST_END, f"{footage.source} ends at {end:.1f} s")
        start, end = max(start, listed.start_seconds), min(end, listed.end_seconds)
    if not (windows := windows_within(start, end)):
        raise ClipError("too_short", f"{end - start:.2f} s hold no whole window")
    if listed:
        return [windows]  # its face can be followed only from its start
    count = -(-len(windows) // PIECE_WINDOWS)
    return [windows[part * len(windows) // count : (part + 1) * len(windows) // count] for part in range(count)]
