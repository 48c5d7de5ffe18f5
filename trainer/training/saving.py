"""What a run leaves in its folder as it goes: checkpoints, the CSV log and the curves."""

import csv
import io
import shutil
import time
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from avgaze.labelers.geometry import degrees_between, degrees_between_poses
from avgaze.pipeline.corpus.files import atomic_file
from avgaze.trainer.checkpoint import BEST, LAST, read_contents
from avgaze.trainer.training.module import Training
from avgaze.trainer.training.restarting import restart_if_stale

SAVE_EVERY_SECONDS = 60.0
METRICS, CURVES = "metrics.csv", "curves.png"


class SafeCheckpointIO(TorchCheckpointIO):
    """A kill while writing leaves the previous checkpoint whole, and reading runs no code."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_file(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch's wrapping of a full disk
                raise error.__context__ or error from None

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_contents(Path(path))


class Saving(Checkpoint):
    """Writes the checkpoints, and looks for a takedown just after each, when a restart loses no work."""

    def __init__(self, training: Training) -> None:
        self.training, self.folder = training, training.run.folder
        self.saved_at = time.monotonic()

    def on_train_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        restart_if_stale(trainer, self.training.splits)

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        # Rank 0's clock decides, since every rank must take part in a save.
        due = trainer.strategy.broadcast(time.monotonic() - self.saved_at >= SAVE_EVERY_SECONDS)
        if due and trainer.global_step % self.training.steps_per_epoch:
            self._save_last(trainer)

    def on_train_epoch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        history, since = self.training.history, self.training.comparable_from
        if since and trainer.is_global_zero:
            self._keep_earlier_best(since)
        if min(history[since:], key=lambda epoch: epoch["validation_loss"]) is history[-1]:
            trainer.save_checkpoint(self.folder / BEST, weights_only=True)
        if trainer.is_global_zero:
            writer = csv.DictWriter(text := io.StringIO(), history[0])
            writer.writeheader()
            writer.writerows(history)
            with atomic_file(self.folder / METRICS) as file:
                file.write(text.getvalue().encode())
            with atomic_file(self.folder / CURVES) as file:
                _draw_curves(self.training).savefig(file, format="png")
        self._save_last(trainer)

    def _keep_earlier_best(self, epochs: int) -> None:
        """Copy the best of the epochs that were validated on other chunks, since their losses no longer compare."""
        kept = self.folder / f"best-to-epoch-{epochs}.ckpt"
        if (self.folder / BEST).exists() and not kept.exists():
            with (self.folder / BEST).open("rb") as best, atomic_file(kept) as file:
                shutil.copyfileobj(best, file)

    def _save_last(self, trainer: lightning.Trainer) -> None:
        trainer.save_checkpoint(self.folder / LAST, weights_only=False)
        self.saved_at = time.monotonic()
        if len(self.training.history) < self.training.settings.epochs:
            restart_if_stale(trainer, self.training.splits)


def read_metrics(folder: Path) -> list[dict[str, float]]:
    with (folder / METRICS).open(newline="") as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def _draw_curves(training: Training) -> Figure:
    history, validation, model = training.history, training.splits.validation, training.model
    series = {name: [epoch[name] for epoch in history] for name in history[0]}
    figure = Figure(figsize=(11, 3.4))
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.15, wspace=0.25)
    loss, gaze, head = panels = figure.subplots(1, 3)
    loss.plot(series["epoch"], series["train_loss"], ".-", color="C1", label="train")
    loss.plot(series["epoch"], series["validation_loss"], ".-", label="validation")
    for axes, name, control in (
        (gaze, "validation_gaze_deg", degrees_between(model.mean_gaze.cpu().numpy(), validation.gaze)),
        (head, "validation_head_deg", degrees_between_poses(model.mean_head_pose.cpu().numpy(), validation.head_pose)),
    ):
        axes.plot(series["epoch"], series[name], ".-", label="validation")
        axes.axhline(control.mean(), color="grey", linestyle="--", label="answering the training mean")
    for axes, title in zip(
        panels, ("Loss", "Gaze: degrees from the teacher", "Head: degrees from the teacher"), strict=True
    ):
        axes.set(title=title, xlabel="epoch", ylim=(0, axes.get_ylim()[1] * 1.05))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(frameon=False)
    return figure
