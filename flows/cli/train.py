"""`avgaze train`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel, ConfigDict

from avgaze.flows.cli import console
from avgaze.flows.cli.options import takes_settings
from avgaze.flows.cli.running import run_flow
from avgaze.flows.settings import Settings, TrainConfig
from avgaze.pipeline.settings import LabelerSettings
from avgaze.trainer.settings import TrainSettings, require_trainer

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
    run_training(corpus, settings, out)


def run_training(corpus: str | Path, settings: Settings, out: Path | None = None) -> None:
    """Run the train flow, and say where its results are."""
    require_trainer()
    from avgaze.flows.train import train as train_flow

    folder = run_flow(train_flow, corpus, TrainConfig.of(settings), out)
    console.out.print(f"Checkpoints, logs and curves are in {folder}\nNext: avgaze evaluate {shlex.quote(str(folder))}")
