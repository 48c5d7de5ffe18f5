"""The `build` flow."""

import contextlib
import time
from pathlib import Path

from avgaze.flows.artifacts import leave_funnel, leave_report
from avgaze.flows.executors import choose_executor
from avgaze.flows.pipeline_flow import current_monitor, pipeline_flow, resolve_settings
from avgaze.flows.redaction import hide_credentials
from avgaze.flows.results import results
from avgaze.flows.settings import BuildConfig
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import is_url
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.stages.build import BuildResult, build_corpus


@pipeline_flow()
def build(inputs: list[str | Path], out: Path, settings: BuildConfig | None = None) -> BuildResult:
    """Turn video into labelled chunks. The same call resumes a build that was stopped, and adds what is new.

    Args:
        inputs: Video files, folders or tables of them, or AVSpeech lists. Each is a path or an fsspec URL.
        out: The corpus's folder: new, empty, or a corpus to extend.
        settings: Named as the flags of `avgaze build` are. A dict will do.
    """
    for url in filter(is_url, map(str, inputs)):
        hide_credentials(url)
    began, resolved = time.monotonic(), resolve_settings(settings)
    try:
        result = build_corpus(inputs, out, resolved, current_monitor(), choose_executor(resolved))
    except (UserError, KeyboardInterrupt):
        with contextlib.suppress(UserError, OSError):  # there may be no corpus yet
            leave_funnel(open_corpus(out))
        raise
    corpus = open_corpus(out)
    leave_funnel(corpus, result.version, result.clips)
    page = leave_report(corpus, result.version)
    clips = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(result.clips.items(), key=lambda c: -c[1]))
    results.info(
        f"Added {result.chunks_added:,} chunks in {time.monotonic() - began:.0f} s; {out} holds {result.chunks:,}.\n"
        f"Clips in this run: {clips or 'none was new'}.\n"
        f"Look at the chunks: {page}"
    )
    return result
