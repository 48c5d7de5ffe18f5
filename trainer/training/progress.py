"""A bar on a terminal, and one line an epoch anywhere, so that logs stay readable."""

from typing import Any

import lightning
from rich.console import Console
from rich.progress import Progress

from avgaze.trainer.training.module import Training


class ShowProgress(lightning.Callback):
    def __init__(self, training: Training) -> None:
        self.training = training
        console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self.bar = Progress(console=console, transient=True, disable=not console.is_terminal)
        self.task = self.bar.add_task("Training", total=training.steps_per_epoch * training.settings.epochs)

    def on_train_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        self.bar.reset(self.task, completed=trainer.global_step)
        self.bar.start()

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.advance(self.task)

    def on_validation_end(self, *_: Any) -> None:
        epoch, settings = self.training.history[-1], self.training.settings
        head = "" if settings.supervision == "gaze" else f", head {epoch['validation_head_deg']:.1f}°"
        self.bar.console.print(
            f"Epoch {epoch['epoch']}/{settings.epochs}: loss {epoch['train_loss']:.3f}; "
            f"validation loss {epoch['validation_loss']:.3f}, gaze {epoch['validation_gaze_deg']:.1f}°{head}"
        )

    def on_train_end(self, *_: Any) -> None:
        self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.bar.stop()
