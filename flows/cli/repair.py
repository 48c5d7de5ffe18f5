"""The `avgaze repair` command."""

import shlex

from avgaze.flows.cli import console
from avgaze.flows.cli.forget import Yes, confirm
from avgaze.flows.cli.relabel import Folder
from avgaze.pipeline.corpus.layout import DAMAGED
from avgaze.pipeline.corpus.ledger import REOPENED


def repair(corpus: Folder, yes: Yes = False) -> None:
    """Recover from lost or damaged files, and bring each recording into one split. Shows its plan and asks first."""
    from avgaze.pipeline.repair.run import repair_corpus

    def approve(steps: list[str]) -> None:
        console.out.print("\n  ".join(["The repair will:", *steps]))
        confirm(
            f"Files that are set aside move to {corpus / DAMAGED}. A backup of a lost file is the better cure.", yes
        )

    repaired, steps = repair_corpus(corpus, approve)
    manifest = repaired.manifest
    console.out.print(
        f"{'Repaired' if steps else 'Nothing to repair'}. {corpus} holds {manifest.version.chunks:,} chunks."
    )
    if elsewhere := manifest.funnel.windows_kept - sum(shard.chunks for shard in manifest.version.shards):
        console.out.print(f"Other versions hold {elsewhere:,} more. `avgaze relabel` takes them in, with no video.")
    if reopened := manifest.funnel.clips.get(REOPENED):
        console.out.print(
            f"Next: avgaze build INPUT... --out {shlex.quote(str(corpus))}, for {reopened:,} reopened clips"
        )
