"""Dividing a video's clips into the pieces that workers extract, and running no more of them than the build needs.

Pieces are run in rounds. Each round depends only on what the earlier ones gave, so rows never depend on timing.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path

from avgaze.pipeline.chunk import PAPER_SHAPE, ChunkShape
from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.ledger import CHANGED, ClipRecord
from avgaze.pipeline.corpus.outcomes import NOT_EXAMINED
from avgaze.pipeline.download.errors import PAST_END
from avgaze.pipeline.execution.journal import Note, read_note, read_rows
from avgaze.pipeline.extract.voice_tally import VoiceTally, is_mostly_dubbed
from avgaze.pipeline.sources.clips import ClipError, Footage, Segment, Span
from avgaze.pipeline.stages.picking import Candidate, Taken, candidates_of, spread
from avgaze.pipeline.stages.tasks import Clip, ClipResult, doubted_chunks
from avgaze.pipeline.video.container import VideoInfo
from avgaze.pipeline.video.windows import MAX_FRAME_OFFSET_SECONDS

# These lengths count windows of seven frames.
PIECE_WINDOWS = 200  # 56 s: bounds a worker's memory and what a kill can lose
LISTED_PIECE_WINDOWS = 54  # 15 s, which holds any row of AVSpeech
STRETCH_WINDOWS = 15  # 4.2 s: the least in which the speaker rule is at its best
CHUNKS_PER_STRETCH = 4
MOST_FAILED_PIECES = 3

_MIN_PLACES = 3  # in a video, from which its chunks are taken

WHOLE_CLIP = "whole"  # the journal's name for a clip's only piece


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


class ClipPieces:
    """The pieces of one clip that have been asked for. One that is asked for again replaces its earlier result."""

    def __init__(
        self,
        windows: range,
        entry_named: Callable[[str], Path],
        run_piece: Callable[[Piece, Path], None],
        advance: Callable[[float, int], None],
        threads: Executor,
    ) -> None:
        self._windows, self._entry_named, self._run_piece = windows, entry_named, run_piece
        self._advance, self._threads = advance, threads
        self._entries: dict[range, Path] = {}  # in the order in which they were first asked for
        self._failed_places: list[int] = []

    def run(self, pieces: list[Piece]) -> list[PieceResult]:
        """Run those of these pieces that the journal lacks, and return the results of all."""
        are_new = [piece.windows not in self._entries for piece in pieces]
        for piece in pieces:
            name = f"{piece.windows.start}-{piece.windows.stop}-{piece.wanted}"
            self._entries[piece.windows] = self._entry_named(WHOLE_CLIP if piece.windows == self._windows else name)
        return list(self._threads.map(self._result_of, pieces, are_new))

    def finish(self, record: ClipRecord, reason_for_the_rest: str) -> ClipResult:
        """Return the finished pieces, up to the third failure. The clip's outcome is that of its first, if any."""
        finished, failures, unread = {}, list[Note](), Counter[str]()
        left = len(self._windows) - sum(map(len, self._entries))
        self._advance(left / len(self._windows), 0)
        for windows, entry in self._entries.items():
            if len(failures) == MOST_FAILED_PIECES:
                left += len(windows)
            elif not entry.exists():
                return ClipResult.changed(record)  # and changed back
            elif (note := read_note(entry)).outcome:
                failures.append(note)
                unread[note.outcome] += len(windows)
            else:
                finished[windows.start] = entry
        gave_up = len(failures) == MOST_FAILED_PIECES or (failures and reason_for_the_rest != NOT_EXAMINED)
        unread[str(failures[-1].outcome) if gave_up else reason_for_the_rest] += left
        result = ClipResult.failed(record, failures[0]) if failures else ClipResult(record)
        return replace(result, entries=[finished[start] for start in sorted(finished)], windows_unread=+unread)

    def _result_of(self, piece: Piece, is_new: bool) -> PieceResult:
        entry, place = self._entries[piece.windows], list(self._entries).index(piece.windows)
        if not entry.exists() and sum(one < place for one in self._failed_places[:]) < MOST_FAILED_PIECES:
            self._run_piece(piece, entry)
        result = PieceResult(failure=CHANGED)
        if entry.exists():
            note = read_note(entry)
            unlabelled = note.windows_dropped.get(NOT_EXAMINED, 0)
            names = read_rows(entry)["chunk_id"].to_pylist()
            unsure = len(note.voices.unsure.intersection(names))
            result = PieceResult(len(names), unlabelled, note.continued, note.outcome, note.voices, unsure)
        if result.failure:
            self._failed_places.append(place)
        if is_new:
            self._advance(len(piece.windows) / len(self._windows), result.chunks)
        return result


def in_reading_order(clips: Iterable[Clip]) -> list[Clip]:
    """Shuffle listed rows by a hash of each, so that those which a target left open come in the same order again."""
    return sorted(clips, key=lambda clip: short_digest(clip.record.key) if clip.segment else "")


class RowQuota:
    """Adds up what a video's rows have given. The quota is met once enough rows hold enough distinct chunks."""

    def __init__(self, quota: int) -> None:
        self._quota, self._seen = quota, Taken()
        self._results: list[ClipResult] = []
        self._offers: list[list[Candidate]] = []  # by row: its chunks that no earlier row gave

    def add(self, result: ClipResult) -> None:
        """Count the chunks of one more row."""
        found = (one for entry in result.entries for one in candidates_of(read_rows(entry)))
        self._results.append(result)
        self._offers.append(offer := [one for one in found if one not in self._seen])
        for one in offer:
            self._seen.add(one)

    @property
    def is_met(self) -> bool:
        doubted = doubted_chunks(self._results)
        counts = [sum(one.chunk_id not in doubted for one in offer) for offer in self._offers]
        return sum(counts) >= self._quota and sum(map(bool, counts)) >= places_for(self._quota)
