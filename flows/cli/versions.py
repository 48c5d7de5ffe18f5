"""`avgaze versions`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from avgaze.flows.cli import console
from avgaze.flows.cli.forget import Yes, confirm
from avgaze.flows.cli.status import Corpus
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.manifest import Version
from avgaze.pipeline.corpus.snapshot import Snapshot, open_corpus


def versions(
    corpus: Corpus,
    use: Annotated[str | None, typer.Option(help="Make this version current: a rollback, or a promotion.")] = None,
    prune: Annotated[list[str] | None, typer.Option(help="Delete this version. Repeatable.")] = None,
    keep: Annotated[int | None, typer.Option(min=1, help="Delete all but this many of the newest versions.")] = None,
    yes: Yes = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the label versions, switch between them, or prune. The current one and a chunk's last copy always stay."""
    is_change = use is not None or prune or keep
    snapshot = _change(Path(corpus), use, prune or [], keep, yes) if is_change else open_corpus(corpus)
    facts = [_facts(snapshot, version) for version in snapshot.manifest.versions.values()]
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    for one in facts:
        console.out.print(
            f"{'*' if one['current'] else ' '} {one['name']}  {one['created'][:10]}  {one['chunks']:,} chunks, "
            f"{one['set_aside']:,} set aside, {one['size_bytes'] / 1e6:,.0f} MB  "
            f"{', '.join(one['labelers'].values())}; pose_std ≤ {one['max_pose_std']:g}"
        )
        if one["held_back"] or one["rolled_back"]:
            console.out.print(f"    held back: {one['held_back']}" if one["held_back"] else "    rolled back")


def _facts(corpus: Snapshot, version: Version) -> dict[str, Any]:
    return version.model_dump(mode="json", exclude={"shards"}) | {
        "current": version.name == corpus.manifest.current,
        "path": str(corpus.root / version.folder),
        "chunks": version.chunks,
        "set_aside": sum(shard.chunks for shard in version.shards if shard.set_aside),
        "size_bytes": sum(shard.size_bytes for shard in version.shards),
    }


def _change(folder: Path, use: str | None, prune: list[str], keep: int | None, yes: bool) -> Snapshot:
    from avgaze.pipeline.relabel.history import prunable, prune_versions, use_version
    from avgaze.pipeline.repair.run import open_writer_despite_damage

    if prune and keep:
        raise UserError("Give --prune or --keep, not both.")
    with open_writer_despite_damage(folder, "versions") as writer:
        if use is not None:
            use_version(writer, use)
        if keep:
            prune, staying = prunable(writer.snapshot, list(writer.snapshot.manifest.versions)[:-keep])
            for name, reason in staying.items():
                console.err.print(f"{name} stays: {reason}.")
        if runs := list(_unfinished_runs(writer.root, prune)):
            confirm(
                f"Training has not finished in {', '.join(map(str, runs))}, and will fail without its version.", yes
            )
        if prune or keep:
            freed_bytes = prune_versions(writer, prune)
            console.err.print(f"Pruned {', '.join(prune) or 'nothing'}, which freed {freed_bytes / 1e6:,.0f} MB.")
        return writer.snapshot


def _unfinished_runs(root: Path, names: list[str]) -> Iterator[Path]:
    """Those in the trainer's default place, where a run's name starts with its version's."""
    for name in names:
        runs = root.with_name(f"{root.name}-runs").glob(f"{name}-*")
        yield from (run for run in runs if not (run / "finished").exists())
