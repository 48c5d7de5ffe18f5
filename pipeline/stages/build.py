"""A whole build, as the list of its stages. It has no Prefect in it."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import JOURNAL
from avgaze.pipeline.corpus.ledger import ClipRecord, read_ledger
from avgaze.pipeline.corpus.outcomes import PASSING_ERRORS, WORKER_ERRORS
from avgaze.pipeline.corpus.places import read_places, remember_places
from avgaze.pipeline.corpus.snapshot import Snapshot, holds_corpus, open_corpus
from avgaze.pipeline.corpus.writer import CorpusWriter, open_writer
from avgaze.pipeline.download.errors import HostError
from avgaze.pipeline.download.kept import start_record
from avgaze.pipeline.execution.executor import Executor, OpenExecutor, WorkerSetup
from avgaze.pipeline.execution.journal import Journal, journal_terms
from avgaze.pipeline.execution.local import local_executor
from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.execution.ordered import InOrder
from avgaze.pipeline.quality.teacher_check import UNDECIDED, TeacherCheck
from avgaze.pipeline.relabel.run import upgrade_corpus
from avgaze.pipeline.settings import BuildJobSettings
from avgaze.pipeline.stages.commit import Committer
from avgaze.pipeline.stages.inputs import Input, read_inputs
from avgaze.pipeline.stages.pins import InputPin, record_pins, resolve_pins
from avgaze.pipeline.stages.plan import Planner, may_have_work
from avgaze.pipeline.stages.process_video import VideoProcessor
from avgaze.pipeline.stages.resolve_config import inherit_weights, resolve_manifest
from avgaze.pipeline.stages.select import Selector
from avgaze.pipeline.stages.speakers import Speakers
from avgaze.pipeline.stages.tasks import ClipResult, Progress, VideoTask

logger = logging.getLogger(__name__)

_TASKS_AHEAD_PER_THREAD = 8


@dataclass(frozen=True)
class BuildResult:
    """What a build did."""

    corpus: Path
    version: str
    chunks: int  # in the corpus's current version
    chunks_added: int
    clips: dict[str, int]  # this run's, by outcome


def build_corpus(
    paths: Sequence[str | Path],
    out: Path,
    settings: BuildJobSettings,
    monitor: Monitor | None = None,
    open_executor: OpenExecutor = local_executor,
) -> BuildResult:
    """Turn the inputs into labelled chunks in the corpus `out`, doing only what earlier builds have left to do.

    What is finished is committed even if an error, a cancel or Ctrl-C ends the build early.
    """
    from threadpoolctl import threadpool_limits  # here, since importing it sets an environment variable

    inputs, settings, monitor = read_inputs(paths), inherit_weights(out, settings), monitor or Monitor()
    with ExitStack() as stack:
        opened = _open_build(inputs, out, settings, monitor, open_executor)
        writer, records, speakers, executor = stack.enter_context(opened)
        stack.enter_context(threadpool_limits(1, "blas"))  # its idle threads spin on the cores that the workers need
        corpus, version = writer.snapshot, writer.snapshot.manifest.version
        terms = journal_terms(version, version.max_pose_std, corpus.manifest.recipe.model_dump())
        journal = Journal(writer.root / JOURNAL, terms)
        journal.discard(key for key, record in records.items() if not may_have_work(record, settings, version))
        teacher_check = TeacherCheck(version, settings.weights, settings.teacher_check)
        progress = Progress(monitor, settings.chunks and settings.chunks - version.chunks)

        videos = VideoProcessor(corpus, inputs, settings, executor, journal, teacher_check, monitor, progress)
        tasks = Planner(corpus, records, settings, speakers.claims, videos.spool).tasks(inputs)
        selector = Selector(corpus, records, teacher_check, settings.chunks)
        committer = Committer(writer, records, journal, teacher_check, selector.footage, videos.proven_host, monitor)
        stack.enter_context(closing(committer))
        stack.enter_context(closing(videos))
        loop = InOrder(
            progress.without_idle(tasks),  # plan
            videos.process,  # download, extract, label
            videos.threads,
            videos.threads * _TASKS_AHEAD_PER_THREAD,
            monitor.cancelled,
            videos.interrupt,
            needs_more=lambda ahead: videos.spool.has_room and selector.may_need_more(ahead),
            cost=None if settings.chunks else lambda task: task.share,
        )
        stack.enter_context(loop)

        while selector.chunks_wanted != 0:
            with _committing_on_a_stop(loop, selector, committer):
                committer.require_working_workers()
                if not (done := next(loop, None)):
                    break
            committer.add(selector.select(*done))  # select
            progress.selected(done[0], selector.chunks - version.chunks)
            committer.require_faces()  # commits nothing, so that other weights can still start this corpus
            if committer.is_due:
                committer.commit()  # commit
        committer.commit()
        result = BuildResult(
            writer.root, version.name, selector.chunks, selector.chunks - version.chunks, committer.clips
        )
        speakers.report_unnamed_copies(writer.snapshot)
        _conclude(result, writer, settings, videos, selector, teacher_check, committer.new_clips)
        return result


@contextmanager
def _open_build(
    inputs: list[Input], out: Path, settings: BuildJobSettings, monitor: Monitor, open_executor: OpenExecutor
) -> Iterator[tuple[CorpusWriter, dict[str, ClipRecord], Speakers, Executor]]:
    """Check all that can be checked, lock and upgrade the corpus, open the executor, and commit settings and pins."""
    on_driver = settings if open_executor is local_executor else settings.model_copy(update={"device": "cpu"})
    stored = open_corpus(out).manifest if holds_corpus(out) else None
    manifest, is_outdated = resolve_manifest(stored, on_driver, inputs)
    splits = None if stored else _resolve_splits(None, [], inputs, settings)  # here, so that a refusal makes no folder
    with open_writer(out, "build", create=True) as writer:
        if writer.manifest != stored:  # another writer has just finished
            manifest, is_outdated = resolve_manifest(writer.manifest, on_driver, inputs)
        records = read_ledger(writer.snapshot) if writer.manifest else {}
        if writer.manifest or splits is None:
            splits = _resolve_splits(writer.snapshot, list(records.values()), inputs, settings)
        speakers, pins = splits
        if is_outdated:
            upgrade_corpus(writer, settings, monitor, open_executor)
            manifest = writer.snapshot.manifest.model_copy(update={"recipe": manifest.recipe})
        choice = manifest.version.labelers
        setup = WorkerSetup(choice, settings.weights, settings.device, settings.stall_seconds, settings.workers)
        with open_executor(setup) as executor:
            pin_files, replaced = record_pins(writer, pins)
            input_splits = manifest.input_splits | {one.place: one.pin for one in pins}
            manifest = manifest.model_copy(update={"pins": pin_files, "input_splits": input_splits})
            if manifest != writer.manifest:
                writer.commit(manifest, replaced)
            speakers.commit_names(writer)
            if kept := settings.keep_downloads:
                start_record(kept, used_before=kept.resolve() in read_places(writer.root).kept_downloads)
            remember_places(writer.root, manifest.current, settings.weights, settings.keep_downloads)
            yield writer, records | speakers.renamed, speakers, executor


def _resolve_splits(
    corpus: Snapshot | None, records: list[ClipRecord], inputs: list[Input], settings: BuildJobSettings
) -> tuple[Speakers, list[InputPin]]:
    speakers = Speakers(inputs, records)
    stated = {recording for recording, claim in speakers.claims.items() if claim.is_stated}
    return speakers, resolve_pins(corpus, records, inputs, settings, stated)


@contextmanager
def _committing_on_a_stop(
    loop: InOrder[VideoTask, list[ClipResult]], selector: Selector, committer: Committer
) -> Iterator[None]:
    try:
        yield
    except (UserError, KeyboardInterrupt) as stop:
        if isinstance(stop, HostError):
            # Failures that ran ahead are recorded too, or the same videos would stop the next run.
            for task, results in loop.finished_ahead():
                if task.clips and not any(result.entries for result in results):
                    committer.add(selector.select(task, results))
            committer.excuse(stop.video_ids)
        committer.commit()
        raise


def _conclude(
    result: BuildResult,
    writer: CorpusWriter,
    settings: BuildJobSettings,
    videos: VideoProcessor,
    selector: Selector,
    teacher_check: TeacherCheck,
    new_clips: Counter[str],
) -> None:
    """Log what the user should know about the run. Raises UserError if it gave nothing."""
    manifest, target = writer.snapshot.manifest, settings.chunks
    if error := videos.host_error():
        if not result.chunks:
            raise error
        logger.warning("%s", error)
    if target and result.chunks < target:
        logger.warning(f"The inputs ran out at {result.chunks:,} of {target:,} chunks.")
    if target and result.chunks - result.chunks_added > target:
        logger.warning(f"The corpus already holds more than {target:,} chunks; a build never removes any.")
    if conflicts := selector.split_conflicts:
        logger.warning(
            f"{conflicts:,} clips were left out as split_conflict: the same recording or speaker is in a split that "
            "they may not join. `avgaze status CORPUS --clips` names them."
        )
    if teacher_check.undecided and result.chunks_added:
        logger.warning(UNDECIDED)
    if (elsewhere := manifest.funnel.windows_kept - sum(shard.chunks for shard in manifest.version.shards)) > 0:
        logger.warning(f"{elsewhere:,} chunks are only in other versions. `avgaze relabel` takes them in.")
    if flags := " ".join(f"--retry {outcome}" for outcome in WORKER_ERRORS if outcome in manifest.funnel.clips):
        logger.warning(f"Some clips failed in the workers, which may not be their fault. {flags} tries them again.")
    all_failed = not result.chunks_added and new_clips and new_clips.keys() <= PASSING_ERRORS
    if not result.chunks or all_failed:
        counts = new_clips if result.chunks else manifest.funnel.clips
        causes = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        raise UserError(
            f"No {'new ' * bool(result.chunks)}clip gave a chunk ({causes}). "
            "`avgaze status CORPUS --clips` gives each one's cause."
        )
