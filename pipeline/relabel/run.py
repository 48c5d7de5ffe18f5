"""A whole relabel, with no Prefect in it: batches are labelled ahead in threads, and written in order."""

import shutil
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.columns import jpegs_of, labels_of, with_labels
from avgaze.pipeline.corpus.damage import require_intact
from avgaze.pipeline.corpus.manifest import Shard, Version
from avgaze.pipeline.corpus.places import remember_places
from avgaze.pipeline.corpus.reading import row_groups
from avgaze.pipeline.corpus.shards import ShardWriter
from avgaze.pipeline.corpus.snapshot import Snapshot, open_corpus
from avgaze.pipeline.corpus.staging import clear_stage, open_stage
from avgaze.pipeline.corpus.writer import CorpusWriter, open_writer
from avgaze.pipeline.execution.executor import OpenPool, Runner, local_pool
from avgaze.pipeline.execution.local import Pool
from avgaze.pipeline.quality.drift import Drift, measure_drift
from avgaze.pipeline.quality.drift_gate import objections
from avgaze.pipeline.quality.teacher_check import TeacherCheck
from avgaze.pipeline.relabel.history import made_current
from avgaze.pipeline.relabel.jobs import Answer, Answers, Job, read_answer, relabel_chunks, write_answer
from avgaze.pipeline.relabel.plan import (
    Source,
    changes,
    draft_version,
    find_abandoned,
    find_sources,
    find_twin,
    looser_limit_note,
    stale_roles,
)
from avgaze.pipeline.relabel.settings import RelabelSettings
from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.stages.label import BATCH_CHUNKS, is_kept

_BATCHES_AHEAD_PER_THREAD = 2


@dataclass(frozen=True)
class Outcome:
    state: Literal["unchanged", "promoted", "held_back", "rolled_back"]
    version: Version  # the one with the labels that were asked for
    made: bool = False  # by this run
    drift: Drift | None = None
    reason: str | None = None  # why it was held back


@contextmanager
def start_relabel(
    location: Path,
    settings: RelabelSettings,
    force: bool = False,
    promote: bool = False,
    notify: Callable[[str], None] = lambda text: None,
    open_pool: OpenPool = local_pool,
) -> Iterator["Relabel"]:
    """Lock the corpus and work out what there is to do. No labeler is loaded before `finish`."""
    open_corpus(location)
    with open_writer(location, "relabel") as writer:
        if not writer.snapshot.manifest.ledger:
            raise UserError(f"{location} holds nothing to label yet. `avgaze build` can still change its labelers.")
        clear_stage(writer)  # a killed run may have left most of a version
        yield Relabel(writer, settings, force, promote, notify, open_pool)


class Relabel:
    def __init__(
        self,
        writer: CorpusWriter,
        settings: RelabelSettings,
        force: bool,
        promote: bool,
        notify: Callable[[str], None],
        open_pool: OpenPool,
    ) -> None:
        manifest = writer.snapshot.manifest
        self._writer, self._promote, self._notify, self._open_pool = writer, promote, notify, open_pool
        self._draft, weights = draft_version(writer.root, manifest, settings)
        self._settings = settings.model_copy(update={"weights": weights})
        self._sources = find_sources(writer.snapshot, self._draft, force)
        self._twin = None if force else find_twin(manifest, self._draft)
        self._stored = sum(len(source.chunk_ids) for source in self._sources)
        self.chunks_done = 0

    @property
    def corpus(self) -> Snapshot:
        return self._writer.snapshot

    @property
    def share_done(self) -> float:
        return self.chunks_done / max(1, self._stored)

    @property
    def is_idle(self) -> bool:
        """Whether the current version is already what was asked for."""
        return self._twin is self.corpus.manifest.version and self._holds_all(self._twin)

    def finish(self, runner: Runner = lambda name, work: work()) -> Outcome:
        manifest, twin = self.corpus.manifest, self._twin
        if self.is_idle:
            return Outcome("unchanged", manifest.version)
        if not self._promote and (abandoned := find_abandoned(manifest, self._draft)):
            return Outcome("rolled_back", abandoned)
        if note := looser_limit_note(manifest, self._draft.max_pose_std):
            self._notify(note)
        if twin and twin.name != manifest.current and (outcome := self._reuse(twin)):
            return outcome
        return self._make(runner)

    def _holds_all(self, version: Version) -> bool:
        return sum(shard.chunks for shard in version.shards) == self._stored

    def _reuse(self, twin: Version) -> Outcome | None:
        """These labels were made before. None: they are wanted, and have to be made again or for more chunks."""
        manifest = self.corpus.manifest
        if twin.rolled_back and not self._promote:
            return Outcome("rolled_back", twin)
        if twin.name not in manifest.versions:
            return None if self._promote else Outcome("held_back", twin, reason=twin.held_back)
        drift, reason = self._judge(twin)  # the limits, or the current version, may have changed since
        if reason:
            return Outcome("held_back", twin, drift=drift, reason=reason)
        if not self._holds_all(twin):
            return None
        for shard in twin.shards:
            require_intact(self.corpus, shard)
        remember_places(self._writer.root, twin.name, self._settings.weights)
        self._writer.commit(made_current(manifest, twin.name))
        return Outcome("promoted", self.corpus.manifest.version, drift=drift)

    def _judge(self, version: Version) -> tuple[Drift, str | None]:
        drift = measure_drift(self.corpus, self.corpus.manifest.version, version)
        reason = " ".join(objections(drift, self._settings)) or None
        if reason and self._promote:
            self._notify(f"--promote overrides the drift gate: {reason}")
        return drift, None if self._promote else reason

    def _make(self, runner: Runner) -> Outcome:
        root, manifest, version = self._writer.root, self.corpus.manifest, self._draft
        changed = "; ".join(changes(manifest.version, version)) or "nothing"
        roles = max((source.roles for source in self._sources), key=len, default=())
        work = f"Running {', '.join(roles).replace('_', ' ')}" if roles else "No labeler needs to run"
        self._notify(f"Changed since {manifest.current}: {changed}. {work}; {self._stored:,} chunks are stored.")
        self._require_room()
        version.teachers_checked = any(
            other.teachers_checked and not stale_roles(other, version) for other in manifest.versions.values()
        )
        answers = Answers(root, version, self._notify)
        with open_stage(self._writer) as stage:
            shards = stage.shard_writer(version)
            self._label_into(shards, answers, bool(roles), runner)
            version.shards = shards.finish()
            drift, version.held_back = self._judge(version)
            version.shards = stage.move_in(version, version.shards)
            remember_places(root, version.name, self._settings.weights)
            manifest = manifest.model_copy(update={"versions": manifest.versions | {version.name: version}})
            self._writer.commit(manifest if version.held_back else made_current(manifest, version.name))
        answers.discard()
        return Outcome("held_back" if version.held_back else "promoted", version, True, drift, version.held_back)

    def _require_room(self) -> None:
        needed = sum(one.shard.size_bytes * len(one.chunk_ids) / one.shard.chunks for one in self._sources)
        if (free := shutil.disk_usage(self._writer.root).free) < needed:
            raise UserError(
                f"A new version takes {needed / 1e9:.2f} GB, and {free / 1e9:.2f} GB are free. "
                "`avgaze versions --prune` deletes old ones."
            )

    def _label_into(self, shards: ShardWriter, answers: Answers, needs_labelers: bool, runner: Runner) -> None:
        settings, version = self._settings, self._draft
        teacher_check = TeacherCheck(version, settings.weights, settings.teacher_check and needs_labelers)
        with ExitStack() as stack:
            pool = stack.enter_context(self._open_pool(version.labelers, settings)) if needs_labelers else None
            count = pool.count + 1 if pool else 1
            threads = ThreadPoolExecutor(count)
            # Undone in reverse: stop what the threads wait for, then the threads.
            stack.callback(threads.shutdown, cancel_futures=True)
            if pool:
                stack.callback(pool.close)
            ahead: deque[tuple[Shard, pa.Table, Future[Answer]]] = deque()

            def write_down_to(most_ahead: int) -> None:
                while len(ahead) > most_ahead:
                    shard, rows, future = ahead.popleft()
                    self._write(shards, shard, rows, future.result(), teacher_check)

            for source, rows in self._batches():
                future = threads.submit(_answer, rows, source.roles, answers, teacher_check, pool, runner)
                ahead.append((source.shard, rows, future))
                write_down_to(count * _BATCHES_AHEAD_PER_THREAD)
            write_down_to(0)
        teacher_check.validate()
        version.teachers_checked = teacher_check.passed
        if teacher_check.undecided:
            self._notify("The teacher check found no fault, but these chunks are too few or too alike to pass it.")

    def _batches(self) -> Iterator[tuple[Source, pa.Table]]:
        for source in self._sources:
            require_intact(self.corpus, source.shard)
            for rows in row_groups(self.corpus, source.shard):
                rows = rows.filter([name in source.chunk_ids for name in rows["chunk_id"].to_pylist()])
                yield from ((source, rows.slice(at, BATCH_CHUNKS)) for at in range(0, len(rows), BATCH_CHUNKS))

    def _write(
        self, shards: ShardWriter, origin: Shard, rows: pa.Table, answer: Answer, teacher_check: TeacherCheck
    ) -> None:
        for video_id, sample in zip(rows["video_id"].to_pylist(), answer.trial_samples, strict=False):
            teacher_check.add_samples(video_id, [sample])
        rows = with_labels(rows, answer.labels)
        kept = [is_kept(labels, self._draft.max_pose_std) for labels in answer.labels]
        shards.add(rows.filter(kept), origin.split)
        shards.add(rows.filter([not one for one in kept]), origin.split, set_aside=True)
        self.chunks_done += len(rows)


def _answer(
    rows: pa.Table,
    roles: tuple[str, ...],
    answers: Answers,
    teacher_check: TeacherCheck,
    pool: Pool | None,
    runner: Runner,
) -> Answer:
    """Thread-safe."""
    if not (roles and pool):
        return Answer(labels_of(rows))
    path, name = answers.path(rows, roles), rows["chunk_id"][0].as_py()
    if not path.exists():
        job = Job(jpegs_of(rows), rows["crop_box"].to_pylist(), labels_of(rows), roles, teacher_check.trial)
        try:
            runner(name, lambda: write_answer(path, rows, pool.run(relabel_chunks, job)))
        except ClipError as error:
            raise UserError(
                f"Labelling failed in the batch that starts at {name} ({error.outcome}: {error.detail}). "
                "No version was made; the same command goes on from here."
            ) from None
    return read_answer(path)
