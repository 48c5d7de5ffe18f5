"""Training as a Prefect flow, for a build to hand off to."""

from pathlib import Path

from prefect import flow
from prefect.artifacts import create_table_artifact

from avgaze.flows.cli.console import err
from avgaze.flows.settings import Settings
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.trainer.settings import TrainSettings, require_trainer


def train_as_subflow(corpus: Path, settings: Settings, out: Path | None = None) -> Path:
    """Train on the corpus's newest manifest, or resume. Returns the run's folder."""
    require_trainer()
    # Prefect stores a flow's parameters, so it gets the training settings alone.
    return train_flow(corpus, settings.training(), settings.device, out)


@flow(name="train", persist_result=False)
def train_flow(corpus: Path, settings: TrainSettings, device: str, out: Path | None) -> Path:
    from avgaze.trainer.training.fitting import train
    from avgaze.trainer.training.saving import read_metrics

    folder = train(open_corpus(corpus), settings, out, device, err.print)
    create_table_artifact(read_metrics(folder), key="training", description="Loss and validation angles by epoch")
    return folder
