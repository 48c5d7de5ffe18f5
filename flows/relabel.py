"""Re-labelling as a Prefect flow."""

from collections.abc import Callable

from prefect import flow
from prefect.artifacts import create_markdown_artifact

from avgaze.flows.artifacts import leave_report
from avgaze.flows.cli import console
from avgaze.flows.cli.progress import progress_bar
from avgaze.flows.venue import Venue
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.quality.drift import Drift
from avgaze.pipeline.quality.drift_sheet import write_frames
from avgaze.pipeline.relabel.run import Outcome, Relabel
from avgaze.pipeline.relabel.wording import summarise, tables, verdict


def run_relabel_flow(relabel: Relabel, venue: Venue, then: Callable[[Outcome], None]) -> None:
    """Finish the relabel, then call `then`, still inside the flow.

    Prefect stores a flow's parameters, so the settings, which hold secrets, are none of them.
    """

    @flow(name="relabel", persist_result=False)
    def relabel_flow(corpus: str) -> None:
        then(finish_in_flow(relabel, venue))

    relabel_flow(str(relabel.corpus.root))


def finish_in_flow(relabel: Relabel, venue: Venue) -> Outcome:
    """Fails the running flow, with the reason, if the version is held back."""
    with progress_bar("Labelling", lambda: (relabel.share_done, relabel.chunks_done)):
        outcome = relabel.finish(venue.runner("label"))
    if outcome.drift:
        console.out.print(summarise(outcome.drift))
        _leave_drift(relabel.corpus, outcome.drift)
    if outcome.made or outcome.state == "promoted":
        console.out.print(f"Look at the labels: {leave_report(relabel.corpus, outcome.version.name)}")
    if outcome.state == "held_back":
        raise UserError(verdict(outcome, relabel.corpus.manifest))
    console.out.print(verdict(outcome, relabel.corpus.manifest))
    return outcome


def _leave_drift(corpus: Snapshot, drift: Drift) -> None:
    parts = summarise(drift).splitlines()
    for heading, *rows in tables(drift):
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows)))
    if frames := write_frames(corpus, drift):
        console.out.print(f"Those that moved most: {frames}")
        parts.append(f"See [the chunks that moved most](<{frames.as_uri()}>).")
    create_markdown_artifact("\n\n".join(parts), key="drift")
