"""A whole build, with no Prefect in it: errands are gathered ahead in threads, and settled in order."""

import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from labelers.errors import UserError
from pipeline.build.errands import Errand
from pipeline.build.gather import Gathered, Gatherer
from pipeline.build.inputs import Input, read_inputs
from pipeline.build.journal import Journal
from pipeline.build.pins import record_pins, resolve_pins
from pipeline.build.plan import Planner
from pipeline.build.reopening import dropped_stable_windows
from pipeline.build.settings import BuildJobSettings
from pipeline.build.settle import Bookkeeper
from pipeline.build.terms import agree
from pipeline.corpus.layout import DOWNLOADS
from pipeline.corpus.ledger import ClipRecord, read_ledger
from pipeline.corpus.outcomes import RETRIABLE, WORKER_FAULTS
from pipeline.corpus.places import read_places, remember_places
from pipeline.corpus.snapshot import Snapshot, holds_corpus, open_corpus
from pipeline.corpus.writer import CorpusWriter, open_writer
from pipeline.download.downloader import Downloader
from pipeline.download.faults import HostFault
from pipeline.download.host import Host
from pipeline.download.kept import start_record
from pipeline.pools import OpenPool, Runner, local_pool
from pipeline.teacher_trial import Jury
from pipeline.workers import Pool

_DOWNLOAD_THREADS = 3
_ERRANDS_AHEAD_PER_THREAD = 8


@contextmanager
def start_build(
    paths: Sequence[Path],
    out: Path,
    settings: BuildJobSettings,
    notify: Callable[[str], None] = lambda text: None,
    open_pool: OpenPool = local_pool,
) -> Iterator["Build"]:
    """Check all that can be checked, lock the corpus, and set the workers going on the first clips."""
    inputs = read_inputs(paths)
    corpus = open_corpus(out) if holds_corpus(out) else None
    stored = corpus.manifest if corpus else None
    _check_retry(settings)
    if stored and not settings.weights and (before := read_places(out).weights.get(stored.current)) and before.is_dir():
        settings = settings.model_copy(update={"weights": before})
    manifest = agree(stored, settings, inputs)
    pins = (
        None if corpus else resolve_pins(None, [], inputs, settings.split, settings.videos, notify)
    )  # a refusal makes no folder
    with ExitStack() as stack:
        writer = stack.enter_context(open_writer(out, "build", create=True))
        if writer.manifest != stored:  # another writer has just finished
            manifest = agree(writer.manifest, settings, inputs)
        records = read_ledger(writer.snapshot) if writer.manifest else {}
        if writer.manifest or pins is None:
            pins = resolve_pins(
                writer.snapshot, list(records.values()), inputs, settings.split, settings.videos, notify
            )
        pool = stack.enter_context(open_pool(manifest.version.labelers, settings))
        pin_files, replaced = record_pins(writer, pins)
        input_splits = manifest.input_splits | {one.place: one.pin for one in pins}
        manifest = manifest.model_copy(update={"pins": pin_files, "input_splits": input_splits})
        if manifest != writer.manifest:
            writer.commit(manifest, replaced)
        yield Build(inputs, writer, records, settings, pool, notify, stack)


def _check_retry(settings: BuildJobSettings) -> None:
    for outcome in settings.retry:
        if outcome not in RETRIABLE:
            raise UserError(f"--retry {outcome}: choose from {', '.join(sorted(RETRIABLE))}.")


class Build:
    def __init__(
        self,
        inputs: list[Input],
        writer: CorpusWriter,
        records: dict[str, ClipRecord],
        settings: BuildJobSettings,
        pool: Pool,
        notify: Callable[[str], None],
        stack: ExitStack,
    ) -> None:
        manifest = writer.snapshot.manifest
        self._writer, self._settings, self._notify = writer, settings, notify
        self._lock, self._reordered = threading.Lock(), False
        self._share_done = self._share_skipped = 0.0
        journal = Journal(writer.root, manifest.version, notify)
        journal.discard(
            key
            for key, r in records.items()
            if not (r.open or r.outcome in settings.retry or dropped_stable_windows(r, manifest.version.max_pose_std))
        )
        self._jury = Jury(manifest.version, settings.weights, settings.teacher_check)
        self._books = Bookkeeper(writer, records, journal, self._jury, settings.chunks)
        self.chunks_before = self._books.chunks
        self._errands = Planner(writer.snapshot, records, settings).errands(inputs)
        if kept := settings.keep_downloads:
            start_record(kept, used_before=kept.resolve() in read_places(writer.root).kept_downloads)
        remember_places(writer.root, manifest.current, settings.weights, settings.keep_downloads)
        self._downloader = None
        threads = pool.count + 1
        if not settings.videos and any(one.is_list for one in inputs):
            host, scratch = Host(settings).digest, writer.root / DOWNLOADS
            proven = host in manifest.proven_hosts or journal.is_proven(host)
            self._downloader = Downloader(settings, scratch, proven, notify)
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            threads = pool.count + _DOWNLOAD_THREADS
        self._most_ahead = threads * _ERRANDS_AHEAD_PER_THREAD
        self._ahead: deque[tuple[Errand, Future[list[Gathered]] | None]] = deque()
        self._threads, pieces = ThreadPoolExecutor(threads), ThreadPoolExecutor(pool.count + 1)
        self._gatherer = Gatherer(manifest, journal, pool, pieces, self._downloader, self._jury, self._advance)
        # Undone in reverse: stop what the threads wait for, then the threads, then their files.
        stack.callback(self._books.abandon)
        stack.callback(self._threads.shutdown, cancel_futures=True)
        stack.callback(pieces.shutdown, cancel_futures=True)
        stack.callback(self._threads.shutdown, wait=False, cancel_futures=True)
        stack.callback(pool.close)
        if self._downloader:
            stack.callback(self._downloader.close)
        self._plan_ahead()

    @property
    def corpus(self) -> Snapshot:
        return self._writer.snapshot

    @property
    def chunks(self) -> int:
        return self._books.chunks

    @property
    def share_done(self) -> float:
        """Of what this run has to do: its inputs or its target, whichever will end first."""
        share = self._share_done / max(1 - self._share_skipped, 1e-9)
        if (target := self._settings.chunks) and target > self.chunks_before:
            share = max(share, (self.chunks - self.chunks_before) / (target - self.chunks_before))
        return min(share, 1.0)

    def finish(self, runner: Runner | None = None) -> None:
        """Run to the end. What is settled is committed even if a fault or Ctrl-C ends it early."""
        if runner:
            self._gatherer.runner = runner
        while self._ahead and self._books.chunks_wanted != 0:
            errand, future = self._ahead.popleft()
            with self._committing_on_a_stop():
                results = future.result() if future else []
            self._books.settle(errand, results)
            self._books.require_faces()  # commits nothing, so that other weights can still start this corpus
            if self._books.commit_is_due:
                self._commit()
            with self._committing_on_a_stop():
                self._books.require_sound_workers()
                self._plan_ahead()
        self._commit()
        self._conclude()

    @contextmanager
    def _committing_on_a_stop(self) -> Iterator[None]:
        try:
            yield
        except (UserError, KeyboardInterrupt) as stop:
            if isinstance(stop, HostFault):
                self._record_suspects(stop)
            self._commit()
            raise

    def _record_suspects(self, stop: HostFault) -> None:
        """Failures that were gathered ahead are recorded too, or the same videos would stop the next run."""
        for errand, future in self._ahead:
            if future and future.done() and not future.exception() and not any(r.entries for r in future.result()):
                self._books.settle(errand, future.result())
        self._books.excuse(stop.video_ids)

    def _plan_ahead(self) -> None:
        while len(self._ahead) < self._most_ahead and self._may_need_more():
            if (errand := next(self._errands, None)) is None:
                self._largest_first()
                return
            if not errand.clips:
                self._share_skipped += errand.share
            if errand.clips or errand.verdicts:
                future = self._threads.submit(self._gatherer.gather, errand) if errand.clips else None
                self._ahead.append((errand, future))

    def _largest_first(self) -> None:
        """Once the last errands are known, so that no core waits at the end for another's long file."""
        if self._reordered or self._settings.chunks:
            return
        self._reordered = True
        waiting = [at for at, (_, future) in enumerate(self._ahead) if future and future.cancel()]
        for at in sorted(waiting, key=lambda at: -self._ahead[at][0].share):
            errand = self._ahead[at][0]
            self._ahead[at] = errand, self._threads.submit(self._gatherer.gather, errand)

    def _may_need_more(self) -> bool:
        """Requests are scarce, so none is made for a video that the target will surely not need."""
        wanted = self._books.chunks_wanted
        return wanted is None or sum(errand.quota or 1 for errand, future in self._ahead if future) < wanted

    def _advance(self, share: float) -> None:
        with self._lock:
            self._share_done += share

    def _commit(self) -> None:
        downloader = self._downloader
        self._books.commit(downloader.host_digest if downloader and downloader.host_proven else None)

    def _conclude(self) -> None:
        target, outcomes = self._settings.chunks, self.corpus.manifest.funnel.clips
        if self._downloader and not self._downloader.host_proven and (fault := self._downloader.explain_failures()):
            if not self.chunks:
                raise fault
            self._notify(str(fault))
        if target and self.chunks < target:
            self._notify(f"The inputs ran out at {self.chunks:,} of {target:,} chunks.")
        if target and self.chunks_before > target:
            self._notify(f"The corpus already holds more than {target:,} chunks; a build never removes any.")
        if conflicts := self._books.split_conflicts:
            self._notify(
                f"{conflicts:,} clips were left out as split_conflict: the same recording is in a split that they may "
                "not join. `avgaze status CORPUS --clips` names them."
            )
        if self._jury.undecided and self.chunks > self.chunks_before:
            self._notify("The teacher check found no fault, but these chunks are too few or too alike to pass it.")
        manifest = self.corpus.manifest
        if (elsewhere := manifest.funnel.windows_kept - sum(shard.chunks for shard in manifest.version.shards)) > 0:
            self._notify(f"{elsewhere:,} chunks are only in other versions. `avgaze relabel` takes them in.")
        if faults := [outcome for outcome in WORKER_FAULTS if outcome in outcomes]:
            flags = " ".join(f"--retry {outcome}" for outcome in faults)
            self._notify(f"Some clips failed in the workers, which may not be their fault. {flags} tries them again.")
        if not self.chunks:
            causes = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
            raise UserError(f"No clip gave a chunk ({causes}). `avgaze status CORPUS --clips` gives each one's cause.")
