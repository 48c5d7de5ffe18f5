"""The order of an epoch: every row once, in as many steps on every rank.

Row groups are shuffled across shards and assigned to lanes, one for each loading process. A lane holds a window of
its groups in memory, and shuffles the rows within it.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

WINDOW_ROWS = 1024

Group = tuple[int, int]  # shard, row group


@dataclass(frozen=True)
class Step:
    """The rows of one batch, and the lane that loads them."""

    rows: NDArray[np.int64]  # positions in the index
    mirrored: NDArray[np.bool_]
    lane: int
    window: frozenset[Group]  # the lane has no more use for any other group that it holds


@dataclass(frozen=True)
class SamplerConfig:
    """All that decides the order of an epoch."""

    batch_size: int
    ranks: int = 1
    lanes: int = 1  # for each rank
    seed: int | None = None  # None: stored order
    mirror: bool = False
    steps: int | None = None  # in an epoch, for a run that must keep its schedule when it loses rows

    def steps_per_epoch(self, rows: int) -> int:
        """Return how many steps each rank takes over this many rows."""
        return self.steps or math.ceil(rows / (self.batch_size * self.ranks))


def plan_epoch(places: NDArray[np.int64], sampler: SamplerConfig, epoch: int, rank: int) -> list[Step]:
    """Plan one rank's steps. Batches differ in size by one at most, so no row is dropped or repeated to fill one."""
    random = np.random.default_rng([sampler.seed or 0, epoch])
    order = np.arange(len(places))
    if sampler.seed is not None:
        groups, group_of = np.unique(places[:, :2], axis=0, return_inverse=True)
        order = np.argsort(random.permutation(len(groups))[group_of.reshape(-1)], kind="stable")
    mirrored = (random.random(len(places)) < 0.5) & sampler.mirror
    count = sampler.steps_per_epoch(len(places))
    if sampler.steps:  # batch normalisation needs two rows a step, so a run that has lost most repeats some
        order = np.resize(order, max(len(order), 2 * count * sampler.ranks))
    batches = iter(np.array_split(order, count * sampler.ranks)[rank * count :])
    per_window = 1 if sampler.seed is None else max(1, WINDOW_ROWS // sampler.batch_size)
    steps: dict[int, Step] = {}
    for lane in range(sampler.lanes):
        turns = range(lane, count, sampler.lanes)  # torch hands batches to its workers in rotation
        for start in range(0, len(turns), per_window):
            pooled = {turn: next(batches) for turn in turns[start : start + per_window]}
            rows = np.concatenate(list(pooled.values()))
            window = frozenset((shard, group) for shard, group in places[rows, :2].tolist())
            if sampler.seed is not None:
                random.shuffle(rows)
            for turn, batch in zip(pooled, np.array_split(rows, len(pooled)), strict=True):
                steps[turn] = Step(batch, mirrored[batch], lane, window)
    return [steps[turn] for turn in range(count)]
