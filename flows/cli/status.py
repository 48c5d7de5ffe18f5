"""`avgaze status` and `avgaze verify`."""

import json
from typing import Annotated, Any

import typer
from rich.table import Table

from avgaze.flows.cli import console
from avgaze.pipeline.corpus.ledger import DONE, read_ledger
from avgaze.pipeline.corpus.manifest import SPLITS
from avgaze.pipeline.corpus.outcomes import OUTCOMES
from avgaze.pipeline.corpus.snapshot import (
    DamagedCorpus,
    Snapshot,
    open_corpus,
    require_no_evident_damage,
    without_secrets,
)

Corpus = Annotated[str, typer.Argument(help="A corpus's folder or fsspec URL.")]

_WARNINGS_SHOWN = 20


def status(
    corpus: Corpus,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    clips: Annotated[bool, typer.Option("--clips", help="Name each clip that gave no chunk, and why.")] = False,
) -> None:
    """Show the funnel from inputs to chunks."""
    snapshot = open_corpus(corpus)
    require_no_evident_damage(snapshot)
    facts = _facts(snapshot)
    if clips:
        fields = {"source", "video_id", "outcome", "detail", "open"}
        facts["lost_clips"] = [
            r.model_dump(include=fields) | {"source": r.source + r.part}
            for r in read_ledger(snapshot).values()
            if r.outcome != DONE
        ]
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    labelers = ", ".join(facts["labelers"].values())
    console.out.print(
        f"Version {facts['version']}: {labelers}; pose_std ≤ {facts['max_pose_std']:g}\n{facts['path']}\n"
    )
    if export := snapshot.manifest.version.export:
        console.out.print(f"Exported from {export}\n")
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True)
    table.add_column(justify="right", no_wrap=True)
    windows = facts["windows_dropped"] | {"stored": facts["windows_stored"]}
    chunks = facts["splits"] | ({"set aside": facts["set_aside"]} if facts["set_aside"] else {})
    for title, counts, total in (
        ("Clips", facts["clips"], sum(facts["clips"].values())),
        ("Windows", windows, sum(windows.values())),
        ("Chunks", chunks, facts["chunks"]),
    ):
        table.add_row(title, f"{total:,}", style="bold")
        for name, count in counts.items():
            table.add_row(f"  {name}", f"{count:,}", OUTCOMES.get(name, ""))
    console.out.print(table)
    for clip in facts.get("lost_clips", []):
        video = f" ({clip['video_id']})" if " line " in clip["source"] and clip["video_id"] else ""
        console.out.print(f"{clip['source']}{video}: {clip['outcome']}: {clip['detail'] or OUTCOMES[clip['outcome']]}")


def _facts(corpus: Snapshot) -> dict[str, Any]:
    manifest, version = corpus.manifest, corpus.manifest.version

    def in_order(counts: dict[str, int]) -> dict[str, int]:
        return {name: counts[name] for name in [*OUTCOMES, *counts] if name in counts}

    return {
        "format": manifest.format,
        "manifest": manifest.number,
        "version": version.name,
        "path": without_secrets(str(corpus.root / version.folder), str(corpus.root)),
        "labelers": version.labelers.model_dump(),
        "max_pose_std": version.max_pose_std,
        "export": version.export and version.export.model_dump(mode="json"),
        "chunks": version.chunks,
        "splits": {split: sum(shard.chunks for shard in version.shards_of(split)) for split in SPLITS},
        "set_aside": sum(shard.chunks for shard in version.shards if shard.set_aside),
        "clips": in_order(manifest.funnel.clips),
        "windows_stored": manifest.funnel.windows_kept,
        "windows_dropped": in_order(manifest.funnel.windows_dropped),
    }


def verify(corpus: Corpus) -> None:
    """Check every file's checksum and every row's invariants, in all versions."""
    from avgaze.pipeline.quality.verification import verify_corpus

    snapshot = open_corpus(corpus)
    findings = verify_corpus(snapshot)
    for warning in _first_few(findings.warnings):
        console.err.print(f"Warning: {warning}", style="yellow")
    if findings.errors:
        raise DamagedCorpus(snapshot.root, findings.errors)
    shards = snapshot.manifest.shards
    console.out.print(f"No fault found in {sum(shard.chunks for shard in shards):,} rows in {len(shards):,} shards.")


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - _WARNINGS_SHOWN
    return lines[:_WARNINGS_SHOWN] + ([f"and {more:,} more"] if more > 0 else [])
