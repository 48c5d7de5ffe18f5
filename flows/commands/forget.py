"""`avgaze forget`."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from flows import console
from flows.commands.relabel import Folder
from labelers.errors import UserError
from pipeline.corpus.layout import DAMAGED
from pipeline.corpus.manifest import Manifest
from pipeline.corpus.snapshot import without_secrets

if TYPE_CHECKING:
    from pipeline.repair.plan import RepairPlan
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
        list[str], typer.Argument(help="IDs, URLs, paths, sources or chunk IDs. Put -- before one that starts with -.")
    ],
    yes: Yes = False,
) -> None:
    """Delete videos from every version, report and kept download, and keep them out of later builds."""
    from pipeline.takedown.erase import forget_videos

    def approve(traces: "Traces", repair: "RepairPlan") -> None:
        if repair.steps:
            console.out.print(
                "\n  ".join(["The corpus is damaged, so it is repaired first. That will:", *repair.steps])
            )
        if repair.steps or not traces.is_empty:
            console.out.print(
                "\n".join(_intentions(traces, repair.manifest, bool(repair.steps) or (corpus / DAMAGED).exists()))
            )
            confirm("This cannot be undone.", yes)

    done = forget_videos(corpus, videos, approve)
    traces = done.traces
    for path in done.damaged_files:
        console.out.print(f"Deleted {path}, which may have held it.")
    if len(traces.unknown) < len(videos):
        console.out.print("\n  ".join([_OUT_OF_REACH.format(root=done.corpus.root), *_left_behind(traces)]))
    console.out.print(_summary(traces, f"{corpus} holds {done.corpus.manifest.version.chunks:,} chunks."))
    if done.undeleted:
        lines = [f"{fault.filename}: {fault.strerror}" for fault in done.undeleted]
        raise UserError("\n  ".join(["These downloads could not be deleted. Mend that and run this again.", *lines]))


def _left_behind(traces: "Traces") -> Iterator[str]:
    yield from (f"downloads that were kept in {folder}, which is not there now" for folder in traces.missing_folders)
    yield from (f"{path}, which has the video's name but which avgaze did not make" for path in traces.users_files)
    for record in traces.look_alikes[:_NAMED]:
        yield f"{record.video_id} ({record.source}), which looks like the same footage: forget it too if it is"


def _summary(traces: "Traces", holds: str) -> str:
    """One line that says what happened."""
    unknown = ", ".join(without_secrets(video, video) for video in traces.unknown)
    only_barred = f"Nothing matched {unknown}, so it is only barred from later builds. " * bool(unknown)
    if traces.chunks or traces.records or traces.files:
        return f"Forgotten: {traces.chunks:,} chunks were deleted. {only_barred}{holds}"
    return f"{only_barred or 'Nothing matched: it is barred already, and none of it is left here. '}{holds}"


def confirm(warning: str, yes: bool) -> None:
    try:
        if yes or typer.confirm(f"{warning} Go on?", err=True):
            return
    except typer.Abort:
        print(file=sys.stderr)
    raise UserError("Nothing was changed. --yes goes on without asking.")


def _intentions(traces: "Traces", manifest: Manifest, has_damaged_files: bool) -> Iterator[str]:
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
    if has_damaged_files:
        yield f"Any file in {DAMAGED}/ that may hold the video will be deleted."
    for video in traces.unknown:
        yield f"The corpus has no record of {without_secrets(video, video)}: it was never built, or it is misspelt."
    if traces.new_names:
        yield f"Later builds will leave out: {', '.join(sorted(traces.new_names))}"
