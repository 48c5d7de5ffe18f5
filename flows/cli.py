"""The `avgaze` command."""

import os
import sys

import typer

from flows.commands.build import build
from flows.commands.demo import demo
from flows.commands.diff import diff
from flows.commands.evaluate import ablate, evaluate
from flows.commands.forget import forget
from flows.commands.label import label
from flows.commands.predict import predict
from flows.commands.publish import publish
from flows.commands.relabel import relabel
from flows.commands.repair import repair
from flows.commands.report import report
from flows.commands.schedule import schedule
from flows.commands.status import status, verify
from flows.commands.train import train
from flows.commands.versions import versions
from flows.commands.weights import weights
from flows.console import err
from labelers.errors import UserError
from labelers.opencv import opencv_explained
from pipeline.corpus.reserve import is_disk_full
from pipeline.corpus.snapshot import without_secrets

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
