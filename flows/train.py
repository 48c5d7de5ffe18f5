"""The `train` flow."""

import multiprocessing
from pathlib import Path

from avgaze.flows.artifacts import leave_artifact, markdown_table
from avgaze.flows.pipeline_flow import pipeline_flow, resolve_settings
from avgaze.flows.redaction import hide_credentials
from avgaze.flows.results import results
from avgaze.flows.settings import TrainConfig
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.trainer.settings import require_trainer


@pipeline_flow(interrupt=True)
def train(corpus: str | Path, settings: TrainConfig | None = None, out: Path | None = None) -> Path:
    """Train AV-Gaze on a corpus, and return the run's folder. The same call resumes a run that was stopped.

    Args:
        corpus: A corpus's folder or fsspec URL.
        settings: Named as the flags of `avgaze train` are. A dict will do.
        out: The run's folder. Default: one in CORPUS-runs.
    """
    require_trainer()
    hide_credentials(str(corpus))
    resolved, snapshot = resolve_settings(settings), open_corpus(corpus)
    from avgaze.trainer.training import fitting
    from avgaze.trainer.training.run import SUMMARY, read_metrics

    others = set(multiprocessing.active_children())
    try:
        folder = fitting.train(snapshot, resolved, out, resolved.device)
    except KeyboardInterrupt:
        for rank in set(multiprocessing.active_children()) - others:  # which would train on, and hold up the exit
            rank.kill()
        raise
    summary = (folder / SUMMARY).read_text("utf-8") if (folder / SUMMARY).exists() else ""  # 0.1.0 wrote none
    for line in summary.splitlines():
        results.info(line)
    if epochs := read_metrics(folder):
        rows = [[f"{epoch[name]:.4g}" for name in epochs[0]] for epoch in epochs]
        leave_artifact("training", summary.replace("\n", "\n\n") + markdown_table(list(epochs[0]), rows))
    return folder
