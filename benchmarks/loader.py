"""Reading a corpus on one core, in CPU time: python benchmarks/loader.py CORPUS

The trainer's loader is put beside bare JPEG decoding, ChunkDataset beside Hugging Face `datasets`, and Corpus.read
beside plain pyarrow.
"""

import functools
import itertools
import resource
import sys
import tempfile
import time
import timeit

import cv2
import datasets
import numpy as np
import psutil
import pyarrow.parquet as pq
import torch
from torch.utils.data import DataLoader, Dataset

from avgaze.pipeline.corpus.columns import jpegs_of
from avgaze.pipeline.corpus.reader import Corpus
from avgaze.pipeline.corpus.reading import row_groups
from avgaze.pipeline.corpus.snapshot import Snapshot, open_corpus
from avgaze.pipeline.crops import decode_jpeg
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.data.dataset import ChunkDataset
from avgaze.trainer.data.index import read_index
from avgaze.trainer.data.loading import Batches
from avgaze.trainer.data.order import SamplerConfig

STEPS = 96  # three windows
ROUNDS = 3
TEXT = ("chunk_id", "video_id", "source", "group_id")


def time_trainer(corpus: Snapshot) -> None:
    shape = corpus.manifest.recipe.shape
    index = read_index(corpus, "train")
    clips = jpegs_of(next(row_groups(corpus, corpus.manifest.version.shards_of("train")[0], ["frames"]))) * 10
    began = time.process_time()
    for jpeg in (jpeg for clip in clips for jpeg in clip):
        decode_jpeg(jpeg)
    bare = len(clips) / (time.process_time() - began)
    print(f"Decoding JPEGs alone: {bare:.0f} chunks a second of CPU time")

    for side_px in (224, 64):
        architecture = Architecture(variant="audio-visual", frames=min(7, shape.frames), input_px=side_px)
        sampler, chunks, began = SamplerConfig(32, seed=0, mirror=True), 0, time.process_time()
        # A new loader each epoch, or a small corpus would be served from its window.
        epochs = (Batches(corpus, "train", index, architecture, sampler).epoch(number) for number in itertools.count())
        for batch in itertools.islice(itertools.chain.from_iterable(epochs), STEPS):
            chunks += len(batch.rows)
        rate = chunks / (time.process_time() - began)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"Loader at {side_px} px: {rate:.0f} chunks a second, {rate / bare:.2f} of that; peak {peak_mb:.0f} MB")


def time_datasets(corpus: Snapshot) -> None:
    """Time whole epochs of ChunkDataset and of Hugging Face `datasets`, which give the same tensors.

    `datasets` first copies the shards into its cache. That is timed apart, and is not counted against it.
    """
    shards = corpus.manifest.version.shards_of("train")
    chunks, stored_bytes = sum(shard.chunks for shard in shards), sum(shard.size_bytes for shard in shards)
    with tempfile.TemporaryDirectory() as cache:
        began = time.process_time()
        whole = datasets.Dataset.from_parquet([str(corpus.root / shard.path) for shard in shards], cache_dir=cache)
        print(f"datasets fills its cache at {chunks / (time.process_time() - began):.0f} chunks a second")
        numbers = [name for name in whole.column_names if name not in TEXT]
        for columns in (numbers, ["frames", "fbank", "head_pose", "gaze"]):
            theirs = whole.select_columns(columns).with_format("torch")
            new_dataset = functools.partial(ChunkDataset, Corpus(corpus), "train", columns=columns)
            for name, value in new_dataset()[chunks // 2].items():
                torch.testing.assert_close(value, theirs[chunks // 2][name], check_dtype=False, equal_nan=True)
            for shuffle, stacked in ((False, False), (True, False), (True, True)):
                rounds = []
                for _ in range(ROUNDS):
                    ours = new_dataset()
                    rounds.append([epoch(one, shuffle, stacked) for one in (ours, ours, theirs)])
                (first, first_bytes), (later, later_bytes), (peer, _) = np.median(rounds, axis=0)
                print(
                    f"{len(columns)} columns, {'shuffled' if shuffle else 'in order'}{', stacked' * stacked}: "
                    f"datasets {chunks / peer:.0f} chunks a second; "
                    f"ChunkDataset {peer / first:.2f} × that in its first epoch and "
                    f"{peer / later:.2f} × later, reading {first_bytes / stored_bytes:.1f} and "
                    f"{later_bytes / stored_bytes:.1f} × the shards' size"
                )


def epoch(dataset: Dataset, shuffle: bool, stacked: bool) -> tuple[float, int]:
    """The CPU seconds of one epoch in batches of 32, and the bytes that it read.

    `stacked` adds torch's default collation, which costs both datasets the same.
    """
    began, read = time.process_time(), psutil.Process().io_counters().read_chars
    for _ in DataLoader(dataset, 32, shuffle, collate_fn=None if stacked else list):
        pass
    return time.process_time() - began, psutil.Process().io_counters().read_chars - read


def time_reading(corpus: Snapshot) -> None:
    paths = [str(corpus.root / shard.path) for shard in corpus.manifest.version.shards if not shard.set_aside]
    for columns in (None, ["chunk_id", "head_pose", "gaze"]):
        ours, plain = (
            min(
                timeit.repeat(
                    functools.partial(read, columns=columns), timer=time.process_time, number=1, repeat=ROUNDS
                )
            )
            for read in (Corpus(corpus).read, functools.partial(pq.read_table, paths, use_threads=False))
        )
        print(f"Corpus.read of {columns or 'all columns'}: {ours:.3f} s, {ours / plain:.2f} × plain pyarrow's time")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    datasets.disable_progress_bars()
    for part in (time_trainer, time_datasets, time_reading):
        part(open_corpus(sys.argv[1]))
