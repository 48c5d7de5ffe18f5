"""`avgaze relabel`."""

from pathlib import Path
from typing import Annotated

import typer

from avgaze.flows.cli import console
from avgaze.flows.cli.logs import log_to_corpus
from avgaze.flows.cli.options import takes_settings
from avgaze.flows.cli.running import run_flow
from avgaze.flows.cli.train import run_training
from avgaze.flows.settings import RelabelConfig, Settings
from avgaze.pipeline.settings import ClusterSettings, GateSettings, LabelerSettings, LabellingSettings, VersionSettings
from avgaze.trainer.settings import require_trainer

Folder = Annotated[Path, typer.Argument(help="A corpus's folder.")]
Train = Annotated[
    bool, typer.Option("--train", help="Train on a newly current version, with the settings in --config.")
]


@takes_settings(VersionSettings, LabelerSettings, LabellingSettings, GateSettings, ClusterSettings)
def relabel(corpus: Folder, settings: Settings, train: Train = False) -> None:
    """Label the stored chunks again, into a new version. Needs no video. The same command resumes a stopped run."""
    if train:
        require_trainer()
    from avgaze.pipeline.relabel.run import is_up_to_date, relabel_corpus

    if is_up_to_date(corpus, settings):  # the usual case under cron, and not worth importing Prefect for
        console.out.print(relabel_corpus(corpus, settings.model_copy(update={"device": "cpu"})).message)
        return
    from avgaze.flows.relabel import relabel as relabel_flow

    with log_to_corpus(corpus, "relabel"):
        result = run_flow(relabel_flow, corpus, RelabelConfig.of(settings), title="Labelling")
    if train and result.state == "promoted":
        run_training(corpus, settings)
