"""The build as a Prefect flow."""

from collections.abc import Callable
from pathlib import Path

from prefect import flow

from avgaze.flows.artifacts import leave_report
from avgaze.flows.venue import Venue
from avgaze.pipeline.stages.run import Build


def run_build_flow(build: Build, venue: Venue, inputs: list[str], then: Callable[[Path], None]) -> None:
    """Finish the build, then call `then` with its report's path, still inside the flow.

    Prefect stores a flow's parameters, so the settings, which hold secrets, are none of them.
    """

    @flow(name="build", persist_result=False)
    def build_flow(inputs: list[str], corpus: str) -> None:
        build.finish(venue.runner("extract"))
        then(leave_report(build.corpus))

    build_flow(inputs, str(build.corpus.root))
