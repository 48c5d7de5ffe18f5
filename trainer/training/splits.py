"""The chunks that a run learns from and validates on: those that it began with, less any that have gone since."""

import logging
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Floats
from avgaze.pipeline.corpus.files import atomic_file
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.corpus.reader import refreshed
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.trainer.data.index import Index, id_digests, meets, read_index
from avgaze.trainer.settings import TrainSettings

logger = logging.getLogger(__name__)

CHUNKS = "chunks.npz"
USED_SPLITS: tuple[Split, ...] = ("train", "validation")


class FirstChunks(NamedTuple):
    """The digests of the chunks that a run began with. They find its rows again in shards that were rewritten."""

    train: NDArray[np.int64]
    validation: NDArray[np.int64]


@dataclass(frozen=True)
class Splits:
    """The rows that a run now trains and validates on."""

    corpus: Snapshot  # whose shards the indexes point into
    train: Index
    validation: Index
    first: FirstChunks

    def is_stale(self) -> bool:
        """Tell whether one of these rows has been forgotten, or one of these shards replaced. Raises ReadError."""
        now = refreshed(self.corpus, USED_SPLITS)
        is_replaced = now.manifest.number != self.corpus.manifest.number
        return is_replaced or not all(_is_allowed(now, index).all() for index in (self.train, self.validation))

    def describe_losses(self) -> str | None:
        """Say how many chunks the run has lost since it began, or return None if it has lost none."""
        train, validation = len(self.first.train) - len(self.train), len(self.first.validation) - len(self.validation)
        return f"{train:,} training and {validation:,} validation chunks" if train or validation else None


def read_splits(corpus: Snapshot, settings: TrainSettings, first: FirstChunks | None = None) -> Splits:
    """Read the rows to train and validate on. Raises UserError if there are too few."""
    train, validation = (read_index(corpus, split) for split in USED_SPLITS)
    least = 2 * settings.ranks  # batch normalisation needs two chunks
    if first is None:
        first = _first_chunks(corpus, train, validation, settings, least)
    train, validation = (
        index.where(np.isin(index.chunk_digests, digests) & _is_allowed(corpus, index))
        for index, digests in zip((train, validation), first, strict=True)
    )
    if len(train) < least or len(validation) < settings.ranks:
        raise UserError(
            f"Training has stopped: a takedown or a repair has left this run {len(train)} training and "
            f"{len(validation)} validation chunks, and it needs {least} and {settings.ranks}. Its checkpoints are "
            "kept. Add videos with `avgaze build`, and start a new run."
        )
    return Splits(corpus, train, validation, first)


def save_first_chunks(folder: Path, first: FirstChunks) -> None:
    """Write the digests of the chunks that the run began with."""
    with atomic_file(folder / CHUNKS) as file:
        np.savez(file, train=first.train, validation=first.validation)


def load_first_chunks(folder: Path) -> FirstChunks | None:
    """Read what `save_first_chunks` wrote. Returns None for a run that has not begun, or that 0.1.0 began."""
    try:
        with (folder / CHUNKS).open("rb") as file, np.load(file) as stored:
            return FirstChunks(stored["train"], stored["validation"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{folder / CHUNKS} is damaged. Restore it from a copy, or delete it.") from error


def _first_chunks(
    corpus: Snapshot, train: Index, validation: Index, settings: TrainSettings, least: int
) -> FirstChunks:
    if len(train) < least or len(validation) < settings.ranks:
        raise UserError(
            f"The corpus is too small to train on: its train split has {len(train)} chunks and its validation split "
            f"{len(validation)}, and at least {least} and {settings.ranks} are needed. Whole videos are assigned to "
            "splits, about one in ten to validation, so add more videos with `avgaze build`."
            + " If you state the splits, state `validation` for some new footage, in a table or with --split."
            * (len(validation) < settings.ranks)
        )
    train = train.where(meets(settings.where, corpus, "train", train))
    validation = validation.where(meets(settings.where, corpus, "validation", validation))
    if len(train) < least or len(validation) < settings.ranks:
        raise UserError(
            f"--where leaves {len(train)} training and {len(validation)} validation chunks, and at least {least} and "
            f"{settings.ranks} are needed."
            + " To validate on all chunks, add: OR split = 'validation'"
            * (len(train) >= least)
        )
    trusted = train.chunk_digests[train.confidence >= settings.min_confidence]
    if len(trusted) < least:
        raise UserError(
            f"--min-confidence {settings.min_confidence} leaves {len(trusted)} of {len(train)} training chunks. "
            f"Their median confidence is {np.median(train.confidence):.2f}."
        )
    if settings.weight_by_gaze_confidence:
        _check_gaze_confidence(train.gaze_confidence[train.confidence >= settings.min_confidence], settings)
    return FirstChunks(trusted, validation.chunk_digests)


def _check_gaze_confidence(confidence: Floats, settings: TrainSettings) -> None:
    flag = "--weight-by-gaze-confidence"
    if settings.supervision == "head-pose":
        raise UserError(f"{flag} weighs the gaze labels, which --supervision head-pose does not use. Leave one out.")
    if not confidence.any():
        raise UserError(f"{flag} would leave no gaze to learn from: every training chunk has a gaze_confidence of 0.")
    if missing := int(np.isnan(confidence).sum()):
        logger.warning(
            f"{missing:,} of {len(confidence):,} training chunks have no gaze_confidence, so they weigh 1. "
            "`avgaze relabel --force` gives them one."
        )


def _is_allowed(corpus: Snapshot, index: Index) -> NDArray[np.bool_]:
    forgotten = set(corpus.manifest.forgotten)
    is_video_kept = np.array([video_id not in forgotten for video_id in index.video_ids], bool)
    return is_video_kept & ~np.isin(index.chunk_digests, id_digests(forgotten))
