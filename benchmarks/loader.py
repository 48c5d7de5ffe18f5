"""The trainer's loader and ChunkDataset on one core, beside bare JPEG decoding: python benchmarks/loader.py CORPUS"""

import itertools
import resource
import sys
import time

import cv2
import psutil
import torch
from torch.utils.data import DataLoader

from avgaze.pipeline.corpus.columns import jpegs_of
from avgaze.pipeline.corpus.reading import row_groups
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.crops import decode_jpeg
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.data.dataset import ChunkDataset
from avgaze.trainer.data.index import read_index
from avgaze.trainer.data.loading import Batches
from avgaze.trainer.data.order import SamplerConfig

STEPS = 96  # three windows


def main(location: str) -> None:
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    corpus = open_corpus(location)
    index = read_index(corpus, "train")
    clips = jpegs_of(next(row_groups(corpus, corpus.manifest.version.shards_of("train")[0], ["frames"]))) * 10
    began = time.process_time()
    for jpeg in (jpeg for clip in clips for jpeg in clip):
        decode_jpeg(jpeg)
    bare = len(clips) / (time.process_time() - began)
    print(f"Decoding JPEGs alone: {bare:.0f} chunks a second of CPU time")

    for side_px in (224, 64):
        architecture = Architecture(variant="audio-visual", frames=7, input_px=side_px)
        sampler, chunks, began = SamplerConfig(32, seed=0, mirror=True), 0, time.process_time()
        # A new loader each epoch, or a small corpus would be served from its window.
        epochs = (Batches(corpus, "train", index, architecture, sampler).epoch(number) for number in itertools.count())
        for batch in itertools.islice(itertools.chain.from_iterable(epochs), STEPS):
            chunks += len(batch.rows)
        rate = chunks / (time.process_time() - began)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"Loader at {side_px} px: {rate:.0f} chunks a second, {rate / bare:.2f} of that; peak {peak_mb:.0f} MB")

    loader = DataLoader(dataset := ChunkDataset(location, "train"), 32, shuffle=True)
    stored = sum(shard.size_bytes for shard in corpus.manifest.version.shards_of("train"))
    for epoch in ("first", "second"):
        began, read = time.process_time(), psutil.Process().io_counters().read_chars
        for _ in loader:
            pass
        rate = len(dataset) / (time.process_time() - began)
        share = (psutil.Process().io_counters().read_chars - read) / stored
        print(f"ChunkDataset, shuffled, {epoch} epoch: {rate:.0f} chunks a second; read {share:.2f} × the shards' size")


if __name__ == "__main__":
    main(sys.argv[1])
