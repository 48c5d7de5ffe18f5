"""`avgaze forget`."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from flows import console
from flows.commands.relabel import Folder
from labelers.errors import UserError
from pipeline.corpus.manifest import Manifest
from pipeline.corpus.snapshot import open_corpus

if TYPE_CHECKING:
    from pipeline.takedown.traces import Traces

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]

_NAMED = 20
_OUT_OF_REACH = """\
Out of reach, and for you to deal with:
  published copies: run `avgaze publish` to each again, which removes the video there
  checkpoints that were trained on it, such as those in {root}-runs: train again
  your own files: the build's inputs and --videos folder, backups, and reports that were saved elsewhere
  readers' caches, such as that of Hugging Face `datasets`"""


def forget(
    corpus: Folder,
    videos: Annotated[
        list[str], typer.Argument(help="Video IDs, URLs, chunk IDs or files. Put -- before an ID that starts with -.")
    ],
    yes: Yes = False,
) -> None:
    """Delete videos from every version, report and kept download, and keep them out of later builds."""
    open_corpus(corpus)
    from pipeline.corpus.writer import open_writer
    from pipeline.takedown.erase import erase
    from pipeline.takedown.traces import find_traces

    with open_writer(corpus, "forget") as writer:
        traces = find_traces(writer.snapshot, videos)
        if traces.is_empty:
            console.out.print("Already forgotten: nothing of it is left here.")
        else:
            console.out.print("\n".join(_intentions(traces, writer.snapshot.manifest)))
            confirm("This cannot be undone.", yes)
        faults = erase(writer, traces)
    if not traces.is_empty:
        console.out.print(f"Forgotten. {corpus} now holds {writer.snapshot.manifest.version.chunks:,} chunks.")
    console.out.print(_OUT_OF_REACH.format(root=writer.root))
    for folder in traces.missing_folders:
        console.out.print(f"  downloads that were kept in {folder}, which is not there now")
    if faults:
        lines = [f"{fault.filename}: {fault.strerror}" for fault in faults]
        raise UserError("\n  ".join(["These downloads could not be deleted. Mend that and run this again.", *lines]))


def confirm(warning: str, yes: bool) -> None:
    try:
        if yes or typer.confirm(f"{warning} Go on?", err=True):
            return
    except typer.Abort:
        print(file=sys.stderr)
    raise UserError("Nothing was deleted. --yes goes on without asking.")


def _intentions(traces: "Traces", manifest: Manifest) -> Iterator[str]:
    if traces.records or traces.rows or traces.files:
        yield "This will delete:"
    for version in manifest.versions.values():
        if rows := sum(traces.rows.get(shard.path, 0) for shard in version.shards):
            aside = sum(traces.rows.get(shard.path, 0) for shard in version.shards if shard.set_aside)
            yield f"  {rows:,} chunks of {version.name}" + (f", {aside:,} of them set aside" if aside else "")
    if sources := [record.source for record in traces.records]:
        more = f" and {len(sources) - _NAMED:,} more" if len(sources) > _NAMED else ""
        yield f"  the ledger's records of {', '.join(sources[:_NAMED])}{more}"
    if traces.reports:
        yield f"  every report ({len(traces.reports):,}), which `avgaze report` and `avgaze diff` can write again"
    if traces.work:
        yield f"  {len(traces.work):,} files of work in progress"
    yield from (f"  {path}" for path in traces.downloads)
    yield from (
        f"The corpus has no record of {name}: it was never built, or it is misspelt." for name in traces.unknown
    )
    if traces.new_names:
        yield f"Later builds will leave out: {', '.join(sorted(traces.new_names))}"
