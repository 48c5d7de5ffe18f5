"""Deleting videos and single chunks from a corpus.

One commit takes them out of every version and the ledger. Whatever no manifest lists is deleted just before that
commit, and the files that the commit replaces just after it, or else by the next writer of any kind. So a kill leaves
the corpus as it was or as it should be, and never a forgotten video with a frame that nothing will come back for.
"""

import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from avgaze.pipeline.corpus.layout import DOWNLOADS, LOGS
from avgaze.pipeline.corpus.ledger import read_ledger, replace_ledger
from avgaze.pipeline.corpus.reports import stored_reports
from avgaze.pipeline.corpus.rewriting import count_rows_of, rewrite_shards
from avgaze.pipeline.corpus.shards import clear_stage
from avgaze.pipeline.corpus.snapshot import Snapshot, open_corpus
from avgaze.pipeline.corpus.writer import CorpusWriter, lock_corpus, release_reserve
from avgaze.pipeline.repair.damaged_folder import files_set_aside, mentions
from avgaze.pipeline.repair.plan import RepairPlan, plan_repair
from avgaze.pipeline.repair.run import recover
from avgaze.pipeline.takedown.deletion_plan import DeletionPlan, plan_deletion, wiped


@dataclass(frozen=True)
class Takedown:
    """What a takedown did."""

    corpus: Snapshot  # afterwards
    deletion: DeletionPlan
    damaged_files: list[Path]  # set aside by a repair, and now deleted since they may have held the videos
    undeleted: list[OSError]  # kept downloads, which must not hold up the rest


def forget_videos(
    location: Path,
    videos: Sequence[str],
    approve: Callable[[DeletionPlan, RepairPlan], None] = lambda *_: None,
    chunks: Collection[str] = (),
) -> Takedown:
    """Remove the videos, and the `chunks` with these IDs, and bar them from later builds.

    A damaged corpus is repaired first. `approve` is shown what will happen before anything changes, and raises to
    refuse.
    """
    with lock_corpus(location, "forget") as root:
        repair = plan_repair(root)
        deletion = plan_deletion(repair.corpus, list(repair.records.values()), videos, chunks)
        approve(deletion, repair)
        # These go first, since on a full disk they make room for the rest.
        _delete_reports(root, deletion)
        for path in [*deletion.examples, *deletion.work]:
            path.unlink(missing_ok=True)
        shutil.rmtree(root / DOWNLOADS, ignore_errors=True)  # of a build that was killed
        if videos:
            shutil.rmtree(root / LOGS, ignore_errors=True)  # they name files
        undeleted = [error for path in deletion.downloads if (error := _delete(path))]
        recover(repair)
        damaged = [path for path in files_set_aside(root) if _may_hold(path, deletion)]
        for path in damaged:
            path.unlink()
        with CorpusWriter(root, open_corpus(root).manifest) as writer:
            clear_stage(writer)
            _commit_without(writer, deletion)
        _delete_reports(root, deletion)
        return Takedown(writer.snapshot, deletion, damaged, undeleted)


def _commit_without(writer: CorpusWriter, deletion: DeletionPlan) -> None:
    before = writer.snapshot.manifest
    manifest = before.model_copy(deep=True)
    manifest.forgotten += sorted(deletion.new_names)
    going = dict.fromkeys(deletion.names | deletion.chunk_ids)
    rewrite_shards(writer, manifest, count_rows_of(writer.snapshot, going), going)
    if manifest == before and not deletion.records:
        return
    release_reserve(writer.root)
    if changed := deletion.recounted | {record.key: wiped(record) for record in deletion.records}:
        kept = (record for record in (read_ledger(writer.snapshot) | changed).values() if record.clips)
        replace_ledger(writer.root, writer.next_number, manifest, {record.key: record for record in kept}.values())
    writer.commit(manifest, [file.path for file in before.files])


def _may_hold(damaged: Path, deletion: DeletionPlan) -> bool:
    """Tell whether a damaged file may hold the videos or the chunks.

    Damage may have hidden a video's ID, so a shard also counts if the video lost chunks in its split.
    """
    names = deletion.names | deletion.videos_of_chunks
    return mentions(damaged, names) or any(f".{split}." in damaged.name for split in deletion.lost_splits)


def _delete_reports(root: Path, deletion: DeletionPlan) -> None:
    """Delete the reports, listing them anew: `report` and `diff` take no lock, and may have run meanwhile."""
    if deletion.records or deletion.rows:
        for path in stored_reports(root):
            path.unlink(missing_ok=True)


def _delete(path: Path) -> OSError | None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        return error
    return None
