"""Re-labelling as a Prefect deployment.

Prefect's own concurrency limit is not used, since a killed run keeps its slot. Locks end with their process.
"""

import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from prefect import flow, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.runner import Runner
from prefect.runtime import deployment, flow_run
from prefect.schedules import Cron
from prefect.server.schemas.schedules import CronSchedule
from prefect.states import Cancelled, Failed
from prefect.types.entrypoint import EntrypointType

from avgaze.flows.cli import console
from avgaze.flows.relabel import finish_in_flow
from avgaze.flows.settings import load_settings
from avgaze.flows.venue import Venue
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.layout import WORK
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.relabel.run import start_relabel


def _announce_crash(flow: object, flow_run: FlowRun, state: State) -> None:
    console.err.print(f"Run {flow_run.name} was killed. The next one goes on with its work.", style="red")


@flow(name="scheduled-relabel", persist_result=False, on_crashed=[_announce_crash])
def scheduled_relabel(
    corpus: str, config: str | None = None, flags: dict[str, Any] | None = None, train: bool = False
) -> State[None] | None:
    """Re-label a corpus if its labelers have changed.

    Args:
        corpus: The corpus's folder, as the machine that runs this sees it.
        config: A TOML file of settings, which each run reads anew.
        flags: Settings that win over the file's. Prefect stores them, so keep secrets in the file.
        train: Train on a version that becomes current.
    """
    console.out.print(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC: run {flow_run.name} starts.")
    _skip_overdue_runs()
    try:
        open_corpus(corpus)
        with FileLock(Path(corpus, WORK, "scheduled-run-lock"), blocking=False):
            _run(Path(corpus), Path(config) if config else None, flags or {}, train)
    except Timeout:
        console.out.print(message := "Skipped: an earlier run is still at work.")
        return Cancelled(name="Skipped", message=message)
    except (UserError, OSError) as error:
        console.err.print(f"Run {flow_run.name} failed: {error}", style="red")
        return Failed(message=str(error))
    except Exception:
        console.err.print_exception()  # Prefect's own log is kept off the terminal
        raise
    return None


async def serve(cron: str, timezone: str, parameters: dict[str, Any]) -> None:
    """Run until stopped, one run at a time and each in a new process."""
    try:
        (first,) = await CronSchedule(cron=cron, timezone=timezone).get_dates(1, datetime.now(UTC))
    except ValueError:
        raise UserError(
            f"--cron {cron!r} names no time. Give minute, hour, day, month and weekday, such as '0 3 * * 0'."
        ) from None
    # Runners share a folder in the temporary one, which belongs to whichever user came first.
    tempfile.tempdir = str(user_cache_path("avgaze", ensure_exists=True))
    runner = Runner(f"relabel-{short_digest(parameters['corpus'])[:8]}", limit=1, query_seconds=5, prefetch_seconds=0)
    tempfile.tempdir = None
    await runner.aadd_flow(
        scheduled_relabel,
        schedule=Cron(cron, timezone=timezone),
        parameters=parameters,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    console.out.print(
        f"Serving {scheduled_relabel.name}/{runner.name}. "
        f"The first run is due at {first:%Y-%m-%d %H:%M:%S} {timezone}. Ctrl-C stops."
    )
    await runner.start()


def _run(corpus: Path, config: Path | None, flags: dict[str, Any], train: bool) -> None:
    settings = load_settings(config, flags)
    venue = Venue(settings, console.err.print)
    # Names the version that needs no training. Written before the commit, so that no kill loses a training that is due.
    baseline = corpus / WORK / "train-unless-current"
    with start_relabel(corpus, venue.settings, notify=console.err.print, open_pool=venue.open_pool) as job:
        if train and not baseline.exists():
            baseline.write_text(job.corpus.manifest.current)
        try:
            finish_in_flow(job, venue)
        finally:
            if not train or baseline.read_text() == job.corpus.manifest.current:
                baseline.unlink(missing_ok=True)
    if baseline.exists():
        from avgaze.flows.train import train_as_subflow

        console.out.print(f"Trained into {train_as_subflow(corpus, settings)}")
        baseline.unlink()


def _skip_overdue_runs() -> None:
    """Those that came due while the last run worked or the machine slept: this one does all that they would."""
    if not deployment.id:
        return
    overdue = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [UUID(deployment.id)]},
            "state": {"type": {"any_": ["SCHEDULED"]}},
            "expected_start_time": {"before_": datetime.now(UTC)},
        }
    )
    skipped: State[None] = Cancelled(name="Skipped", message=f"Run {flow_run.name} stands in for it.")
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=overdue):
            client.set_flow_run_state(run.id, skipped)
