"""What a flow leaves behind for people to look at."""

from pathlib import Path

from prefect.artifacts import create_markdown_artifact

from avgaze.pipeline.corpus.manifest import manifest_path
from avgaze.pipeline.corpus.reports import REPORTS
from avgaze.pipeline.corpus.snapshot import Snapshot


def leave_report(corpus: Snapshot, version: str | None = None) -> Path:
    """Bring the version's page up to date, and link it from an artifact of the running flow."""
    manifest = corpus.manifest
    shown = manifest.versions[version or manifest.current]
    page = Path(corpus.root.path, REPORTS, f"{shown.name}.html")
    # A page costs a pass over every frame, which a run that committed nothing should not pay.
    if not page.exists() or page.stat().st_mtime <= (corpus.root / manifest_path(manifest.number)).stat().st_mtime:
        from avgaze.pipeline.quality.report import write_report

        write_report(corpus, shown.name)
    rows = "\n".join(f"| {outcome} | {count:,} |" for outcome, count in manifest.funnel.clips.items())
    summary = f"Version {shown.name} holds {shown.chunks:,} chunks. Open the [report](<{page.as_uri()}>)."
    create_markdown_artifact(f"{summary}\n\n| Outcome | Clips |\n|---|--:|\n{rows}", key="report")
    return page
