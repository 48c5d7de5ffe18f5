"""`avgaze build`."""

import shlex
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from avgaze.flows.cli import console
from avgaze.flows.cli.options import takes_settings
from avgaze.flows.settings import Settings
from avgaze.pipeline.download.settings import DownloadSettings
from avgaze.pipeline.execution.ray.settings import ClusterSettings
from avgaze.pipeline.settings import BuildSettings, LabelerSettings, LabellingSettings
from avgaze.trainer.settings import require_trainer


@takes_settings(BuildSettings, LabelerSettings, LabellingSettings, DownloadSettings, ClusterSettings)
def build(
    inputs: Annotated[list[Path], typer.Argument(help="Video files, folders of them, or AVSpeech lists.")],
    out: Annotated[Path, typer.Option(help="The corpus's folder: new, empty, or a corpus to extend.")],
    settings: Settings,
    train: Annotated[bool, typer.Option("--train", help="Then train, with the settings in --config.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate requests, hours and disk.")] = False,
) -> None:
    """Turn video into labelled chunks. The same command resumes a build that was stopped, and adds what is new."""
    if dry_run:
        from avgaze.pipeline.stages.estimate import estimate

        console.out.print(estimate(inputs, out, settings))
        return
    try:
        run_build(inputs, out, settings, train)
    except KeyboardInterrupt:
        console.err.print("Stopped. Finished work is kept: run the same command to go on.")
        raise


def run_build(inputs: list[Path], out: Path, settings: Settings, train: bool, run_folder: Path | None = None) -> None:
    if train:
        require_trainer()
    from avgaze.flows.cli.progress import progress_bar
    from avgaze.flows.venue import Venue
    from avgaze.pipeline.sources.files import printable
    from avgaze.pipeline.stages.run import start_build

    began, corpus = time.monotonic(), shlex.quote(str(out))
    venue = Venue(settings, console.err.print)
    with ExitStack() as building:
        job = building.enter_context(start_build(inputs, out, venue.settings, console.err.print, venue.open_pool))
        building.enter_context(progress_bar("Building", lambda: (job.share_done, job.chunks - job.chunks_before)))
        venue.connect_prefect()  # while the workers are already on the first clips
        from avgaze.flows.build import run_build_flow

        def hand_off(report: Path) -> None:
            building.close()  # training needs the cores, and not the lock
            clips = sorted(job.corpus.manifest.funnel.clips.items(), key=lambda item: -item[1])
            console.out.print(
                f"Added {job.chunks - job.chunks_before:,} chunks in {time.monotonic() - began:.0f} s; "
                f"{out} holds {job.chunks:,}.\n"
                f"Clips: {', '.join(f'{count:,} {outcome}' for outcome, count in clips)}.\n"
                f"Look at them: {report}"
            )
            if train:
                from avgaze.flows.train import train_as_subflow

                run = train_as_subflow(out, settings, run_folder)
                console.out.print(f"Trained into {run}\nNext: avgaze evaluate {shlex.quote(str(run))}")
            else:
                console.out.print(f"Next: avgaze status {corpus}, or avgaze train {corpus}")

        run_build_flow(job, venue, [printable(str(path)) for path in inputs], hand_off)
