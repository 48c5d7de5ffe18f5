"""The work of the `build` flow. It has no Prefect in it, so that a command with no server need not import that."""

import time
from collections.abc import Sequence
from pathlib import Path

from avgaze.flows.executors import choose_executor
from avgaze.flows.pages import updated_page
from avgaze.flows.redaction import hide_credentials
from avgaze.flows.results import results
from avgaze.flows.settings import Settings
from avgaze.pipeline.corpus.layout import is_url
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.stages.build import BuildResult, build_corpus


def build_and_report(
    inputs: Sequence[str | Path], out: Path, settings: Settings, monitor: Monitor
) -> tuple[BuildResult, Path]:
    """Build, bring the corpus's page up to date, and log what was done. Returns the result and the page."""
    for url in filter(is_url, map(str, inputs)):
        hide_credentials(url)
    began = time.monotonic()
    result = build_corpus(inputs, out, settings, monitor, choose_executor(settings))
    page = updated_page(open_corpus(out), result.version)
    clips = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(result.clips.items(), key=lambda c: -c[1]))
    results.info(
        f"Added {result.chunks_added:,} chunks in {time.monotonic() - began:.0f} s; {out} holds {result.chunks:,}.\n"
        f"Clips in this run: {clips or 'none was new'}.\n"
        f"Look at the chunks: {page}"
    )
    return result, page
