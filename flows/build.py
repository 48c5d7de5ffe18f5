"""The `build` flow."""

import contextlib
from pathlib import Path

from avgaze.flows.artifacts import leave_funnel, link_report
from avgaze.flows.building import build_and_report
from avgaze.flows.pipeline_flow import current_monitor, pipeline_flow, resolve_settings
from avgaze.flows.settings import BuildConfig
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.stages.build import BuildResult


@pipeline_flow()
def build(inputs: list[str | Path], out: Path, settings: BuildConfig | None = None) -> BuildResult:
    """Turn video into labelled chunks. The same call resumes a build that was stopped, and adds what is new.

    Args:
        inputs: Video files, folders or tables of them, or AVSpeech lists. Each is a path or an fsspec URL.
        out: The corpus's folder: new, empty, or a corpus to extend.
        settings: Named as the flags of `avgaze build` are. A dict will do.
    """
    resolved = resolve_settings(settings)
    try:
        result, page = build_and_report(inputs, out, resolved, current_monitor())
    except (UserError, KeyboardInterrupt):
        with contextlib.suppress(UserError, OSError):  # there may be no corpus yet
            leave_funnel(open_corpus(out))
        raise
    leave_funnel(open_corpus(out), result.version, result.clips)
    link_report(page)
    return result
