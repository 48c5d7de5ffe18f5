"""`avgaze train`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel, ConfigDict

from flows import console
from flows.options import takes_settings
from flows.settings import Settings
from pipeline.settings import LabelerSettings
from trainer.settings import TrainSettings, require_trainer

Corpus = Annotated[str, typer.Argument(help="A corpus's folder or fsspec URL.")]


class DeviceOption(BaseModel):
    """The labelers' --device, for a command that runs no labeler."""

    model_config = ConfigDict(title="Training")

    device: str = LabelerSettings.model_fields["device"]  # type: ignore[assignment]


@takes_settings(TrainSettings, DeviceOption)
def train(
    corpus: Corpus,
    settings: Settings,
    out: Annotated[Path | None, typer.Option(help="The run's folder. Default: one in CORPUS-runs.")] = None,
) -> None:
    """Train AV-Gaze on a corpus. The same command resumes a run that was stopped."""
    require_trainer()
    from pipeline.corpus.snapshot import open_corpus

    snapshot = open_corpus(corpus)
    from trainer.training import fitting

    folder = fitting.train(snapshot, settings, out, settings.device, console.err.print)
    console.out.print(f"Checkpoints, logs and curves are in {folder}\nNext: avgaze evaluate {shlex.quote(str(folder))}")
