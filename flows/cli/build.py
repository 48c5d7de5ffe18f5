"""`avgaze build`."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from avgaze.flows.cli import console
from avgaze.flows.cli.logs import log_to_corpus
from avgaze.flows.cli.options import takes_settings
from avgaze.flows.cli.running import has_server, run_flow, watched
from avgaze.flows.cli.train import run_training
from avgaze.flows.settings import BuildConfig, Settings
from avgaze.flows.signals import stopping_on_signals
from avgaze.labelers.errors import UserError
from avgaze.pipeline.settings import (
    BuildSettings,
    ClusterSettings,
    DownloadSettings,
    LabelerSettings,
    LabellingSettings,
)
from avgaze.trainer.settings import require_trainer


@takes_settings(BuildSettings, LabelerSettings, LabellingSettings, DownloadSettings, ClusterSettings)
def build(
    out: Annotated[Path, typer.Option(help="The corpus's folder: new, empty, or a corpus to extend.")],
    settings: Settings,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(help="Video files, folders or tables of them, or AVSpeech lists: paths or URLs."),
    ] = None,
    inputs_from: Annotated[Path | None, typer.Option(help="A file of more inputs, one a line, or - for stdin.")] = None,
    train: Annotated[bool, typer.Option("--train", help="Then train, with the settings in --config.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate requests, hours and disk.")] = False,
) -> None:
    """Turn video into labelled chunks. The same command resumes a build that was stopped, and adds what is new."""
    # Taken as text, since typer is slow to check a great many paths.
    paths = [*(inputs or []), *(_read_paths(inputs_from) if inputs_from else [])]
    if not paths:
        raise UserError("Give an input: a video file, a folder, a table or an AVSpeech list.")
    if dry_run:
        from avgaze.pipeline.stages.estimate import estimate

        console.out.print(estimate(paths, out, settings))
    else:
        run_build(paths, out, settings, train)


def run_build(inputs: Sequence[str | Path], out: Path, settings: Settings, train: bool) -> None:
    """Run the build flow, and then the train flow if asked."""
    if train:
        require_trainer()
    with log_to_corpus(out, "build"):
        if has_server():
            from avgaze.flows.build import build as build_flow

            run_flow(build_flow, list(inputs), out, BuildConfig.of(settings), title="Building")
        else:
            from avgaze.flows.building import build_and_report

            with watched("Building") as monitor, stopping_on_signals(monitor.cancelled):
                build_and_report(inputs, out, settings, monitor)
    if train:
        run_training(out, settings)
    else:
        corpus = shlex.quote(str(out))
        console.out.print(f"Next: avgaze status {corpus}, or avgaze train {corpus}")


def _read_paths(file: Path) -> list[str]:
    content = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    if b"\0" in content:
        raise UserError(f"--inputs-from {file}: give a text file with one path a line.")
    return [os.fsdecode(line) for line in content.removeprefix(b"\xef\xbb\xbf").splitlines() if line]
