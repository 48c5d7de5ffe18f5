"""Taking one video through download, probe, extract and label, and saving the results in the journal."""

import contextlib
import functools
import logging
import shutil
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from avgaze.pipeline.corpus.layout import DOWNLOADS
from avgaze.pipeline.corpus.ledger import FORGOTTEN, ClipRecord, read_ledger
from avgaze.pipeline.corpus.outcomes import NOT_EXAMINED, NOT_NEEDED
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.download.downloader import Downloader, is_download_detail
from avgaze.pipeline.download.errors import FAILED, NEEDS_ACCOUNT, THROTTLED, UNAVAILABLE, HostError
from avgaze.pipeline.download.host import Host
from avgaze.pipeline.execution.executor import Executor, Heartbeat, Models
from avgaze.pipeline.execution.journal import Journal, Note, read_note, write_entry
from avgaze.pipeline.execution.monitor import Monitor, when_free
from avgaze.pipeline.quality.teacher_check import TeacherCheck
from avgaze.pipeline.settings import BuildJobSettings
from avgaze.pipeline.sources.clips import WRONG_LENGTH, ClipError, Footage, Segment, Span
from avgaze.pipeline.sources.placement import Edges, place, read_edges
from avgaze.pipeline.sources.remote import Spool
from avgaze.pipeline.stages.extract import ExtractTask, extract, extract_and_label, probe_job
from avgaze.pipeline.stages.inputs import Input
from avgaze.pipeline.stages.label import Labelled
from avgaze.pipeline.stages.label_batches import LabelBatcher
from avgaze.pipeline.stages.pieces import (
    PIECE_WINDOWS,
    WHOLE_CLIP,
    ClipPieces,
    Piece,
    RowQuota,
    fill_quota,
    follow_listed,
    in_reading_order,
    take_whole_pieces,
    windows_of,
)
from avgaze.pipeline.stages.tasks import Clip, ClipResult, Progress, VideoTask
from avgaze.pipeline.video.container import VideoInfo

logger = logging.getLogger(__name__)

_DOWNLOAD_THREADS = 3
_WAITING_PER_LABEL_DEVICE = 8  # pieces that may wait for labels while the workers extract others


class VideoProcessor:
    """Runs the stages that one video needs, independently of others. `process` is called from `threads` threads."""

    def __init__(
        self,
        corpus: Snapshot,
        inputs: Sequence[Input],
        settings: BuildJobSettings,
        executor: Executor,
        journal: Journal,
        teacher_check: TeacherCheck,
        monitor: Monitor,
        progress: Progress,
    ) -> None:
        self._executor, self._journal, self._teacher_check = executor, journal, teacher_check
        self._monitor, self._progress, self._max_pose_std = monitor, progress, corpus.manifest.version.max_pose_std
        self._recipe, self._target = corpus.manifest.recipe, settings.chunks
        self._batcher = LabelBatcher(executor, monitor) if executor.label_devices else None
        self.threads = executor.workers + 1 + _WAITING_PER_LABEL_DEVICE * len(executor.label_devices)
        self._piece_threads = ThreadPoolExecutor(self.threads)
        self._download_slots = threading.Semaphore(executor.workers + _DOWNLOAD_THREADS)
        self._run_in_worker = when_free(monitor.run_task, executor.workers)
        self._downloader, self._scratch = None, Path(corpus.root.path, DOWNLOADS)
        if not settings.videos and any(one.is_list for one in inputs):
            host = Host(settings).digest
            is_proven = host in corpus.manifest.proven_hosts or journal.is_proven(host)
            self._downloader = Downloader(settings, self._scratch, is_proven)
            for record in read_ledger(corpus).values() if is_proven else ():
                self._remember_download(record, record.detail)
            self.threads += _DOWNLOAD_THREADS - 1
        self.spool = Spool(self._scratch / "inputs", executor.workers + 2, monitor)

    def process(self, task: VideoTask) -> list[ClipResult]:
        """Return one result for each clip of the task. A clip's failure is its outcome, and is not raised."""
        share = task.share / max(1, len(task.clips))
        results = {clip.record.key: found for clip in task.clips if (found := self._recall(clip))}
        self._progress.advance(task, share * len(results))
        # Balancing chooses among all of a video's poses.
        quota = None if self._recipe.balance else task.quota
        rows = RowQuota(quota) if quota and len(task.clips) > 1 and task.clips[0].segment else None
        with self._download(task, [clip for clip in task.clips if clip.record.key not in results]) as files:
            for clip in in_reading_order(task.clips):
                footage = files.get(key := clip.record.key)
                if rows and rows.is_met:
                    self._progress.advance(task, share * bool(footage))
                    results[key] = ClipResult(clip.record.with_outcome(NOT_NEEDED))
                    continue
                if isinstance(footage, ClipError):
                    self._progress.advance(task, share)
                    results[key] = self._failed_download(clip.record, footage)
                elif footage:
                    results[key] = self._process_clip(task, clip, footage, share, quota)
                if rows:
                    rows.add(results[key])
        self.spool.release(clip.footage.path for clip in task.clips if clip.footage)
        for record in (result.record for result in results.values() if result.record.outcome):
            logger.debug("%s (%s) failed as %s: %s", record.source, record.video_id, record.outcome, record.detail)
        return [results[clip.record.key] for clip in task.clips]

    def proven_host(self) -> str | None:
        """Return the digest of the host, if a download from it has worked."""
        return self._downloader.host_digest if self._downloader and self._downloader.host_proven else None

    def host_error(self) -> HostError | None:
        """Return an error that explains the failed downloads, if there were some and none has ever worked."""
        return self._downloader.explain_failures() if self._downloader and not self.proven_host() else None

    def interrupt(self) -> None:
        """Make every running `process` raise."""
        if self._downloader:
            self._downloader.close()
        self._executor.close()
        self._piece_threads.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        """Wait for the threads, and delete what was downloaded."""
        self._piece_threads.shutdown(cancel_futures=True)
        shutil.rmtree(self._scratch, ignore_errors=True)

    @contextlib.contextmanager
    def _download(self, task: VideoTask, clips: list[Clip]) -> Iterator[dict[str, Footage | ClipError]]:
        """The download stage. Gives each clip's file by its key, which lasts as long as the block."""
        segments = [clip.segment for clip in clips if clip.segment and not clip.footage]
        if not (segments and (downloader := self._downloader)):
            yield {clip.record.key: clip.footage for clip in clips if clip.footage}
            return
        with contextlib.ExitStack() as stack:
            fetched: list[Footage | ClipError] = []

            def fetch() -> None:
                fetched.extend(stack.enter_context(downloader.fetch(segments, task.failed_before)))
                if len(errors := [one for one in fetched if isinstance(one, ClipError)]) == len(fetched):
                    raise errors[0]  # so that the task shows as failed

            with self._download_slots, contextlib.suppress(ClipError):
                self._monitor.run_task(f"download {segments[0].video_id}", fetch)
            if downloader.host_proven:
                self._journal.mark_proven(downloader.host_digest)
            yield {clip.record.key: one for clip, one in zip(clips, fetched, strict=True)}

    def _process_clip(
        self, task: VideoTask, clip: Clip, footage: Footage, share: float, quota: int | None
    ) -> ClipResult:
        record, shape = clip.record, self._recipe.shape
        try:
            probe = functools.partial(self._executor.run, probe_job, footage.path)
            info = self._run_in_worker(f"probe {record.video_id} ({record.source})", probe)
            record, footage = self._placed(clip, footage, info)
            stretch, listed = _stretch_and_face(clip, footage)
            windows = windows_of(footage, info, stretch, shape)
        except ClipError as error:
            self._progress.advance(task, share)
            return ClipResult.changed(record) if _has_changed(clip) else ClipResult.failed(record, Note.of_error(error))
        whole = ExtractTask(footage, info, record.video_id or "", windows, self._max_pose_std, listed)
        whole = replace(whole, speaker_check=self._recipe.speaker_check is not False, shape=shape)

        def run_piece(piece: Piece, entry: Path) -> None:
            self._extract_and_label(clip, replace(whole, **vars(piece), trial=self._teacher_check.trial), entry)

        def advance(share_of_clip: float, chunks: int) -> None:
            self._progress.advance(task, share * share_of_clip, chunks)

        pieces = ClipPieces(windows, functools.partial(self._entry, record), run_piece, advance, self._piece_threads)
        reason = NOT_EXAMINED
        if listed:
            reason = reason if follow_listed(pieces.run, windows, listed, quota, shape) else "speaker_gone"
        elif quota and quota <= PIECE_WINDOWS:
            keyframe_seconds = [seconds + footage.offset_seconds for seconds in info.keyframe_seconds]
            fill_quota(pieces.run, windows, keyframe_seconds, quota, shape)
        else:
            take_whole_pieces(pieces.run, windows, quota if task.quota else self._target, shape)
        result = pieces.finish(record, reason)
        return ClipResult.changed(record) if _has_changed(clip) else result

    def _placed(self, clip: Clip, footage: Footage, info: VideoInfo) -> tuple[ClipRecord, Footage]:
        """Give the footage its true offset. An unlisted file that does not fit its name is a video of its own."""
        edges = functools.cache(lambda: self._executor.run(_edges_job, (footage.path, info)))
        try:
            return clip.record, place(footage, info.duration_seconds, edges, clip.segment)
        except ClipError as error:
            if clip.segment or error.outcome != WRONG_LENGTH:
                raise
        return clip.record.model_copy(update={"video_id": clip.record.content}), Footage(footage.path, footage.source)

    def _remember_download(self, record: ClipRecord, detail: str) -> None:
        if self._downloader and record.video_id and record.outcome != FORGOTTEN and is_download_detail(detail):
            self._downloader.remember(record.video_id)

    def _extract_and_label(self, clip: Clip, piece: ExtractTask, entry: Path) -> None:
        """The extract and label stages. With a labelling process, the worker is free again before labelling starts."""
        start, end = (piece.shape.start_seconds(window) for window in (piece.windows.start, piece.windows.stop))
        name, labelled = f"extract {piece.video_id} {start:.1f}-{end:.1f} s", None
        try:
            if self._batcher:
                extracted = self._run_in_worker(name, lambda: self._executor.run(extract, piece))
                labelled = self._batcher.label(extracted)
            else:
                labelled = self._run_in_worker(name, lambda: self._executor.run(extract_and_label, piece))
            note = _note_of(labelled, piece.footage.detail)
        except ClipError as error:
            note = Note.of_error(error)
        if not _has_changed(clip):  # or the entry would hold one file's footage under another's digest
            write_entry(entry, note, labelled.rows if labelled else None)

    def _entry(self, record: ClipRecord, piece: str = WHOLE_CLIP) -> Path:
        return self._journal.entry(record.video_id or "", record.key, piece)

    def _recall(self, clip: Clip) -> ClipResult | None:
        """Look in the journal for a listed clip of one piece, so that it need not be fetched again."""
        if not clip.segment or not (entry := self._entry(clip.record)).exists():
            return None
        note = read_note(entry)
        if note.outcome and note.host and not (self._downloader and note.host == self._downloader.host_digest):
            entry.unlink()
            return None
        self._remember_download(clip.record, note.detail)
        return ClipResult.failed(clip.record, note) if note.outcome else ClipResult(clip.record, [entry])

    def _failed_download(self, record: ClipRecord, error: ClipError) -> ClipResult:
        assert self._downloader
        note = Note(outcome=error.outcome, detail=error.detail, host=self._downloader.host_digest)
        may_pass = (FAILED, THROTTLED) if self.proven_host() else (FAILED, THROTTLED, UNAVAILABLE, NEEDS_ACCOUNT)
        if note.outcome not in may_pass:
            write_entry(self._entry(record), note)
        return ClipResult.failed(record, note)


def _stretch_and_face(clip: Clip, footage: Footage) -> tuple[Span | None, Segment | None]:
    """The stretch of its video that a clip is limited to and, if it names a face, the segment to follow."""
    if row := clip.row:
        start, end = row.start_seconds + footage.offset_seconds, row.end_seconds + footage.offset_seconds
        listed = Segment(clip.record.video_id or "", start, end, row.point_xy, row.line) if row.point_xy else None
        return (start, end) if row.part else None, listed
    return (clip.segment.start_seconds, clip.segment.end_seconds) if clip.segment else None, clip.segment


def _edges_job(file: tuple[Path, VideoInfo], _: Models, heartbeat: Heartbeat) -> Edges:
    return read_edges(*file, heartbeat)


def _note_of(labelled: Labelled, detail: str) -> Note:
    counts = labelled.dropped
    return Note(
        detail=detail,
        windows_dropped=counts.by_reason,
        unstable_pose_std=counts.unstable_pose_std,
        examples=counts.examples,
        voices=counts.voices,
        continued=labelled.continued,
        trial_samples=labelled.trial_samples,
    )


def _has_changed(clip: Clip) -> bool:
    return bool(clip.hashed and clip.hashed.has_changed())
