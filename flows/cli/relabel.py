"""`avgaze relabel`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from avgaze.flows.cli import console
from avgaze.flows.cli.options import takes_settings
from avgaze.flows.settings import Settings
from avgaze.pipeline.execution.ray.settings import ClusterSettings
from avgaze.pipeline.relabel.settings import GateSettings
from avgaze.pipeline.settings import LabelerSettings, LabellingSettings
from avgaze.trainer.settings import require_trainer

if TYPE_CHECKING:
    from avgaze.pipeline.relabel.run import Outcome

Folder = Annotated[Path, typer.Argument(help="A corpus's folder.")]
Train = Annotated[
    bool, typer.Option("--train", help="Train on a newly current version, with the settings in --config.")
]


@takes_settings(LabelerSettings, LabellingSettings, GateSettings, ClusterSettings)
def relabel(
    corpus: Folder,
    settings: Settings,
    force: Annotated[bool, typer.Option("--force", help="Run every role again, even if nothing changed.")] = False,
    promote: Annotated[bool, typer.Option("--promote", help="Make it current whatever the drift gate says.")] = False,
    train: Train = False,
) -> None:
    """Label the stored chunks again, into a new version. Needs no video. The same command resumes a stopped run."""
    if train:
        require_trainer()
    from avgaze.flows.venue import Venue
    from avgaze.pipeline.relabel.run import start_relabel
    from avgaze.pipeline.relabel.wording import verdict

    venue = Venue(settings, console.err.print)
    with ExitStack() as labelling:
        job = labelling.enter_context(
            start_relabel(corpus, venue.settings, force, promote, console.err.print, venue.open_pool)
        )
        if job.is_idle:
            console.out.print(verdict(job.finish(), job.corpus.manifest))
            return
        venue.connect_prefect()
        from avgaze.flows.relabel import run_relabel_flow

        def hand_off(outcome: "Outcome") -> None:
            labelling.close()  # training does not need the lock
            if train and outcome.state == "promoted":
                from avgaze.flows.train import train_as_subflow

                console.out.print(f"Trained into {train_as_subflow(corpus, settings)}")

        run_relabel_flow(job, venue, hand_off)
