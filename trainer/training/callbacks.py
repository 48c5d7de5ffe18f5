"""The Lightning callbacks of a run: checkpoints, the metrics files and progress."""

import contextlib
import csv
import io
import logging
import math
import shutil
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.plugins.io import TorchCheckpointIO
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from tqdm import tqdm

from avgaze.labelers.faces import Floats
from avgaze.pipeline.corpus.files import atomic_file
from avgaze.trainer.checkpoint import BEST, LAST, read_contents
from avgaze.trainer.evaluation.controls import gaze_controls, head_controls
from avgaze.trainer.training.module import Training
from avgaze.trainer.training.run import METRICS, SUMMARY

logger = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 60.0
LOG_EVERY_SECONDS = 30.0
CURVES = "curves.png"
_DRAW_EVERY_SECONDS = 10.0


class SafeCheckpointIO(TorchCheckpointIO):
    """Writes checkpoints atomically, so that a kill leaves the previous one whole, and reads them as data only."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_file(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch's wrapping of a full disk
                raise error.__context__ or error from None

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_contents(Path(path))


def checkpoint_callbacks(training: Training) -> list[ModelCheckpoint]:
    """Return the callbacks that save `best.ckpt`, and `last.ckpt` after each epoch and each minute."""
    return [
        _BestCheckpoint(training, BEST, monitor="validation_loss", save_weights_only=True),
        _RunCheckpoint(training, LAST),
        _RunCheckpoint(training, LAST, train_time_interval=timedelta(seconds=SAVE_EVERY_SECONDS)),
    ]


class _RunCheckpoint(ModelCheckpoint):
    """Saves under one fixed name in the run's folder."""

    def __init__(self, training: Training, name: str, **when: Any) -> None:
        self.training, self.path = training, training.run.folder.resolve() / name
        super().__init__(
            self.path.parent, self.path.stem, save_on_train_epoch_end=True, enable_version_counter=False, **when
        )

    def state_dict(self) -> dict[str, Any]:
        return {}  # Lightning's state holds absolute paths, which are wrong once a run is moved

    def on_train_batch_end(self, trainer: lightning.Trainer, *args: Any) -> None:
        if trainer.global_step % self.training.steps_per_epoch:  # an epoch's last step is saved with its validation
            super().on_train_batch_end(trainer, *args)


class _BestCheckpoint(_RunCheckpoint):
    """Saves the epoch with the least loss among those that were validated on the present chunks."""

    def on_train_start(self, *args: Any) -> None:
        super().on_train_start(*args)
        if earlier := [epoch["validation_loss"] for epoch in self.training.history[self.training.comparable_from :]]:
            self.kth_best_model_path = str(self.path)
            self.best_k_models = {str(self.path): torch.tensor(min(earlier))}

    def on_train_epoch_end(self, trainer: lightning.Trainer, *args: Any) -> None:
        epochs = self.training.comparable_from
        kept = self.path.with_name(f"best-to-epoch-{epochs}.ckpt")
        if epochs and trainer.is_global_zero and self.path.exists() and not kept.exists():
            with self.path.open("rb") as best, atomic_file(kept) as file:
                shutil.copyfileobj(best, file)
        super().on_train_epoch_end(trainer, *args)


class MetricsFiles(lightning.Callback):
    """Rewrites `metrics.csv`, the summary and the curves. Lightning's CSVLogger empties its file on resuming."""

    def __init__(self, training: Training) -> None:
        self.training, self._drawn_at = training, time.monotonic()
        validation = training.splits.validation
        controls = {"gaze": gaze_controls(validation.gaze), "head": head_controls(validation.head_pose)}
        self._controls_deg = {name: np.array(pair).mean(1) for name, pair in controls.items()}

    def on_train_epoch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if not trainer.is_global_zero:
            return
        history, folder = self.training.history, self.training.run.folder
        writer = csv.DictWriter(text := io.StringIO(), history[0])
        writer.writeheader()
        writer.writerows(history)
        with atomic_file(folder / METRICS) as file:
            file.write(text.getvalue().encode())
        with atomic_file(folder / SUMMARY) as file:
            file.write(_summary(self.training, self._controls_deg).encode())
        # Drawing takes longer than a small corpus's epoch.
        if len(history) == trainer.max_epochs or time.monotonic() - self._drawn_at >= _DRAW_EVERY_SECONDS:
            self._drawn_at = time.monotonic()
            with atomic_file(folder / CURVES) as file:
                _draw_curves(history, self._controls_deg).savefig(file, format="png")


class ProgressLog(TQDMProgressBar):
    """Logs each epoch's figures. Within an epoch it shows a bar on a terminal, or else logs a line now and then."""

    def __init__(self, training: Training) -> None:
        super().__init__()
        self.training, self._logged_at = training, -math.inf  # so that the first step is logged
        self._began_at, self._first_step = 0.0, 0

    def init_train_tqdm(self) -> Any:
        # With several ranks another process prints the log, and would write over the bar.
        shown = sys.stderr.isatty() and self.trainer.world_size == 1
        return tqdm(file=sys.stderr, leave=False, dynamic_ncols=True, unit="step", disable=not shown)

    def init_validation_tqdm(self) -> Any:
        return tqdm(disable=True)

    def get_metrics(self, *_: Any) -> dict[str, Any]:
        return {}

    def on_train_start(self, *args: Any) -> None:
        super().on_train_start(*args)
        self._began_at, self._first_step = time.monotonic(), self.trainer.global_step

    def on_train_epoch_start(self, trainer: lightning.Trainer, *args: Any) -> None:
        super().on_train_epoch_start(trainer, *args)
        self.train_progress_bar.set_description(f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}")

    def on_train_batch_end(
        self, trainer: lightning.Trainer, module: lightning.LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        super().on_train_batch_end(trainer, module, outputs, batch, index)
        if self._is_due():
            epoch, step = divmod(trainer.global_step - 1, steps := self.training.steps_per_epoch)
            line = f"Step {step + 1:,}/{steps:,} of epoch {epoch + 1}: loss {float(outputs['loss']):.3f}"
            if (taken := trainer.global_step - self._first_step) > 1:  # the first waits for the loaders
                left = steps * self.training.settings.epochs - trainer.global_step
                line += f"; {tqdm.format_interval(left * (time.monotonic() - self._began_at) / taken)} left in all"
            self._log(line)

    def on_validation_batch_end(
        self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: Any, index: int, *_: Any
    ) -> None:
        if self._is_due():
            self._log(f"Step {index + 1:,}/{self.total_val_batches:,} of validation")

    def on_validation_end(self, trainer: lightning.Trainer, *args: Any) -> None:
        super().on_validation_end(trainer, *args)
        epoch, settings = self.training.history[-1], self.training.settings
        head = "" if settings.supervision == "gaze" else f", head {epoch['validation_head_deg']:.1f}°"
        self._log(
            f"Epoch {epoch['epoch']}/{settings.epochs}: loss {epoch['train_loss']:.3f}; "
            f"validation loss {epoch['validation_loss']:.3f}, gaze {epoch['validation_gaze_deg']:.1f}°{head}"
        )

    def on_exception(self, *_: Any) -> None:
        with contextlib.suppress(TypeError):  # Lightning's answer while there is no bar yet
            self.train_progress_bar.close()

    def _is_due(self) -> bool:
        return self.train_progress_bar.disable and time.monotonic() - self._logged_at >= LOG_EVERY_SECONDS

    def _log(self, line: str) -> None:
        self._logged_at = time.monotonic()
        if self.trainer.is_global_zero:
            with tqdm.external_write_mode(sys.stderr):
                logger.info(line)


def _summary(training: Training, controls_deg: dict[str, Floats]) -> str:
    """Say whether the epoch that `best.ckpt` holds beats the controls on the validation chunks."""
    best = min(training.history[training.comparable_from :], key=lambda epoch: epoch["validation_loss"])
    chunks = len(training.splits.validation)
    lines = [f"The best epoch is {best['epoch']}. Degrees from the teacher, on the {chunks:,} chunks that chose it:"]
    for name in ["gaze"] if training.settings.supervision == "gaze" else controls_deg:
        model, (constant, lens) = best[f"validation_{name}_deg"], controls_deg[name]
        finding = "is ahead of" if round(model, 1) < round(constant, 1) else "does not beat"
        lines.append(
            f"{name.capitalize()}: the model {finding} the controls "
            f"({model:.1f}° against {constant:.1f}° for the best constant, {lens:.1f}° for looking into the lens)."
        )
    return "\n".join(lines) + "\n"


def _draw_curves(history: list[dict[str, float]], controls_deg: dict[str, Floats]) -> Figure:
    series = {name: [epoch[name] for epoch in history] for name in history[0]}
    figure = Figure(figsize=(11, 3.4))
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.15, wspace=0.25)
    loss, gaze, head = panels = figure.subplots(1, 3)
    loss.plot(series["epoch"], series["train_loss"], ".-", color="C1", label="train")
    loss.plot(series["epoch"], series["validation_loss"], ".-", label="validation")
    for axes, (name, (constant, lens)) in zip((gaze, head), controls_deg.items(), strict=True):
        axes.plot(series["epoch"], series[f"validation_{name}_deg"], ".-", label="validation")
        axes.axhline(constant, color="grey", linestyle="--", label="best constant")
        axes.axhline(lens, color="grey", linestyle=":", label="into the lens")
    for axes, title in zip(
        panels, ("Loss", "Gaze: degrees from the teacher", "Head: degrees from the teacher"), strict=True
    ):
        axes.set(title=title, xlabel="epoch", ylim=(0, axes.get_ylim()[1] * 1.05))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(frameon=False)
    return figure
