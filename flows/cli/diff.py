"""`avgaze diff`."""

import json
from typing import Annotated

import typer
from rich.table import Column, Table

from avgaze.flows.cli import console
from avgaze.flows.cli.options import takes_settings
from avgaze.flows.cli.status import Corpus
from avgaze.flows.settings import Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.manifest import Manifest, version_named
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.settings import GateSettings


@takes_settings(GateSettings)
def diff(
    corpus: Corpus,
    settings: Settings,
    old: Annotated[str | None, typer.Argument(help="Default: the version that NEW was made from.")] = None,
    new: Annotated[str | None, typer.Argument(help="Default: the newest version.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Compare the labels of two versions, and draw the chunks that moved most."""
    snapshot = open_corpus(corpus)
    from avgaze.pipeline.corpus.reports import diff_sheet_path, report_output
    from avgaze.pipeline.quality.drift import measure_drift, objections, summarise, tables
    from avgaze.pipeline.quality.drift_sheet import write_drift_sheet
    from avgaze.pipeline.relabel.plan import changes

    before, after = (version_named(snapshot.manifest, name) for name in _pair(snapshot.manifest, old, new))
    report_output(snapshot, diff_sheet_path(snapshot, before.name, after.name)).check()
    drift = measure_drift(snapshot, before, after)
    changed, errors, frames = changes(before, after), objections(drift, settings), write_drift_sheet(snapshot, drift)
    if as_json:
        facts = {"changes": changed, "objections": errors, "pictures": str(frames) if frames else None}
        print(json.dumps(drift.model_dump() | facts, indent=2))
        return
    console.out.print(f"Changed: {'; '.join(changed) or 'no labeler and no setting'}.\n{summarise(drift)}\n")
    for (first, *others), *rows in tables(drift):
        table = Table(first, *(Column(title, justify="right") for title in others), box=None, pad_edge=False)
        for row in rows:
            table.add_row(*row)
        console.out.print(table, "")
    console.out.print(
        "\n  ".join(["Beyond the drift gate's limits:", *errors]) if errors else "Within the gate's limits."
    )
    if frames:
        console.out.print(f"Those that moved most: {frames}")


def _pair(manifest: Manifest, old: str | None, new: str | None) -> tuple[str, str]:
    others = [name for name in manifest.versions if name != old]
    if not (old and new) and len(manifest.versions) < 2:
        raise UserError(f"The corpus has only {manifest.current}. `avgaze relabel` makes another version.")
    if old:
        return old, new or others[-1]
    parent = manifest.versions[others[-1]].parent
    return parent if parent in others else others[-2], others[-1]
