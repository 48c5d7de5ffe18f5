"""`avgaze schedule`."""

import contextlib
from pathlib import Path
from typing import Annotated
from zoneinfo import available_timezones

import typer

from avgaze.flows.cli.options import takes_settings
from avgaze.flows.cli.relabel import Folder, Train
from avgaze.flows.cli.running import has_server
from avgaze.flows.settings import Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import MARKER
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.settings import ClusterSettings, GateSettings, LabelerSettings, LabellingSettings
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
    open_corpus(corpus)
    root = corpus.resolve()
    if not (root / MARKER).exists():
        raise UserError(f"{corpus} is not a corpus that can be written to.")
    if timezone not in available_timezones():
        raise UserError(f"--timezone {timezone}: no such zone. Give a name such as UTC or America/New_York.")
    if train:
        require_trainer()
    import asyncio

    from filelock import FileLock, Timeout
    from platformdirs import user_cache_path

    from avgaze.flows.executors import choose_executor
    from avgaze.flows.schedule import serve
    from avgaze.flows.scheduling_server import start_private_server
    from avgaze.pipeline.corpus.files import short_digest
    from avgaze.pipeline.relabel.run import is_up_to_date

    # Missing weights, packages or clusters are refused now, not on Sunday night.
    choose_executor(settings)
    is_up_to_date(root, settings)
    given = {name: getattr(settings, name) for name in Settings.model_fields if context.params.get(name) is not None}
    config = context.params["config"]
    parameters = {
        "corpus": str(root),
        "config": str(Path(config).absolute()) if config else None,
        "flags": {name: str(value.absolute()) if isinstance(value, Path) else value for name, value in given.items()},
        "train": train,
    }
    folder = user_cache_path("avgaze") / "schedules" / short_digest(str(root))
    try:
        lock = FileLock(folder.with_suffix(".lock"), blocking=False).acquire()
    except Timeout:
        raise UserError(f"Another `avgaze schedule` on this machine serves {root}. Stop that one first.") from None
    with lock, contextlib.suppress(KeyboardInterrupt):
        if not has_server():
            start_private_server(folder)
        asyncio.run(serve(cron, timezone, parameters))
