"""The `avgaze` command."""

import sys
from typing import Annotated

import typer

from avgaze.flows.cli.build import build
from avgaze.flows.cli.console import err
from avgaze.flows.cli.demo import demo
from avgaze.flows.cli.diff import diff
from avgaze.flows.cli.evaluate import ablate, evaluate
from avgaze.flows.cli.export import export
from avgaze.flows.cli.forget import forget
from avgaze.flows.cli.label import label
from avgaze.flows.cli.onnx import onnx
from avgaze.flows.cli.parser import Command, Group, Verbose, takes_verbose
from avgaze.flows.cli.predict import predict
from avgaze.flows.cli.publish import publish
from avgaze.flows.cli.relabel import relabel
from avgaze.flows.cli.repair import repair
from avgaze.flows.cli.report import report
from avgaze.flows.cli.running import quieten_prefect
from avgaze.flows.cli.schedule import schedule
from avgaze.flows.cli.status import status, verify
from avgaze.flows.cli.train import train
from avgaze.flows.cli.versions import versions
from avgaze.flows.cli.weights import weights
from avgaze.flows.redaction import hide_credentials
from avgaze.labelers.errors import UserError
from avgaze.labelers.opencv import opencv_explained
from avgaze.pipeline.corpus.files import is_disk_full
from avgaze.pipeline.corpus.snapshot import without_secrets

app = typer.Typer(cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"avgaze {version('avgaze')}")
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
    verbose: Verbose = False,
) -> None:
    """Turn talking-head video into a gaze-training corpus."""


# In the order that --help shows them.
for command in (
    *(demo, build, status, verify, repair, report, export, publish),
    *(relabel, diff, versions, schedule, forget, label, weights),
    *(train, evaluate, ablate, predict, onnx),
):
    app.command(cls=Command)(takes_verbose(command))


def main() -> None:
    """Run the command that the arguments name. An error that the user can fix is one message, with status 1."""
    quieten_prefect()
    for argument in sys.argv:
        if "://" in argument:
            hide_credentials(argument)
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
