"""The `scheduled_relabel` flow, and serving it on a schedule.

Prefect's own concurrency limit is not used, since a killed run keeps its slot. Locks end with their process.
"""

import tempfile
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.runner import Runner
from prefect.runtime import deployment, flow_run
from prefect.schedules import Cron
from prefect.server.schemas.schedules import CronSchedule
from prefect.states import Cancelled

from avgaze.flows.cli import console
from avgaze.flows.cli.logs import log_to_corpus, log_to_terminal
from avgaze.flows.cli.running import progress_bar
from avgaze.flows.pipeline_flow import current_monitor, pipeline_flow
from avgaze.flows.relabel import relabel_and_report
from avgaze.flows.results import results
from avgaze.flows.settings import Settings, TrainConfig, load_settings
from avgaze.flows.train import train as train_flow
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.layout import WORK
from avgaze.pipeline.corpus.snapshot import open_corpus


def _announce_crash(flow: object, flow_run: FlowRun, state: State) -> None:
    console.err.print(f"Run {flow_run.name} was killed. The next one goes on with its work.", style="red")


@pipeline_flow(name="scheduled-relabel", on_crashed=[_announce_crash])
def scheduled_relabel(
    corpus: str, config: str | None = None, flags: dict[str, Any] | None = None, train: bool = False
) -> State[None] | None:
    """Relabel a corpus if its labelers have changed, unless an earlier run is still at work.

    Args:
        corpus: The corpus's folder, as the machine that runs this sees it.
        config: A TOML file of settings, which each run reads anew.
        flags: Settings that win over the file's. Prefect stores them, so keep secrets in the file.
        train: Train on a version that becomes current.
    """
    root = Path(corpus)
    with log_to_terminal():
        results.info(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC: run {flow_run.name} starts.")
        _skip_overdue_runs()
        try:
            open_corpus(root)
            with FileLock(root / WORK / "scheduled-run-lock", blocking=False), log_to_corpus(root, "relabel"):
                relabel_then_train(root, load_settings(Path(config) if config else None, flags or {}), train)
        except Timeout:
            results.info(message := "Skipped: an earlier run is still at work.")
            return Cancelled(name="Skipped", message=message)
        except (UserError, OSError) as error:
            console.err.print(f"Run {flow_run.name} failed: {error}", style="red")
            raise
        except Exception:
            console.err.print(traceback.format_exc())  # `avgaze schedule` keeps Prefect's own log off the terminal
            raise
    return None


def relabel_then_train(root: Path, settings: Settings, train: bool) -> None:
    """Relabel inside the running flow. With `train`, train if this run or a killed one changed the current version."""
    # Names the version that needs no training. Written before the commit, so that no kill loses a training that is due.
    baseline = root / WORK / "train-unless-current"
    if train and not baseline.exists():
        baseline.write_text(open_corpus(root).manifest.current)
    try:
        with progress_bar("Labelling", current_monitor()):
            relabel_and_report(root, settings)
    finally:
        if not train or baseline.read_text() == open_corpus(root).manifest.current:
            baseline.unlink(missing_ok=True)
    if baseline.exists():
        results.info(f"Trained into {train_flow(root, TrainConfig.of(settings))}")
        baseline.unlink()


async def serve(cron: str, timezone: str, parameters: dict[str, Any]) -> None:
    """Serve `scheduled_relabel` until stopped, one run at a time and each in a new process."""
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
    await runner.aadd_flow(scheduled_relabel, schedule=Cron(cron, timezone=timezone), parameters=parameters)
    results.info(
        f"Serving {scheduled_relabel.name}/{runner.name}. "
        f"The first run is due at {first:%Y-%m-%d %H:%M:%S} {timezone}. Ctrl-C stops."
    )
    await runner.start()


def _skip_overdue_runs() -> None:
    """Skip the runs that came due while the last run worked or the machine slept: this one does their work."""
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
