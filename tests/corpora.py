"""Building and reading corpora in tests."""

import logging
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import imageio_ffmpeg
import pyarrow.parquet as pq

from avgaze.flows.settings import Settings
from avgaze.pipeline.corpus.ledger import read_ledger
from avgaze.pipeline.corpus.snapshot import holds_corpus, open_corpus
from avgaze.pipeline.execution.local import local_executor
from avgaze.pipeline.relabel.run import relabel_corpus
from avgaze.pipeline.stages.build import build_corpus

AVGAZE = str(Path(sys.executable).with_name("avgaze"))


def avgaze(*args, check=True, **options):
    """The installed command. One that runs a flow costs five seconds, so prefer `build`."""
    done = subprocess.run([AVGAZE, *map(str, args)], capture_output=True, text=True, timeout=900, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def ffmpeg(*args):
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-nostdin", "-y", *map(str, args)], check=True)


@contextmanager
def logged(notes):
    """Collects what avgaze tells the user meanwhile."""
    logger, handler = logging.getLogger("avgaze"), logging.Handler(logging.INFO)
    handler.emit = lambda record: notes.append(record.getMessage())
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield notes
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def build(out, *inputs, executor=local_executor, monitor=None, **settings):
    """The real build with real workers, less Prefect. Returns what it told the user.

    A new corpus has no speaker check unless it is asked for, since most test clips are too short to judge.
    """
    if not holds_corpus(Path(out)):
        settings.setdefault("speaker_check", False)
    with logged([]) as notes:
        build_corpus(inputs, out, Settings(**{"workers": 1} | settings), monitor, executor)
    return notes


def relabel(corpus, **settings):
    """The real relabel with real workers, less Prefect."""
    return relabel_corpus(corpus, Settings(**{"workers": 1} | settings))


def rows(corpus):
    """The current version's rows in order of ID, as any reader of the folder finds them."""
    folder = Path(corpus, open_corpus(corpus).manifest.version.folder)
    shards = [shard for split in ("train", "validation", "test") for shard in folder.glob(f"{split}/*.parquet")]
    found = [row | {"split": shard.parent.name} for shard in shards for row in pq.read_table(shard).to_pylist()]
    return sorted(found, key=lambda row: row["chunk_id"])


def outcomes(corpus):
    """Each clip's outcome, by its file name or its line in a list."""
    return {record.source: record.outcome for record in read_ledger(open_corpus(corpus)).values()}
