"""Reading and decoding batches, in this process or in loading processes."""

import multiprocessing
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import mirror_gaze, mirror_pose
from avgaze.pipeline.corpus.columns import jpegs_of, to_numpy
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.corpus.reader import reading_shard
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.data.frames import decode_frames
from avgaze.trainer.data.index import Index
from avgaze.trainer.data.order import Group, SamplerConfig, Step, plan_epoch

_Row = tuple[tuple[bytes, ...], Floats]  # JPEGs and filterbank


class Batch(NamedTuple):
    """The inputs and labels of one step."""

    rows: Tensor  # positions in the index
    frames: Tensor  # N × frames × RGB × side × side, uint8; no frames for the audio variant
    fbank: Tensor
    head_pose: Tensor
    gaze: Tensor


class _Reader(Dataset[Batch | Exception]):
    """Turns a step into its batch, and keeps each lane's window of row groups."""

    def __init__(self, corpus: Snapshot, split: Split, index: Index, architecture: Architecture) -> None:
        self.corpus, self.index, self.architecture = corpus, index, architecture
        self.shards, self.shape = corpus.manifest.version.shards_of(split), corpus.manifest.recipe.shape
        self.held: dict[int, dict[Group, dict[int, _Row]]] = {}

    def __getitem__(self, step: Step) -> Batch | Exception:
        try:
            return self._batch(step)
        except (UserError, OSError) as error:
            return error  # raised in a loading process, torch would wrap it in a traceback

    def _batch(self, step: Step) -> Batch:
        held = {group: rows for group, rows in self.held.get(step.lane, {}).items() if group in step.window}
        self.held[step.lane] = held
        rows = []
        for shard, group, row in self.index.places[step.rows].tolist():
            if (shard, group) not in held:
                held[shard, group] = self._read(shard, group)
            rows.append(held[shard, group][row])
        try:
            frames = decode_frames([jpegs for jpegs, _ in rows], self.shape.crop_px, self.architecture.input_px)
        except ValueError as error:
            raise UserError("A shard holds a damaged frame. `avgaze verify` finds which.") from error
        head_pose, gaze, flipped = self.index.head_pose[step.rows], self.index.gaze[step.rows], step.mirrored
        head_pose[flipped], gaze[flipped] = mirror_pose(head_pose[flipped]), mirror_gaze(gaze[flipped])
        for chunk in np.flatnonzero(flipped):
            for frame in np.moveaxis(frames[chunk], 1, -1):
                cv2.flip(frame, 1, dst=frame)
        fbank = np.stack([fbank for _, fbank in rows])
        return Batch(*map(torch.from_numpy, (step.rows, frames, fbank, head_pose, gaze)))

    def _read(self, shard: int, group: int) -> dict[int, _Row]:
        """Only the rows of the index are kept: the fewer a filter leaves, the more groups a window spans."""
        video, span = self.architecture.uses_video, self.architecture.frame_span(self.shape.frames)
        with reading_shard(self.corpus, self.shards[shard]) as file:
            table = file.read_row_group(group, columns=["fbank", "frames"] if video else ["fbank"], use_threads=False)
        clips = [jpegs[span] for jpegs in jpegs_of(table)] if video else [()] * len(table)
        fbank = to_numpy(table, "fbank").reshape(-1, *self.shape.fbank_shape)
        return {row: (clips[row], fbank[row].copy()) for row in self.index.rows_in(shard, group)}


class Batches:
    """Loads a split's batches, for any epoch and from any step on."""

    def __init__(
        self,
        corpus: Snapshot,
        split: Split,
        index: Index,
        architecture: Architecture,
        sampler: SamplerConfig,
        loaders: int = 0,
        pin_memory: bool = False,
    ) -> None:
        self.index, self.sampler = index, sampler
        self._steps: list[Step] = []
        self._loader: Iterable[Batch | Exception] = DataLoader(
            _Reader(corpus, split, index, architecture),
            batch_size=None,
            sampler=self._steps,
            num_workers=loaders,
            pin_memory=pin_memory,
            persistent_workers=loaders > 0,
            # A forked child would inherit s3fs's event loop without its thread, and hang.
            multiprocessing_context=multiprocessing.get_context("spawn") if loaders else None,
            worker_init_fn=_use_one_thread,
            generator=torch.Generator(),
        )

    def __len__(self) -> int:
        return self.sampler.steps_per_epoch(len(self.index))

    def epoch(self, number: int = 0, rank: int = 0, first_step: int = 0) -> Iterator[Batch]:
        """Yield one rank's batches of one epoch."""
        self._steps[:] = plan_epoch(self.index.places, self.sampler, number, rank)[first_step:]
        for batch in self._loader:
            if isinstance(batch, Exception):
                raise batch
            yield batch


def _use_one_thread(worker: int) -> None:
    cv2.setNumThreads(1)
