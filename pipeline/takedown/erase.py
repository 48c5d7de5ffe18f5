"""Deleting a video's traces.

One commit takes it out of every version and the ledger. Whatever no manifest lists is deleted just before that
commit, and the files that the commit replaces just after it, or else by the next writer of any kind. So a kill leaves
the corpus as it was or as it should be, and never a forgotten video with a picture that nothing will come back for.
"""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.corpus.layout import DOWNLOADS
from pipeline.corpus.ledger import read_ledger, replace_ledger
from pipeline.corpus.reports import stored_reports
from pipeline.corpus.reserve import release_reserve
from pipeline.corpus.rewriting import count_rows_of, rewrite_shards
from pipeline.corpus.snapshot import Snapshot, open_corpus
from pipeline.corpus.staging import clear_stage
from pipeline.corpus.writer import CorpusWriter, lock_corpus
from pipeline.repair.damaged_folder import files_set_aside, mentions
from pipeline.repair.plan import RepairPlan, plan_repair
from pipeline.repair.recovery import recover
from pipeline.takedown.traces import Traces, find_traces, wiped


@dataclass(frozen=True)
class Takedown:
    corpus: Snapshot  # afterwards
    traces: Traces
    damaged_files: list[Path]  # set aside by a repair, and now deleted since they may have held the videos
    undeleted: list[OSError]  # kept downloads, which must not hold up the rest


def forget_videos(
    location: Path, videos: Sequence[str], approve: Callable[[Traces, RepairPlan], None] = lambda *_: None
) -> Takedown:
    """Remove the videos and bar them from later builds. A damaged corpus is repaired first.

    `approve` is shown what will happen before anything changes. It raises to refuse.
    """
    with lock_corpus(location, "forget") as root:
        repair = plan_repair(root)
        traces = find_traces(repair.corpus, list(repair.records.values()), videos)
        approve(traces, repair)
        # These go first, since on a full disk they make room for the rest.
        _delete_reports(root, traces)
        for path in traces.work:
            path.unlink(missing_ok=True)
        shutil.rmtree(root / DOWNLOADS, ignore_errors=True)  # of a build that was killed
        undeleted = [fault for path in traces.downloads if (fault := _delete(path))]
        recover(repair)
        damaged = [path for path in files_set_aside(root) if _may_hold(path, traces)]
        for path in damaged:
            path.unlink()
        with CorpusWriter(root, open_corpus(root).manifest) as writer:
            clear_stage(writer)
            _commit_without(writer, traces)
        _delete_reports(root, traces)
        return Takedown(writer.snapshot, traces, damaged, undeleted)


def _commit_without(writer: CorpusWriter, traces: Traces) -> None:
    before = writer.snapshot.manifest
    manifest = before.model_copy(deep=True)
    manifest.forgotten += sorted(traces.new_names)
    rewrite_shards(writer, manifest, count_rows_of(writer.snapshot, traces.names), dict.fromkeys(traces.names))
    if manifest == before and not traces.records:
        return
    release_reserve(writer.root)
    if keys := {record.key for record in traces.records}:
        kept = (wiped(record) if key in keys else record for key, record in read_ledger(writer.snapshot).items())
        replace_ledger(writer.root, writer.next_number, manifest, {record.key: record for record in kept}.values())
    writer.commit(manifest, [file.path for file in before.files])


def _may_hold(damaged: Path, traces: Traces) -> bool:
    """Damage may have hidden a video's ID, so a shard also goes if the video lost chunks in its split."""
    return mentions(damaged, traces.names) or any(f".{split}." in damaged.name for split in traces.lost_splits)


def _delete_reports(root: Path, traces: Traces) -> None:
    """Listed anew: `report` and `diff` take no lock, and may have run while the user was being asked."""
    if traces.records or traces.rows:
        for path in stored_reports(root):
            path.unlink(missing_ok=True)


def _delete(path: Path) -> OSError | None:
    try:
        path.unlink(missing_ok=True)
    except OSError as fault:
        return fault
    return None
