"""Running a whole repair."""

from collections.abc import Callable
from pathlib import Path

from avgaze.pipeline.corpus.snapshot import Snapshot, open_corpus
from avgaze.pipeline.corpus.writer import CorpusWriter, lock_corpus
from avgaze.pipeline.repair.misplaced import find_misplaced, move_rows
from avgaze.pipeline.repair.plan import plan_repair
from avgaze.pipeline.repair.recovery import recover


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
