"""What a relabel's driver costs when the labelers answer at once: python -m benchmarks.relabel 4000

Needs 300 kB of temporary disk a chunk.
"""

import argparse
import functools
import pickle
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa

from avgaze.flows.settings import Settings
from avgaze.labelers.choice import PRESETS
from avgaze.labelers.loading import fingerprints
from avgaze.pipeline.corpus.columns import labels_of
from avgaze.pipeline.corpus.splits import split_of
from avgaze.pipeline.corpus.writer import open_writer
from avgaze.pipeline.relabel.run import relabel_corpus
from tests.made_corpora import commit_version, video_rows

CHUNKS_A_VIDEO = 10


def generate(chunks: int, root: Path) -> None:
    rows = video_rows("", CHUNKS_A_VIDEO)

    def named(video_id: str) -> pa.Table:
        chunk_ids = pa.array([f"{video_id}-{at}" for at in range(CHUNKS_A_VIDEO)])
        return rows.set_column(0, "chunk_id", chunk_ids).set_column(1, "video_id", pa.repeat(video_id, len(rows)))

    commit_version(root, ((split_of(str(n)), named(f"{n:011d}")) for n in range(chunks // CHUNKS_A_VIDEO)))
    with open_writer(root, "benchmark") as writer:
        manifest = writer.snapshot.manifest
        manifest.version.fingerprints = fingerprints(PRESETS["embedded"], None, "cpu")
        writer.commit(manifest)


class InstantGpu:
    """An executor that answers at once, so that only the driver's work is left. Jobs and answers are still pickled."""

    workers, processes_per_device = 16, 12
    label_devices = ["cuda:0"] * processes_per_device

    def run_labelers(self, function, job):
        pickle.dumps((function, job))
        return pickle.loads(_pickled_answer(len(job.jpegs)))

    def close(self) -> None:
        pass


@functools.cache
def _pickled_answer(chunks: int) -> bytes:
    return pickle.dumps((labels_of(video_rows("", chunks)), []))


def measure(chunks: int, folder: Path) -> None:
    generate(chunks, root := folder / "corpus")
    start = time.process_time()
    relabel_corpus(root, Settings(force=True), open_executor=lambda _: nullcontext(InstantGpu()))
    print(f"{chunks:,} chunks: {(time.process_time() - start) / chunks * 1000:.2f} ms of CPU a chunk")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chunks", type=int, nargs="+")
    for count in parser.parse_args().chunks:
        with tempfile.TemporaryDirectory() as scratch:
            measure(count, Path(scratch))
