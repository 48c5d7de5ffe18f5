"""The page that a flow leaves in the corpus."""

from pathlib import Path

from avgaze.pipeline.corpus.manifest import manifest_path
from avgaze.pipeline.corpus.reports import REPORTS
from avgaze.pipeline.corpus.snapshot import Snapshot


def updated_page(corpus: Snapshot, version: str) -> Path:
    """Bring the version's page up to date, and return its path."""
    page = Path(corpus.root.path, REPORTS, f"{version}.html")
    committed = (corpus.root / manifest_path(corpus.manifest.number)).stat().st_mtime
    # A page costs a pass over every frame, which a run that committed nothing should not pay.
    if not page.exists() or page.stat().st_mtime <= committed:
        from avgaze.pipeline.quality.report import write_report

        write_report(corpus, version)
    return page
