"""Carrying out a repair plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.corpus.damage import evident_damage
from pipeline.corpus.files import write_if_changed
from pipeline.corpus.ledger import replace_ledger
from pipeline.corpus.reading import read_columns
from pipeline.corpus.reserve import release_reserve
from pipeline.corpus.rewriting import count_rows_of, rewrite_shards
from pipeline.corpus.snapshot import DamagedCorpus, open_corpus
from pipeline.corpus.writer import CorpusWriter, lock_corpus
from pipeline.repair.damaged_folder import move_aside
from pipeline.repair.plan import RepairPlan, plan_repair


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
    """A writer for commands that need only the manifest. If that is lost, the corpus is repaired first."""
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
