"""The artifacts that a flow leaves on its run, for people to look at."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import httpx
from prefect.artifacts import create_markdown_artifact

from avgaze.flows.outage import server_is_away
from avgaze.flows.pipeline_flow import current_run
from avgaze.flows.redaction import sanitize
from avgaze.pipeline.corpus.snapshot import Snapshot

logger = logging.getLogger(__name__)


def leave_artifact(key: str, *paragraphs: str) -> None:
    """Attach Markdown to the running flow, if Prefect is recording it."""
    if not current_run() or server_is_away():
        return
    try:
        create_markdown_artifact(sanitize("\n\n".join(paragraphs)), key=key)
    except httpx.HTTPError as error:  # the work is done, and the rest of it must not wait on the server
        logger.warning(f"Prefect did not take the {key} artifact ({type(error).__name__}).")


def markdown_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table in Markdown."""
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (heading, ["---"] * len(heading), *rows))


def leave_funnel(corpus: Snapshot, version: str | None = None, this_run: Mapping[str, int] | None = None) -> None:
    """Leave the `funnel` artifact: what became of the corpus's clips and windows, and of this run's clips."""
    funnel, shown = corpus.manifest.funnel, corpus.manifest.versions[version or corpus.manifest.current]
    columns = ({} if this_run is None else {"This run": this_run}) | {"Corpus": funnel.clips}
    outcomes = {outcome: None for counts in columns.values() for outcome in counts}
    clips = [(outcome, *(f"{counts.get(outcome, 0):,}" for counts in columns.values())) for outcome in outcomes]
    windows = [
        (name, f"{count:,}") for name, count in ({"stored": funnel.windows_kept} | funnel.windows_dropped).items()
    ]
    leave_artifact(
        "funnel",
        f"Version {shown.name} holds {shown.chunks:,} chunks.",
        markdown_table(["Clips", *columns], clips),
        markdown_table(["Windows", "Corpus"], windows),
    )


def link_report(page: Path) -> None:
    """Leave the `report` artifact, which links to a version's page."""
    leave_artifact("report", f"Open the [report of {page.stem}](<{page.as_uri()}>).")
