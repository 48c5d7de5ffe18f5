"""The label stage of a relabel, which gives stored chunks new labels."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa

from avgaze.labelers.errors import UserError
from avgaze.pipeline.chunk import Labels
from avgaze.pipeline.corpus.columns import LABEL_COLUMNS, jpegs_of, labels_of, with_groups, with_labels
from avgaze.pipeline.corpus.ledger import read_ledger
from avgaze.pipeline.corpus.reading import row_groups
from avgaze.pipeline.corpus.shards import ShardWriter
from avgaze.pipeline.corpus.snapshot import Snapshot, require_intact
from avgaze.pipeline.corpus.splits import video_groups
from avgaze.pipeline.execution.executor import OpenExecutor, WorkerSetup
from avgaze.pipeline.execution.journal import Journal, Note, read_note, read_rows, write_entry
from avgaze.pipeline.execution.monitor import Monitor, when_free
from avgaze.pipeline.execution.ordered import InOrder
from avgaze.pipeline.quality.teacher_check import Sample, TeacherCheck
from avgaze.pipeline.relabel.plan import RelabelPlan, Source
from avgaze.pipeline.settings import RelabelSettings
from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.stages.label import LABELLING_ROLES, RelabelJob, batch_chunks, is_kept, relabel_chunks

_BATCHES_AHEAD_PER_THREAD = 2
_KEPT_COLUMNS = ["video_id", *LABEL_COLUMNS]

_Batch = tuple[Source, pa.Table]


def label_into(
    shards: ShardWriter,
    corpus: Snapshot,
    plan: RelabelPlan,
    settings: RelabelSettings,
    journal: Journal,
    teacher_check: TeacherCheck,
    monitor: Monitor,
    open_executor: OpenExecutor,
) -> None:
    """Label the plan's chunks, and write each to its split or, if it is no longer stable, set it aside."""
    shape = corpus.manifest.recipe.shape
    setup = WorkerSetup(
        plan.draft.labelers, plan.weights, settings.device, settings.stall_seconds, settings.workers, True
    )
    with open_executor(setup) if plan.roles else nullcontext() as executor:
        processes = len(executor.label_devices) or executor.workers if executor else 0
        run_task, threads = when_free(monitor.run_task, processes), processes + 1

        size = batch_chunks(executor.label_devices[0] if executor and executor.label_devices else "cpu")

        def labels_for(source: Source, rows: pa.Table) -> tuple[list[Labels], list[Sample]]:
            if not (source.roles and executor):
                return labels_of(rows), []
            entry = _entry(journal, rows, source.roles)
            if not entry.exists():
                stored = [] if source.roles == LABELLING_ROLES else labels_of(rows)
                job = RelabelJob(
                    jpegs_of(rows), rows["crop_box"].to_pylist(), stored, source.roles, teacher_check.trial
                )
                name = f"label {len(rows)} chunks from {rows['chunk_id'][0]}"
                labels, samples = run_task(name, lambda: executor.run_labelers(relabel_chunks, job))
                write_entry(entry, Note(trial_samples=samples), with_labels(rows, labels, shape).select(_KEPT_COLUMNS))
            return labels_of(read_rows(entry)), read_note(entry).trial_samples

        def label(batch: _Batch) -> tuple[pa.Table, pa.Table, list[Sample]]:
            """The rows that are kept and those that are set aside. The loop's own thread is left only to write them."""
            labels, samples = labels_for(*batch)
            rows = with_labels(batch[1], labels, shape)
            kept = [is_kept(one, plan.draft.max_pose_std, shape) for one in labels]
            return rows if all(kept) else rows.filter(kept), rows.filter([not one for one in kept]), samples

        ahead, interrupt = threads * _BATCHES_AHEAD_PER_THREAD, executor.close if executor else lambda: None
        with InOrder(_batches(corpus, plan.sources, size), label, threads, ahead, monitor.cancelled, interrupt) as loop:
            try:
                for (source, rows), (kept, set_aside, samples) in loop:
                    for video_id, sample in zip(rows["video_id"].to_pylist(), samples, strict=False):
                        teacher_check.add_samples(video_id, [sample])
                    shards.add(kept, source.shard.split)
                    shards.add(set_aside, source.shard.split, set_aside=True)
                    monitor.chunks_done, monitor.share_done = shards.chunks, shards.chunks / plan.chunks
            except ClipError as error:
                raise UserError(
                    f"Labelling failed after {shards.chunks:,} chunks ({error}). "
                    "No version was made; the same command goes on from here."
                ) from None


def _batches(corpus: Snapshot, sources: Sequence[Source], size: int) -> Iterator[_Batch]:
    groups = video_groups(corpus, read_ledger(corpus).values())
    for source in sources:
        require_intact(corpus, source.shard)
        waiting = None
        for rows in row_groups(corpus, source.shard):
            wanted = [name in source.chunk_ids for name in rows["chunk_id"].to_pylist()]
            rows = with_groups(rows if all(wanted) else rows.filter(wanted), groups)
            waiting = pa.concat_tables([waiting, rows]) if waiting else rows
            while len(waiting) >= size:
                yield source, waiting.slice(0, size)
                waiting = waiting.slice(size)
        if waiting:
            yield source, waiting


def _entry(journal: Journal, rows: pa.Table, roles: tuple[str, ...]) -> Path:
    return journal.entry("batch", json.dumps([roles, rows["chunk_id"].to_pylist()]))
