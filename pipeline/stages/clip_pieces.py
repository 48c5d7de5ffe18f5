"""Running the pieces of one clip side by side, through the journal, and adding up what became of them."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

from avgaze.pipeline.corpus.ledger import CHANGED, ClipRecord
from avgaze.pipeline.corpus.outcomes import NOT_EXAMINED
from avgaze.pipeline.execution.journal import Note, read_note, read_rows
from avgaze.pipeline.stages.pieces import MOST_FAILED_PIECES, Piece, PieceResult
from avgaze.pipeline.stages.tasks import ClipResult

WHOLE_CLIP = "whole"  # the journal's name for a clip's only piece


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
