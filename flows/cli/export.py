"""`avgaze export`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from avgaze.flows.cli import console


def export(
    corpora: Annotated[list[str], typer.Argument(help="The folders or fsspec URLs of one or more corpora.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder for the new corpus.")],
    where: Annotated[str | None, typer.Option(help="A DuckDB SQL condition, such as 'confidence > 0.8'.")] = None,
    version: Annotated[
        list[str] | None,
        typer.Option(help="The version to take: once for all, or once for each. Default: current."),
    ] = None,
) -> None:
    """Make a selection from a corpus, or a merge of several, into a new corpus."""
    from rich import progress

    from avgaze.pipeline.export import run

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=console.err, transient=True, disable=not console.err.is_terminal) as bar:
        task = bar.add_task("", total=None)
        done = run.export(corpora, out, where, version, lambda at, total: bar.update(task, completed=at, total=total))

    splits = ", ".join(f"{chunks:,} {split}" for split, chunks in done.splits.items())
    console.out.print(f"Exported {done.chunks:,} chunks to {out}: {splits}.")
    counts = {"not selected": done.left_out, "duplicates": done.duplicates, "forgotten elsewhere": done.forgotten}
    if any(counts.values()):
        console.out.print(f"Left out: {', '.join(f'{count:,} {why}' for why, count in counts.items() if count)}.")
    console.out.print(f"Next: avgaze report {shlex.quote(str(out))}")
