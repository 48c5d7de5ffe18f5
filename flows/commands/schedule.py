"""`avgaze schedule`."""

import contextlib
from pathlib import Path
from typing import Annotated
from zoneinfo import available_timezones

import typer

from flows import console
from flows.cluster.settings import ClusterSettings
from flows.commands.relabel import Folder, Train
from flows.options import takes_settings
from flows.settings import Settings
from labelers.errors import UserError
from pipeline.corpus.layout import MARKER
from pipeline.corpus.snapshot import open_corpus
from pipeline.relabel.settings import GateSettings
from pipeline.settings import LabelerSettings, LabellingSettings
from trainer.settings import require_trainer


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

    from flows.scheduling_server import scheduling_api
    from flows.venue import Venue
    from pipeline.relabel.plan import draft_version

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
        from flows.schedule import serve

        asyncio.run(serve(cron, timezone, parameters))
