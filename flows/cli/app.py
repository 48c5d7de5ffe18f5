"""The `avgaze` command."""

import os
import sys

import typer

from avgaze.flows.cli.build import build
from avgaze.flows.cli.console import err
from avgaze.flows.cli.demo import demo
from avgaze.flows.cli.diff import diff
from avgaze.flows.cli.evaluate import ablate, evaluate
from avgaze.flows.cli.forget import forget
from avgaze.flows.cli.label import label
from avgaze.flows.cli.predict import predict
from avgaze.flows.cli.publish import publish
from avgaze.flows.cli.relabel import relabel
from avgaze.flows.cli.repair import repair
from avgaze.flows.cli.report import report
from avgaze.flows.cli.schedule import schedule
from avgaze.flows.cli.status import status, verify
from avgaze.flows.cli.train import train
from avgaze.flows.cli.versions import versions
from avgaze.flows.cli.weights import weights
from avgaze.labelers.errors import UserError
from avgaze.labelers.opencv import opencv_explained
from avgaze.pipeline.corpus.reserve import is_disk_full
from avgaze.pipeline.corpus.snapshot import without_secrets

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def about() -> None:
    """Turn talking-head video into a gaze-training corpus."""


# Commands, in the order that --help shows them.
app.command()(demo)
app.command()(build)
app.command()(status)
app.command()(verify)
app.command()(repair)
app.command()(report)
app.command()(publish)
app.command()(relabel)
app.command()(diff)
app.command()(versions)
app.command()(schedule)
app.command()(forget)
app.command()(label)
app.command()(weights)
app.command()(train)
app.command()(evaluate)
app.command()(ablate)
app.command()(predict)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        with opencv_explained():
            app()
    except UserError as error:
        sys.exit(_fail(str(error)))
    except OSError as error:
        if is_disk_full(error):
            sys.exit(_fail("The disk is full. What was committed is safe: free some space and run this again."))
        sys.exit(_fail(f"{error.filename}: {error.strerror}" if error.filename else str(error)))


def _fail(message: str) -> int:
    for argument in sys.argv:
        message = without_secrets(message, argument)
    err.print(f"Error: {message}", style="red")
    return 1
