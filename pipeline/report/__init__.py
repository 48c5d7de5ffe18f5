"""One self-contained HTML page about a version of a corpus."""

from pipeline.report.page import write_report

__all__ = ["write_report"]
