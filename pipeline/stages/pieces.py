"""Dividing a clip into the pieces that workers extract, and choosing no more of them than the build needs.

Pieces are run in rounds. Each round depends only on what the earlier ones gave, so rows never depend on timing.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from avgaze.pipeline.chunk import PAPER_SHAPE, ChunkShape
from avgaze.pipeline.download.errors import PAST_END
from avgaze.pipeline.extract.voice_tally import VoiceTally, is_mostly_dubbed
from avgaze.pipeline.sources.clips import ClipError, Footage, Segment, Span
from avgaze.pipeline.stages.picking import spread
from avgaze.pipeline.video.container import VideoInfo
from avgaze.pipeline.video.windows import MAX_FRAME_OFFSET_SECONDS

# These lengths count windows of seven frames.
PIECE_WINDOWS = 200  # 56 s: bounds a worker's memory and what a kill can lose
LISTED_PIECE_WINDOWS = 54  # 15 s, which holds any row of AVSpeech
STRETCH_WINDOWS = 15  # 4.2 s: the least in which the speaker rule is at its best
CHUNKS_PER_STRETCH = 4
MOST_FAILED_PIECES = 3

_MIN_PLACES = 3  # in a video, from which its chunks are taken


@dataclass(frozen=True)
class Piece:
    """A range of a clip's windows, which one job extracts."""

    windows: range
    wanted: int | None = None  # labelling stops at this many stable chunks
    listed: Segment | None = None


@dataclass(frozen=True)
class PieceResult:
    """What a piece gave."""

    chunks: int = 0
    unlabelled: int = 0  # chunks that were not wanted
    continued: Segment | None = None  # where its listed face was in its last window
    failure: str | None = None
    voices: VoiceTally = field(default_factory=VoiceTally)
    unsure_chunks: int = 0


RunPieces = Callable[[list[Piece]], list[PieceResult]]


def windows_of(footage: Footage, info: VideoInfo, stretch: Span | None, shape: ChunkShape) -> range:
    """Return a clip's windows, within the stretch of its video if it has one. Raises ClipError if it has none."""
    start, end = max(footage.offset_seconds, 0), footage.offset_seconds + info.duration_seconds
    if stretch:
        if stretch[0] >= end:
            raise ClipError(PAST_END, f"{footage.source} ends at {end:.1f} s")
        start, end = max(start, stretch[0]), min(end, stretch[1])
    if not (windows := shape.windows_within(start, end)):
        raise ClipError("too_short", f"{end - start:.2f} s hold no whole window")
    return windows


def follow_listed(
    run: RunPieces, windows: range, listed: Segment, quota: int | None, shape: ChunkShape = PAPER_SHAPE
) -> bool:
    """Run a listed segment from its start, where its face is known, until the quota is met. False if the face goes."""
    segment: Segment | None = listed
    results: list[PieceResult] = []
    for part in divide(windows, as_long_as(LISTED_PIECE_WINDOWS, shape)):
        if not segment:
            return False
        results += run([Piece(part, quota and _missing(quota, results), segment)])
        segment = results[-1].continued
        if quota and not _missing(quota, results):
            break
    return True


def take_whole_pieces(run: RunPieces, windows: range, needed: int | None, shape: ChunkShape = PAPER_SHAPE) -> None:
    """Run a file's pieces: all of them, or pieces spread over it until they have given the `needed` chunks."""
    left, results = divide(windows, most := as_long_as(PIECE_WINDOWS, shape)), list[PieceResult]()
    while left and (missing := _missing(needed or len(windows), results)):
        at_least = max(math.ceil(missing / most), _MIN_PLACES - len(results))
        chosen = spread(left, _round_size(missing, at_least, results))
        results += run([Piece(part) for part in chosen])
        left = _without(left, chosen)


def fill_quota(
    run: RunPieces, windows: range, keyframe_seconds: Iterable[float], quota: int, shape: ChunkShape = PAPER_SHAPE
) -> None:
    """Take a few chunks from each of some short stretches, spread over a file, until the quota is met."""
    at_keyframes, others = _stretches(windows, keyframe_seconds, shape)
    places = places_for(quota)
    if len(at_keyframes) + len(others) <= places + 1 and len(windows) <= as_long_as(PIECE_WINDOWS, shape):
        run([Piece(windows, quota)])
        return
    results: dict[range, PieceResult] = {}
    while (at_keyframes or others) and (missing := _missing(quota, results.values())):
        at_least = math.ceil(missing / CHUNKS_PER_STRETCH) if results else places
        count = _round_size(missing, at_least, list(results.values()))
        chosen = spread(at_keyframes if len(at_keyframes) >= count else _in_order(at_keyframes + others), count)
        shares = itertools.cycle(map(len, _equal_parts(range(missing), min(at_least, len(chosen)))))
        results |= zip(chosen, run([Piece(part, next(shares)) for part in chosen]), strict=True)
        at_keyframes, others = _without(at_keyframes, chosen), _without(others, chosen)
    # Few stretches show a speaker, so those give more than their share.
    for part, result in list(results.items()):
        if result.unlabelled and (missing := _missing(quota, results.values())):
            [results[part]] = run([Piece(part, result.chunks + missing)])


def places_for(quota: int) -> int:
    """Return from how many places in a video its quota is taken."""
    return min(quota, max(_MIN_PLACES, math.ceil(quota / CHUNKS_PER_STRETCH)))


def divide(windows: range, most: int) -> list[range]:
    """Divide windows into the fewest equal parts of at most this length."""
    return _equal_parts(windows, math.ceil(len(windows) / most))


def _stretches(windows: range, keyframe_seconds: Iterable[float], shape: ChunkShape) -> tuple[list[range], list[range]]:
    """Divide windows into stretches: those that start at a keyframe, so no frame is decoded in vain, and the rest."""
    starts, least = [windows.start], as_long_as(STRETCH_WINDOWS, shape)
    for seconds in keyframe_seconds:
        start = math.ceil((seconds + MAX_FRAME_OFFSET_SECONDS) / shape.seconds)
        if starts[-1] + least <= start <= windows.stop - least:
            starts.append(start)
    spans = itertools.starmap(range, itertools.pairwise([*starts, windows.stop]))
    groups = [_equal_parts(span, max(1, len(span) // least)) for span in spans]
    return [group[0] for group in groups], [part for group in groups for part in group[1:]]


def as_long_as(paper_windows: int, shape: ChunkShape) -> int:
    """Return how many windows of this shape last as long as so many of seven frames."""
    return math.ceil(paper_windows * PAPER_SHAPE.frames / shape.frames)


def _missing(needed: int, results: Iterable[PieceResult]) -> int:
    """How many chunks are still to be sought: none once too many pieces have failed."""
    results = list(results)
    if sum(bool(result.failure) for result in results) >= MOST_FAILED_PIECES:
        return 0
    doubted = is_mostly_dubbed(result.voices for result in results)
    return max(0, needed - sum(result.chunks - doubted * result.unsure_chunks for result in results))


def _round_size(missing: int, at_least: int, results: list[PieceResult]) -> int:
    """As many pieces as the yield so far calls for, but no more than have been run: it may just have been bad luck."""
    by_yield = missing * len(results) // max(1, sum(result.chunks for result in results))
    return max(at_least, min(by_yield, len(results)))


def _equal_parts(whole: range, count: int) -> list[range]:
    return [whole[part * len(whole) // count : (part + 1) * len(whole) // count] for part in range(count)]


def _in_order(parts: list[range]) -> list[range]:
    return sorted(parts, key=lambda part: part.start)


def _without(parts: list[range], chosen: list[range]) -> list[range]:
    return _in_order(list(set(parts) - set(chosen)))
