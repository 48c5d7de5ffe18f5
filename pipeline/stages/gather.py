"""Getting one errand's chunks into the journal: fetch, probe, and hand pieces to the workers."""

import functools
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from avgaze.pipeline.corpus.ledger import ClipRecord
from avgaze.pipeline.corpus.manifest import Manifest
from avgaze.pipeline.download.downloader import Downloader
from avgaze.pipeline.download.errors import FAILED, PAST_END, THROTTLED, UNAVAILABLE
from avgaze.pipeline.execution.executor import Runner
from avgaze.pipeline.execution.journal import Journal, Note, read_note, write_entry
from avgaze.pipeline.execution.local import Pool
from avgaze.pipeline.quality.teacher_check import TeacherCheck
from avgaze.pipeline.sources.clips import ClipError, Footage
from avgaze.pipeline.sources.local import CutFootage
from avgaze.pipeline.stages.errands import Clip, VideoTask
from avgaze.pipeline.stages.extract import PIECE_WINDOWS, ExtractTask, extract_chunks, probe_job
from avgaze.pipeline.video.container import VideoInfo
from avgaze.pipeline.video.windows import windows_within

_FIT_SECONDS = 1.0  # a cut without re-encoding overshoots by some tenths
_MOST_FAILED_PIECES = 3  # of one file; those after the third are not tried

CHANGED = "changed"


@dataclass
class Gathered:
    record: ClipRecord  # with an outcome only if it failed, wholly or in some pieces
    entries: list[Path] = field(default_factory=list)  # of the pieces that were finished
    windows_failed: Counter[str] = field(default_factory=Counter)  # of the other pieces, by outcome


@dataclass
class Gatherer:
    manifest: Manifest
    journal: Journal
    pool: Pool
    pieces: ThreadPoolExecutor
    downloader: Downloader | None
    teacher_check: TeacherCheck
    advance: Callable[[float], None]
    runner: Runner = field(default=lambda name, work: work())

    def gather(self, task: VideoTask) -> list[Gathered]:
        """Thread-safe. One result for each clip."""
        share = task.share / len(task.clips)
        results = {clip.record.key: found for clip in task.clips if (found := self._recall(clip))}
        self.advance(share * len(results))
        missing = [clip for clip in task.clips if clip.record.key not in results]
        if wanted := [clip.segment for clip in missing if clip.segment and not clip.footage]:
            assert self.downloader
            with self.downloader.fetch(wanted, task.failed_before) as fetched:
                if self.downloader.host_proven:
                    self.journal.mark_proven(self.downloader.host_digest)
                for clip, one in zip(missing, fetched, strict=True):
                    results[clip.record.key] = self._take_download(clip, one, share)
        else:
            results |= {clip.record.key: self._take(clip, clip.footage, share) for clip in missing if clip.footage}
        return [results[clip.record.key] for clip in task.clips]

    def _entry(self, record: ClipRecord, piece: int = 0) -> Path:
        return self.journal.entry(record.video_id or "", record.key, piece)

    def _recall(self, clip: Clip) -> Gathered | None:
        """A listed clip is one piece, so its entry spares fetching it again."""
        if not clip.segment or not (entry := self._entry(clip.record)).exists():
            return None
        note = read_note(entry)
        if note.outcome and note.host and not (self.downloader and note.host == self.downloader.host_digest):
            entry.unlink()
            return None
        return _failed(clip.record, note) if note.outcome else Gathered(clip.record, [entry])

    def _take_download(self, clip: Clip, fetched: Footage | ClipError, share: float) -> Gathered:
        assert self.downloader
        if isinstance(fetched, Footage):
            return self._take(clip, fetched, share)
        self.advance(share)
        note = Note(outcome=fetched.outcome, detail=fetched.detail, host=self.downloader.host_digest)
        doubtful = note.outcome in (FAILED, THROTTLED) or (
            note.outcome == UNAVAILABLE and not self.downloader.host_proven
        )
        if not doubtful:
            write_entry(self._entry(clip.record), note)
        return _failed(clip.record, note)

    def _take(self, clip: Clip, footage: Footage, share: float) -> Gathered:
        record = clip.record
        try:
            info = self.pool.run(probe_job, footage.path)
            if isinstance(footage, CutFootage) and not clip.segment and not _fits(footage, info):
                record = record.model_copy(update={"video_id": record.content})
                footage = Footage(footage.path, footage.source)
            spans = _spans(clip, footage, info)
        except ClipError as error:
            self.advance(share)
            return _changed(record) if _has_changed(clip) else _failed(record, Note.of_error(error))
        entries = [self._entry(record, number) for number in range(len(spans))]
        whole = ExtractTask(
            footage, info, record.video_id or "", range(0), self.manifest.version.max_pose_std, clip.segment
        )
        failed: list[int] = []

        def fill(number: int) -> None:
            entry = entries[number]
            if not entry.exists() and sum(one < number for one in failed[:]) < _MOST_FAILED_PIECES:
                piece = replace(whole, windows=spans[number], trial=self.teacher_check.trial)
                self.runner(record.source, functools.partial(self._extract_chunks, clip, piece, entry))
            if not entry.exists() or read_note(entry).outcome:
                failed.append(number)
            self.advance(share / len(spans))

        list(self.pieces.map(fill, range(len(spans))))
        return _changed(record) if _has_changed(clip) else _result(record, entries, spans)

    def _extract_chunks(self, clip: Clip, piece: ExtractTask, entry: Path) -> None:
        rows = None
        try:
            got = self.pool.run(extract_chunks, piece)
            counts = {name: getattr(got, name) for name in ("windows_dropped", "unstable_pose_std", "trial_samples")}
            note, rows = Note(detail=piece.footage.detail, **counts), got.rows
        except ClipError as error:
            note = Note.of_error(error)
        if not _has_changed(clip):  # or the entry would hold one file's footage under another's digest
            write_entry(entry, note, rows)


def _has_changed(clip: Clip) -> bool:
    return bool(clip.hashed and clip.hashed.has_changed())


def _changed(record: ClipRecord) -> Gathered:
    return Gathered(record.with_outcome(CHANGED))


def _fits(footage: CutFootage, info: VideoInfo) -> bool:
    return abs(info.duration_seconds - footage.expected_seconds) <= _FIT_SECONDS


def _spans(clip: Clip, footage: Footage, info: VideoInfo) -> list[range]:
    """The windows of each piece."""
    start, end = max(footage.offset_seconds, 0), footage.offset_seconds + info.duration_seconds
    if segment := clip.segment:
        if isinstance(footage, CutFootage) and info.duration_seconds > footage.expected_seconds + _FIT_SECONDS:
            lengths = f"lasts {info.duration_seconds:.1f} s, not {footage.expected_seconds:.1f} s"
            raise ClipError("wrong_length", f"{footage.source} {lengths}; it may start at an earlier keyframe")
        if segment.start_seconds >= end:
            raise ClipError(PAST_END, f"{footage.source} ends at {end:.1f} s")
        start, end = max(start, segment.start_seconds), min(end, segment.end_seconds)
    if not (windows := windows_within(start, end)):
        raise ClipError("too_short", f"{end - start:.2f} s hold no whole window")
    if clip.segment:
        return [windows]  # its face can be followed only from its start
    count = -(-len(windows) // PIECE_WINDOWS)
    return [windows[part * len(windows) // count : (part + 1) * len(windows) // count] for part in range(count)]


def _result(record: ClipRecord, entries: list[Path], spans: list[range]) -> Gathered:
    """The clip's finished pieces, up to its third failure. Its outcome is that of its first failure, if any."""
    finished, failures, windows_failed = [], list[Note](), Counter[str]()
    for entry, span in zip(entries, spans, strict=True):
        if len(failures) == _MOST_FAILED_PIECES:
            windows_failed[failures[-1].outcome or ""] += len(span)
        elif not entry.exists():
            return _changed(record)  # and changed back
        elif (note := read_note(entry)).outcome:
            failures.append(note)
            windows_failed[note.outcome] += len(span)
        else:
            finished.append(entry)
    return Gathered(_failed(record, failures[0]).record if failures else record, finished, windows_failed)


def _failed(record: ClipRecord, note: Note) -> Gathered:
    return Gathered(record.model_copy(update={"outcome": note.outcome, "detail": note.detail, "host": note.host}))
