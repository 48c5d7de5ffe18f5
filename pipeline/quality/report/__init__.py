"""One self-contained HTML page about a version of a corpus."""

from avgaze.pipeline.quality.report.page import write_report

__all__ = ["write_report"]
