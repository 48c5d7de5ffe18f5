"""What a flow leaves behind for people to look at."""

from pathlib import Path

from prefect.artifacts import create_markdown_artifact

from pipeline.corpus.snapshot import Snapshot


def leave_report(corpus: Snapshot, version: str | None = None) -> Path:
    """Write the version's page, and link it from an artifact of the running flow."""
    from pipeline.report import write_report

    page, manifest = write_report(corpus, version), corpus.manifest
    shown = manifest.versions[version or manifest.current]
    rows = "\n".join(f"| {outcome} | {count:,} |" for outcome, count in manifest.funnel.clips.items())
    summary = f"Version {shown.name} holds {shown.chunks:,} chunks. Open the [report](<{page.as_uri()}>)."
    create_markdown_artifact(f"{summary}\n\n| Outcome | Clips |\n|---|--:|\n{rows}", key="report")
    return page
