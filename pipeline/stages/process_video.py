"""Taking one video through download, probe, extract and label, and saving the results in the journal."""

import contextlib
import functools
import logging
import shutil
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from avgaze.pipeline.corpus.layout import DOWNLOADS
from avgaze.pipeline.corpus.ledger import CHANGED, FORGOTTEN, ClipRecord, read_ledger
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.download.downloader import Downloader, is_download_detail
from avgaze.pipeline.download.errors import FAILED, NEEDS_ACCOUNT, THROTTLED, UNAVAILABLE, HostError
from avgaze.pipeline.download.host import Host
from avgaze.pipeline.execution.executor import Executor, Heartbeat, Models
from avgaze.pipeline.execution.journal import Journal, Note, read_note, read_rows, write_entry
from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.quality.teacher_check import TeacherCheck
from avgaze.pipeline.sources.clips import WRONG_LENGTH, ClipError, Footage
from avgaze.pipeline.sources.edges import Edges, read_edges
from avgaze.pipeline.sources.placement import place
from avgaze.pipeline.stages.extract import ExtractTask, extract, extract_and_label, probe_job
from avgaze.pipeline.stages.inputs import Input
from avgaze.pipeline.stages.label import Labelled
from avgaze.pipeline.stages.label_batches import LabelBatcher
from avgaze.pipeline.stages.pieces import pieces_of
from avgaze.pipeline.stages.progress import Progress
from avgaze.pipeline.stages.settings import BuildJobSettings
from avgaze.pipeline.stages.tasks import Clip, ClipResult, VideoTask
from avgaze.pipeline.video.container import VideoInfo
from avgaze.pipeline.video.windows import window_start_seconds

logger = logging.getLogger(__name__)

_DOWNLOAD_THREADS = 3
_WAITING_PER_LABEL_DEVICE = 8  # pieces that may wait for labels while the workers extract others
_MOST_FAILED_PIECES = 3  # of one file; those after the third are not tried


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
        self._speaker_check = corpus.manifest.recipe.speaker_check is not False
        self._batcher = LabelBatcher(executor, monitor) if executor.label_devices else None
        self.threads = executor.workers + 1 + _WAITING_PER_LABEL_DEVICE * len(executor.label_devices)
        self._piece_threads = ThreadPoolExecutor(self.threads)
        self._download_slots = threading.Semaphore(executor.workers + _DOWNLOAD_THREADS)
        self._downloader, self._scratch = None, Path(corpus.root.path, DOWNLOADS)
        if not settings.videos and any(one.is_list for one in inputs):
            host = Host(settings).digest
            is_proven = host in corpus.manifest.proven_hosts or journal.is_proven(host)
            self._downloader = Downloader(settings, self._scratch, is_proven)
            for record in read_ledger(corpus).values() if is_proven else ():
                self._remember_download(record, record.detail)
            self.threads += _DOWNLOAD_THREADS - 1

    def process(self, task: VideoTask) -> list[ClipResult]:
        """Return one result for each clip of the task. A clip's failure is its outcome, and is not raised."""
        share = task.share / max(1, len(task.clips))
        results = {clip.record.key: found for clip in task.clips if (found := self._recall(clip))}
        self._progress.advance(task, share * len(results))
        with self._download(task, [clip for clip in task.clips if clip.record.key not in results]) as clips:
            for clip, footage in clips:
                if isinstance(footage, ClipError):
                    self._progress.advance(task, share)
                    results[clip.record.key] = self._failed_download(clip.record, footage)
                else:
                    results[clip.record.key] = self._process_clip(task, clip, footage, share)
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
    def _download(self, task: VideoTask, clips: list[Clip]) -> Iterator[list[tuple[Clip, Footage | ClipError]]]:
        """The download stage. Gives each clip with its file, which lasts as long as the block."""
        segments = [clip.segment for clip in clips if clip.segment and not clip.footage]
        if not (segments and (downloader := self._downloader)):
            yield [(clip, clip.footage) for clip in clips if clip.footage]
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
            yield list(zip(clips, fetched, strict=True))

    def _process_clip(self, task: VideoTask, clip: Clip, footage: Footage, share: float) -> ClipResult:
        record = clip.record
        try:
            probe = functools.partial(self._executor.run, probe_job, footage.path)
            info = self._monitor.run_task(f"probe {record.video_id} ({record.source})", probe)
            record, footage = self._placed(clip, footage, info)
            pieces = pieces_of(footage, info, clip.segment)
        except ClipError as error:
            self._progress.advance(task, share)
            return _changed(record) if _has_changed(clip) else _failed(record, Note.of_error(error))
        entries = [self._entry(record, number) for number in range(len(pieces))]
        whole = ExtractTask(
            footage, info, record.video_id or "", range(0), self._max_pose_std, clip.segment, None, self._speaker_check
        )
        failed: list[int] = []

        def process_piece(number: int) -> None:
            entry = entries[number]
            if not entry.exists() and sum(one < number for one in failed[:]) < _MOST_FAILED_PIECES:
                piece = replace(whole, windows=pieces[number], trial=self._teacher_check.trial)
                self._extract_and_label(clip, piece, entry)
            if not entry.exists() or read_note(entry).outcome:
                failed.append(number)
            self._progress.advance(task, share / len(pieces), len(read_rows(entry)) if entry.exists() else 0)

        list(self._piece_threads.map(process_piece, range(len(pieces))))
        return _changed(record) if _has_changed(clip) else _finished_pieces(record, entries, pieces)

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
        start, end = (window_start_seconds(window) for window in (piece.windows.start, piece.windows.stop))
        name, labelled = f"extract {piece.video_id} {start:.1f}-{end:.1f} s", None
        try:
            if self._batcher:
                extracted = self._monitor.run_task(name, lambda: self._executor.run(extract, piece))
                labelled = self._batcher.label(extracted)
            else:
                labelled = self._monitor.run_task(name, lambda: self._executor.run(extract_and_label, piece))
            note = _note_of(labelled, piece.footage.detail)
        except ClipError as error:
            note = Note.of_error(error)
        if not _has_changed(clip):  # or the entry would hold one file's footage under another's digest
            write_entry(entry, note, labelled.rows if labelled else None)

    def _entry(self, record: ClipRecord, piece: int = 0) -> Path:
        return self._journal.entry(record.video_id or "", record.key, piece)

    def _recall(self, clip: Clip) -> ClipResult | None:
        """Look in the journal for a listed clip, which is one piece, so that it need not be fetched again."""
        if not clip.segment or not (entry := self._entry(clip.record)).exists():
            return None
        note = read_note(entry)
        if note.outcome and note.host and not (self._downloader and note.host == self._downloader.host_digest):
            entry.unlink()
            return None
        self._remember_download(clip.record, note.detail)
        return _failed(clip.record, note) if note.outcome else ClipResult(clip.record, [entry])

    def _failed_download(self, record: ClipRecord, error: ClipError) -> ClipResult:
        assert self._downloader
        note = Note(outcome=error.outcome, detail=error.detail, host=self._downloader.host_digest)
        may_pass = (FAILED, THROTTLED) if self.proven_host() else (FAILED, THROTTLED, UNAVAILABLE, NEEDS_ACCOUNT)
        if note.outcome not in may_pass:
            write_entry(self._entry(record), note)
        return _failed(record, note)


def _edges_job(file: tuple[Path, VideoInfo], _: Models, heartbeat: Heartbeat) -> Edges:
    return read_edges(*file, heartbeat)


def _note_of(labelled: Labelled, detail: str) -> Note:
    counts = labelled.dropped
    return Note(
        detail=detail,
        windows_dropped=counts.by_reason,
        unstable_pose_std=counts.unstable_pose_std,
        examples=counts.examples,
        trial_samples=labelled.trial_samples,
    )


def _finished_pieces(record: ClipRecord, entries: list[Path], pieces: list[range]) -> ClipResult:
    """The clip's finished pieces, up to its third failure. Its outcome is that of its first failure, if any."""
    finished, failures, windows_failed = [], list[Note](), Counter[str]()
    for entry, windows in zip(entries, pieces, strict=True):
        if len(failures) == _MOST_FAILED_PIECES:
            windows_failed[failures[-1].outcome or ""] += len(windows)
        elif not entry.exists():
            return _changed(record)  # and changed back
        elif (note := read_note(entry)).outcome:
            failures.append(note)
            windows_failed[note.outcome] += len(windows)
        else:
            finished.append(entry)
    return ClipResult(_failed(record, failures[0]).record if failures else record, finished, windows_failed)


def _has_changed(clip: Clip) -> bool:
    return bool(clip.hashed and clip.hashed.has_changed())


def _changed(record: ClipRecord) -> ClipResult:
    return ClipResult(record.with_outcome(CHANGED))


def _failed(record: ClipRecord, note: Note) -> ClipResult:
    return ClipResult(record.model_copy(update={"outcome": note.outcome, "detail": note.detail, "host": note.host}))
