"""`avgaze schedule`."""

import contextlib
from pathlib import Path
from typing import Annotated
from zoneinfo import available_timezones

import typer

from avgaze.flows.cli import console
from avgaze.flows.cli.options import takes_settings
from avgaze.flows.cli.relabel import Folder, Train
from avgaze.flows.settings import Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import MARKER
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.execution.ray.settings import ClusterSettings
from avgaze.pipeline.relabel.settings import GateSettings
from avgaze.pipeline.settings import LabelerSettings, LabellingSettings
from avgaze.trainer.settings import require_trainer


@takes_settings(LabelerSettings, LabellingSettings, GateSettings, ClusterSettings)
def schedule(
    context: typer.Context,
    corpus: Folder,
    cron: Annotated[str, typer.Option(help="When to run, such as '0 3 * * 0' for Sundays at 03:00.")],
    settings: Settings,
    timezone: Annotated[str, typer.Option(help="The zone of those times, such as Europe/Berlin.")] = "UTC",
    train: Train = False,
) -> None:
    """Serve `relabel` as a Prefect deployment until stopped. Each run reads --config and the weights anew."""
    manifest, root = open_corpus(corpus).manifest, corpus.resolve()
    if not (root / MARKER).exists():
        raise UserError(f"{corpus} is not a corpus that can be written to.")
    if timezone not in available_timezones():
        raise UserError(f"--timezone {timezone}: no such zone. Give a name such as UTC or America/New_York.")
    if train:
        require_trainer()
    import asyncio

    from avgaze.flows.scheduling_server import scheduling_api
    from avgaze.flows.venue import Venue
    from avgaze.pipeline.relabel.plan import draft_version

    # Missing weights, packages or clusters are refused now, not on Sunday night.
    draft_version(root, manifest, Venue(settings, console.err.print).settings)
    given = {name: getattr(settings, name) for name in Settings.model_fields if context.params.get(name) is not None}
    config = context.params["config"]
    parameters = {
        "corpus": str(root),
        "config": str(Path(config).absolute()) if config else None,
        "flags": {name: str(value.absolute()) if isinstance(value, Path) else value for name, value in given.items()},
        "train": train,
    }
    with scheduling_api(root), contextlib.suppress(KeyboardInterrupt):
        from avgaze.flows.schedule import serve

        asyncio.run(serve(cron, timezone, parameters))
