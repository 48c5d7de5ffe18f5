"""Running a repair: carrying out its plan, on request or for a command that meets a lost manifest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from avgaze.pipeline.corpus.files import write_if_changed
from avgaze.pipeline.corpus.ledger import replace_ledger
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.rewriting import count_rows_of, rewrite_shards
from avgaze.pipeline.corpus.snapshot import DamagedCorpus, Snapshot, evident_damage, open_corpus
from avgaze.pipeline.corpus.writer import CorpusWriter, lock_corpus, release_reserve
from avgaze.pipeline.repair.damaged_folder import move_aside
from avgaze.pipeline.repair.misplaced import find_misplaced, move_rows
from avgaze.pipeline.repair.plan import RepairPlan, plan_repair


def repair_corpus(
    location: Path, approve: Callable[[list[str]], None] = lambda steps: None
) -> tuple[Snapshot, list[str]]:
    """Repair damage and leaks between splits. Returns the corpus and the steps taken.

    `approve` is shown the steps, if there are any, before anything changes. It raises to refuse them.
    """
    with lock_corpus(location, "repair") as root:
        plan = plan_repair(root)
        misplaced = find_misplaced(plan.corpus, list(plan.records.values()))
        if steps := plan.steps + misplaced.steps:
            approve(steps)
        recover(plan)
        with CorpusWriter(root, open_corpus(root).manifest) as writer:
            move_rows(writer, misplaced)
            return writer.snapshot, steps


def recover(plan: RepairPlan) -> None:
    """Commit what the plan recovered, then set the damaged files aside. If killed, it can be planned and run again."""
    root, base = plan.root, plan.base
    if not plan.steps:
        return
    release_reserve(root)
    for path in plan.damaged_work:
        path.unlink()
    for name, data in plan.restored.items():
        move_aside(root, name)
        write_if_changed(root / name, data)
    with CorpusWriter(root, base, plan.next_number) as writer:
        manifest = plan.manifest.model_copy(deep=True)
        forgotten = dict.fromkeys(manifest.forgotten)
        rewrite_shards(writer, manifest, count_rows_of(plan.corpus, forgotten), forgotten)
        if base.ledger or plan.records:
            replace_ledger(root, writer.next_number, manifest, plan.records.values())
        superseded = {file.path for file in [*base.files, *plan.manifest.shards]} - set(plan.set_aside)
        writer.commit(manifest, [*superseded, *plan.deleted])
        for name in plan.set_aside:
            move_aside(root, name)


@contextmanager
def open_writer_despite_damage(location: Path, command: str) -> Iterator[CorpusWriter]:
    """Open a writer for a command that needs only the manifest. If that is lost, repair the corpus first."""
    with lock_corpus(location, command) as root:
        try:
            corpus = open_corpus(root)
        except DamagedCorpus:
            recover(plan_repair(root))
            corpus = open_corpus(root)
        with CorpusWriter(root, corpus.manifest) as writer:
            yield writer
        # A pruned version may have taken damaged shards with it, and then nothing would show what the ledger has lost.
        manifest = writer.snapshot.manifest
        if manifest.versions.keys() != corpus.manifest.versions.keys() and not evident_damage(writer.snapshot):
            stored = read_columns(writer.snapshot, manifest.shards, ["chunk_id"])[0].unique()
            if len(stored) < manifest.funnel.windows_kept:
                recover(plan_repair(root))
