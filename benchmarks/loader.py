"""The training loader alone, on one core, as a ratio to bare JPEG decoding: python benchmarks/loader.py CORPUS"""

import itertools
import resource
import sys
import time

import cv2
import torch

from avgaze.pipeline.corpus.columns import jpegs_of
from avgaze.pipeline.corpus.reading import row_groups
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.crops import decode_jpeg
from avgaze.trainer.architecture import Architecture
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


if __name__ == "__main__":
    main(sys.argv[1])
