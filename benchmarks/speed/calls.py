"""The Python calls that are timed. Each runs in a new process, so each imports what it needs."""

import time
import timeit
from pathlib import Path
from statistics import median

import avgaze

DATASET_COLUMNS = ["frames", "fbank", "head_pose", "gaze"]  # what a model needs, and what `datasets` is best at
BATCH_CHUNKS = 32


def build(videos: Path, corpus: Path) -> None:
    avgaze.build([videos], corpus)


def relabel(corpus: Path) -> None:
    avgaze.relabel(corpus, avgaze.RelabelConfig(force=True))


def train(corpus: Path, settings: dict[str, object], out: Path) -> None:
    avgaze.train(corpus, avgaze.TrainConfig(**settings), out)


def read(corpus: Path, columns: list[str] | None) -> float:
    """Time the best of three readings, which has no imports left to make."""
    return min(timeit.repeat(lambda: avgaze.open_corpus(corpus).read(columns), number=1, repeat=3))


def chunk_dataset_epoch(corpus: Path, rounds: int, stacked: bool) -> float:
    """Time the first epoch of a `ChunkDataset`, which is its slowest."""
    datasets = (avgaze.ChunkDataset(corpus, "train", columns=DATASET_COLUMNS) for _ in range(rounds))
    return median(_epoch(dataset, stacked) for dataset in datasets)


def hugging_face_epoch(shards: list[Path], cache: Path, rounds: int, stacked: bool) -> float:
    """Time an epoch of Hugging Face `datasets`, which gives the same tensors. Filling its cache is not counted."""
    import datasets

    whole = datasets.Dataset.from_parquet(list(map(str, shards)), cache_dir=str(cache))
    return median(_epoch(whole.select_columns(DATASET_COLUMNS).with_format("torch"), stacked) for _ in range(rounds))


def trainer_epoch(corpus: Path) -> float:
    """Time an epoch of the trainer's own loader, at the default size, with no model."""
    from avgaze.trainer.architecture import Architecture
    from avgaze.trainer.data.index import read_index
    from avgaze.trainer.data.loading import Batches
    from avgaze.trainer.data.order import SamplerConfig
    from avgaze.trainer.settings import TrainSettings

    _use_one_thread()
    snapshot, began = avgaze.open_corpus(corpus).snapshot, time.monotonic()
    architecture = Architecture.of(TrainSettings(), snapshot.manifest.recipe.shape)
    sampler = SamplerConfig(BATCH_CHUNKS, seed=0, mirror=True)
    for _ in Batches(snapshot, "train", read_index(snapshot, "train"), architecture, sampler).epoch():
        pass
    return time.monotonic() - began


def _epoch(dataset: object, stacked: bool) -> float:
    """With `stacked`, torch copies each batch into one tensor, which costs the same whatever read it."""
    from torch.utils.data import DataLoader

    _use_one_thread()
    began = time.monotonic()
    for _ in DataLoader(dataset, BATCH_CHUNKS, shuffle=True, collate_fn=None if stacked else list):
        pass
    return time.monotonic() - began


def _use_one_thread() -> None:
    """As in a loading process."""
    import cv2
    import torch

    cv2.setNumThreads(1)
    torch.set_num_threads(1)
