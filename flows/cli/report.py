"""`avgaze report`."""

from pathlib import Path
from typing import Annotated

import typer

from avgaze.flows.cli import console


def report(
    corpus: Annotated[str, typer.Argument(help="A corpus's folder or fsspec URL.")],
    version: Annotated[str | None, typer.Option(help="The version to show. Default: the current one.")] = None,
    out: Annotated[Path | None, typer.Option(help="The page's file. Default: CORPUS/reports/VERSION.html.")] = None,
    video: Annotated[
        str | None, typer.Option(help="Show all chunks of one video, named by ID, URL, path, source or a chunk's ID.")
    ] = None,
) -> None:
    """Write one HTML page of what a corpus holds and what was lost on the way. It works offline."""
    from avgaze.pipeline.corpus.snapshot import open_corpus
    from avgaze.pipeline.quality.report import write_report

    console.out.print(f"Open {write_report(open_corpus(corpus), version, out, video)}")
