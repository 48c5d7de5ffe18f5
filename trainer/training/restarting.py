"""Resumes from the last checkpoint when the corpus changes under a run, or cannot be read for a while.

The fit ends and starts anew, so that no rank and no loading process keeps a row in memory.
"""

import gc
import logging
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.callbacks import Checkpoint

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.reader import ReadError, refreshed
from avgaze.trainer.checkpoint import LAST
from avgaze.trainer.training.run import Run
from avgaze.trainer.training.splits import USED_SPLITS, Splits, load_first_chunks, read_splits

logger = logging.getLogger(__name__)

RETRY_SECONDS = 10.0
PATIENCE_SECONDS = 600.0
_FAILED_FITS = 3  # from one checkpoint and one manifest


class Restart(Exception):
    """Ends a fit whose rows may no longer be used."""


class TakedownCheck(Checkpoint):
    """Raises Restart on every rank if the run's rows are no longer the corpus's.

    It looks when a fit starts and just after each save of `last.ckpt`, when a restart loses no work. Lightning runs
    `Checkpoint` callbacks last and in order, so list this one after those that save.
    """

    def __init__(self, splits: Splits) -> None:
        self._splits, self._just_saved = splits, False

    def on_save_checkpoint(self, *_: Any) -> None:
        self._just_saved = True

    def on_train_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        self._check(trainer)

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if self._just_saved:
            self._check(trainer)

    def on_train_epoch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if trainer.current_epoch + 1 != trainer.max_epochs:
            self._check(trainer)

    def _check(self, trainer: lightning.Trainer) -> None:
        self._just_saved = False
        try:
            is_stale = trainer.is_global_zero and self._splits.is_stale()
        except ReadError:  # waited out between fits, where no rank's collective can time out
            is_stale = True
        if trainer.strategy.broadcast(is_stale):
            raise Restart


def starting_splits(run: Run) -> Splits:
    """Read the rows of a new or resumed run, as the newest manifest has them."""
    corpus, first = refreshed(run.corpus, USED_SPLITS), load_first_chunks(run.folder)
    if first is None and (run.folder / LAST).exists() and corpus.manifest.number != run.corpus.manifest.number:
        raise UserError(
            f"{run.folder} cannot be resumed: a takedown or a repair has replaced its shards, and it has no list of "
            "its chunks. Its checkpoints are kept. Start a new run in another folder."
        )
    return read_splits(corpus, run.record.settings, first)


def fit_with_restarts(run: Run, splits: Splits, fit: Callable[[Splits], None]) -> None:
    """Call `fit`, which resumes from the last checkpoint, until it finishes."""
    failures: list[tuple[int, int | None]] = []
    told = None
    while True:
        if (losses := splits.describe_losses()) != told:
            told = losses
            logger.warning(
                f"Going on without {losses}, which a takedown or a repair took out. "
                f"If this run stops, resume it with --out {shlex.quote(str(run.folder))}"
            )
        try:
            return fit(splits)
        except Restart:
            pass
        except ReadError as error:
            failures.append(attempt := (splits.corpus.manifest.number, _saved_at(run.folder)))
            if failures.count(attempt) == _FAILED_FITS:
                raise _stopped(run, error) from None
            if failures.count(attempt) > 1:
                logger.warning(f"{error} Trying again.")
                time.sleep(RETRY_SECONDS)
        gc.collect()  # ends the loading processes, and frees the GPU's memory
        splits = _read_again(run, splits)


def _read_again(run: Run, splits: Splits) -> Splits:
    """Read the rows anew, waiting while the corpus cannot be read, since a takedown could go unseen."""
    deadline, told = time.monotonic() + PATIENCE_SECONDS, False
    while True:
        try:
            return read_splits(refreshed(splits.corpus, USED_SPLITS), run.record.settings, splits.first)
        except ReadError as error:
            if time.monotonic() >= deadline:
                raise _stopped(run, error) from None
            if not told:
                told = True
                logger.warning(f"{error}\nTraining waits up to {PATIENCE_SECONDS / 60:g} minutes for the corpus.")
        time.sleep(RETRY_SECONDS)


def _saved_at(folder: Path) -> int | None:
    return (folder / LAST).stat().st_mtime_ns if (folder / LAST).exists() else None


def _stopped(run: Run, error: ReadError) -> UserError:
    return UserError(
        f"{error}\nTraining has stopped, and its checkpoints are kept. "
        f"Once the corpus can be read, resume it with --out {shlex.quote(str(run.folder))}"
    )
