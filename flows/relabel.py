"""The `relabel` flow."""

from pathlib import Path

from avgaze.flows.artifacts import leave_artifact, leave_funnel, link_report, markdown_table
from avgaze.flows.executors import choose_executor
from avgaze.flows.pages import updated_page
from avgaze.flows.pipeline_flow import current_monitor, pipeline_flow, resolve_settings
from avgaze.flows.results import results
from avgaze.flows.settings import RelabelConfig, Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.snapshot import Snapshot, open_corpus
from avgaze.pipeline.quality.drift import Drift, summarise, tables
from avgaze.pipeline.quality.drift_sheet import write_drift_sheet
from avgaze.pipeline.relabel.run import RelabelResult, relabel_corpus


@pipeline_flow()
def relabel(corpus: Path, settings: RelabelConfig | None = None) -> RelabelResult:
    """Label the stored chunks again, into a new version. Needs no video. Fails if the drift gate holds it back.

    Args:
        corpus: The corpus's folder.
        settings: Named as the flags of `avgaze relabel` are. A dict will do.
    """
    return relabel_and_report(corpus, resolve_settings(settings))


def relabel_and_report(root: Path, settings: Settings) -> RelabelResult:
    """Relabel inside the running flow, and leave its pages and artifacts. Raises UserError if it is held back."""
    result = relabel_corpus(root, settings, current_monitor(), choose_executor(settings))
    corpus = open_corpus(root)
    if result.drift:
        _leave_drift(corpus, result.drift)
    if result.made or result.state == "promoted":
        leave_funnel(corpus, result.version)
        link_report(page := updated_page(corpus, result.version))
        results.info(f"Look at the labels: {page}")
    if result.state == "held_back":
        raise UserError(result.message)
    results.info(result.message)
    return result


def _leave_drift(corpus: Snapshot, drift: Drift) -> None:
    results.info(summary := summarise(drift))
    parts = [*summary.splitlines(), *(markdown_table(heading, rows) for heading, *rows in tables(drift))]
    if sheet := write_drift_sheet(corpus, drift):
        results.info(f"Those that moved most: {sheet}")
        parts.append(f"See [the chunks that moved most](<{sheet.as_uri()}>).")
    leave_artifact("drift", *parts)
