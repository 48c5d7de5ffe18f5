"""The `avgaze forget` command."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from avgaze.flows.cli import console
from avgaze.flows.cli.relabel import Folder
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import DAMAGED
from avgaze.pipeline.corpus.manifest import Manifest
from avgaze.pipeline.corpus.snapshot import without_secrets

if TYPE_CHECKING:
    from avgaze.pipeline.repair.plan import RepairPlan
    from avgaze.pipeline.takedown.deletion_plan import DeletionPlan

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]

_NAMED = 20
_OUT_OF_REACH = """\
Out of reach, and for you to deal with:
  published copies: run `avgaze publish` to each again, which removes it there
  checkpoints that were trained on it, such as those in {root}-runs: train again
  your own files: the build's inputs and --videos folder, backups, and reports that were saved elsewhere
  Prefect's records of runs, in which tasks are named after videos
  readers' caches, such as that of Hugging Face `datasets`"""


def forget(
    corpus: Folder,
    videos: Annotated[
        list[str] | None,
        typer.Argument(
            help="Whole videos, by ID, URL, path, source or a chunk's ID. Put -- before one that starts with -."
        ),
    ] = None,
    chunk: Annotated[
        list[str] | None,
        typer.Option(help="The ID of a chunk to delete, while the rest of its video stays. Repeatable."),
    ] = None,
    names_from: Annotated[
        Path | None, typer.Option("--from", help="A file with more of both, as lines of `video NAME` or `chunk ID`.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Delete videos or single chunks from every version and report, and keep them out of later builds."""
    from avgaze.pipeline.takedown.erase import forget_videos

    listed = _read_names(names_from) if names_from else {"video": [], "chunk": []}
    videos, chunks = [*(videos or ()), *listed["video"]], [*(chunk or ()), *listed["chunk"]]
    if not videos and not chunks:
        raise UserError("Name a video to forget, or a single chunk with --chunk.")

    def approve(deletion: "DeletionPlan", repair: "RepairPlan") -> None:
        if repair.steps:
            console.out.print(
                "\n  ".join(["The corpus is damaged, so it is repaired first. That will:", *repair.steps])
            )
        if repair.steps or not deletion.is_empty:
            console.out.print(
                "\n".join(_intentions(deletion, repair.manifest, bool(repair.steps) or (corpus / DAMAGED).exists()))
            )
            confirm("This cannot be undone.", yes)

    done = forget_videos(corpus, videos, approve, chunks)
    deletion = done.deletion
    for path in done.damaged_files:
        console.out.print(f"Deleted {path}, which may have held it.")
    if chunks or len(deletion.unknown) < len(videos):
        console.out.print("\n  ".join([_OUT_OF_REACH.format(root=done.corpus.root), *_left_behind(deletion)]))
    console.out.print(_summary(deletion, f"{corpus} holds {done.corpus.manifest.version.chunks:,} chunks."))
    if done.undeleted:
        lines = [f"{error.filename}: {error.strerror}" for error in done.undeleted]
        raise UserError("\n  ".join(["These downloads could not be deleted. Mend that and run this again.", *lines]))


def _read_names(path: Path) -> dict[str, list[str]]:
    import webencodings

    names: dict[str, list[str]] = {"video": [], "chunk": []}
    text, _ = webencodings.decode(path.read_bytes(), "utf-8")  # in one reading, since it may be a pipe
    for number, line in enumerate(text.split("\n"), 1):
        if words := line.strip().split(maxsplit=1):
            if len(words) < 2 or words[0] not in names:
                raise UserError(f"Line {number} of {path} is neither `video NAME` nor `chunk ID`.")
            names[words[0]].append(words[1])
    return names


def _left_behind(deletion: "DeletionPlan") -> Iterator[str]:
    yield from (f"downloads that were kept in {folder}, which is not there now" for folder in deletion.missing_folders)
    yield from (f"{path}, which has the video's name but which avgaze did not make" for path in deletion.users_files)
    for record in deletion.look_alikes[:_NAMED]:
        yield f"{record.video_id} ({record.source}), which looks like the same footage: forget it too if it is"


def _summary(deletion: "DeletionPlan", holds: str) -> str:
    """Say in one line what happened."""
    unknown = ", ".join(without_secrets(video, video) for video in deletion.unknown)
    only_barred = f"Nothing matched {unknown}, so it is only barred from later builds. " * bool(unknown)
    if deletion.chunks or deletion.records or deletion.files:
        return f"Forgotten: {deletion.chunks:,} chunks were deleted. {only_barred}{holds}"
    return f"{only_barred or 'Nothing matched: it is barred already, and none of it is left here. '}{holds}"


def confirm(warning: str, yes: bool) -> None:
    """Ask the user whether to go on, unless `yes` is set. Raises UserError if they decline."""
    try:
        if yes or typer.confirm(f"{warning} Go on?", err=True):
            return
    except typer.Abort:
        print(file=sys.stderr)
    raise UserError("Nothing was changed. --yes goes on without asking.")


def _intentions(deletion: "DeletionPlan", manifest: Manifest, has_damaged_files: bool) -> Iterator[str]:
    if deletion.records or deletion.rows or deletion.files:
        yield "This will delete:"
    for version in manifest.versions.values():
        if rows := sum(deletion.rows.get(shard.path, 0) for shard in version.shards):
            aside = sum(deletion.rows.get(shard.path, 0) for shard in version.shards if shard.set_aside)
            yield f"  {rows:,} chunks of {version.name}" + (f", {aside:,} of them set aside" if aside else "")
    if sources := [record.source for record in deletion.records]:
        yield f"  the ledger's records of {_first_of(sources)}"
    if deletion.reports:
        yield f"  every report ({len(deletion.reports):,}), which `avgaze report` and `avgaze diff` can write again"
    if deletion.examples:
        yield f"  {len(deletion.examples):,} pictures of dropped windows"
    if deletion.work:
        yield f"  {len(deletion.work):,} files of work in progress"
    yield from (f"  {path}" for path in deletion.downloads)
    if has_damaged_files:
        yield f"Any file in {DAMAGED}/ that may hold the video will be deleted."
    for video in deletion.unknown:
        yield f"The corpus has no record of {without_secrets(video, video)}: it was never built, or it is misspelt."
    if deletion.new_names:
        yield f"Later builds will leave out: {_first_of(sorted(deletion.new_names))}"


def _first_of(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
