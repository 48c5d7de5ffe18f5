"""`avgaze publish`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from avgaze.flows.cli import console


def publish(
    corpus: Annotated[Path, typer.Argument(help="A corpus's folder.")],
    url: Annotated[
        str, typer.Argument(help="An empty folder, fsspec URL or hf://datasets/OWNER/NAME, or an earlier copy.")
    ],
    version: Annotated[str | None, typer.Option(help="The version to publish. Default: the current one.")] = None,
    drop_lost: Annotated[
        bool, typer.Option("--drop-lost", help="Remove from the copy the chunks that the corpus has lost.")
    ] = False,
) -> None:
    """Copy a version to a store, and remove there what was forgotten since. The same command resumes."""
    from rich import progress

    from avgaze.pipeline.corpus import publish as publishing
    from avgaze.pipeline.corpus.snapshot import open_corpus, without_secrets

    snapshot = open_corpus(corpus)
    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=console.err, transient=True, disable=not console.err.is_terminal) as bar:
        task = bar.add_task("", total=None)
        done = publishing.publish(
            snapshot, url, version, lambda at, total: bar.update(task, completed=at, total=total), drop_lost
        )

    shown, current = without_secrets(url, url), done.manifest.version
    console.out.print(f"Published {current.name} ({current.chunks:,} chunks) to {shown}")
    console.out.print(
        f"Shards copied: {done.shards_copied:,} ({done.bytes_copied / 1e6:,.1f} MB). Removed: {done.shards_removed:,}."
    )
    for name in done.withdrawn:
        console.out.print(
            f"Withdrew {name}: it held something forgotten or lacked a shard, and was pruned from the corpus."
        )
    if done.is_in_history:
        console.out.print(
            "The repository's earlier commits still hold the removed shards. "
            "After a takedown, erase them with huggingface_hub's `super_squash_history`."
        )
    console.out.print(f"Next: avgaze verify {shlex.quote(shown)}")
