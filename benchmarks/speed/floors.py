"""The work that a job cannot do without. Each runs in a new process, so each imports what it needs."""

import hashlib
import itertools
import os
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

SAMPLE_FRAMES = 2000  # a floor for more frames is worked out from this many


def hash_files(paths: list[Path], copy_to: Path | None = None) -> None:
    """Work out each file's SHA-256, and perhaps write a durable copy of it."""
    for path in paths:
        hashlib.sha256(data := path.read_bytes())
        if copy_to:
            with (copy_to / f"{path.parent.name}-{path.name}").open("wb") as copy:
                copy.write(data)
                os.fsync(copy.fileno())


def read_parquet(shards: list[Path], columns: list[str] | None) -> float:
    """Time plain pyarrow on one thread, at its best of three."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def read() -> pa.Table:
        return pa.concat_tables(pq.ParquetFile(shard).read(columns, use_threads=False) for shard in shards)

    return min(timeit.repeat(read, number=1, repeat=3))


def decode_frames(shards: list[Path], count: int, find_landmarks: bool = False) -> float:
    """Time the decoding of so many stored frames on one thread, and perhaps one pass of Face Mesh over each."""
    import cv2

    from avgaze.labelers.embedded import load_embedded
    from avgaze.labelers.faces import Region
    from avgaze.pipeline.crops import decode_jpeg

    cv2.setNumThreads(1)
    jpegs, landmarks = list(itertools.islice(_jpegs_in(shards), SAMPLE_FRAMES)), load_embedded().landmarks
    began = time.monotonic()
    for jpeg in jpegs:
        image = decode_jpeg(jpeg)
        if find_landmarks:
            landmarks.locate([image], [Region((64, 64, 192, 192))])
    return (time.monotonic() - began) * count / len(jpegs)


def find_faces(pictures: list[Path]) -> None:
    """Decode each picture, and pass it once through the detector and once through Face Mesh."""
    import cv2

    from avgaze.labelers.embedded import load_embedded
    from avgaze.labelers.faces import Region

    cv2.setNumThreads(1)
    labelers = load_embedded()
    for path in pictures:
        image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        labelers.detector.detect([image], max(image.shape))  # a face that large needs a single pass
        labelers.landmarks.locate([image], [Region((64, 64, 192, 192))])


def run_model(batch_chunks: int, trained_chunks: int, predicted_chunks: int) -> None:
    """Run the default model on one batch in memory: forward and backward for some chunks, and forward for others."""
    import torch

    from avgaze.pipeline.chunk import PAPER_SHAPE
    from avgaze.trainer.architecture import Architecture
    from avgaze.trainer.model import AVGaze
    from avgaze.trainer.settings import TrainSettings

    model = AVGaze(architecture := Architecture.of(TrainSettings(), PAPER_SHAPE))
    side_px, fbank = architecture.input_px, torch.randn(batch_chunks, *PAPER_SHAPE.fbank_shape)
    frames = (255 * torch.rand(batch_chunks, architecture.frames, side_px, side_px, 3)).movedim(-1, 2)
    for _ in range(trained_chunks // batch_chunks):
        sum(part.sum() for part in model(frames, fbank)).backward()
    with torch.inference_mode():
        for _ in range(predicted_chunks // batch_chunks):
            model.eval()(frames, fbank)


def _jpegs_in(shards: list[Path]) -> Iterator[bytes]:
    import pyarrow.parquet as pq

    for shard in shards:
        for batch in pq.ParquetFile(shard).iter_batches(32, columns=["frames"], use_threads=False):
            yield from batch["frames"].flatten().field("bytes").to_pylist()
