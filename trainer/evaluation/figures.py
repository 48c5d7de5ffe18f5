"""Figures with their intervals and controls."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from avgaze.labelers.faces import Floats

_RESAMPLES = 1000


class Estimate(BaseModel):
    """A mean and its 95% interval, which one video or person alone cannot give."""

    mean: float
    low: float | None = None
    high: float | None = None


class Figure(BaseModel):
    """One row of results: the model's score beside those of the controls."""

    labels: dict[str, str]  # what was measured, by column
    samples: int
    groups: int  # videos or people
    model: Estimate
    training_mean: Estimate
    shuffled_audio: Estimate | None = None  # None where the model was given no sound
    paper: float | None = None


class Table(BaseModel):
    """The results of one evaluation, with notes on how to read them."""

    title: str
    groups: str  # what the intervals are bootstrapped over
    figures: list[Figure]
    notes: list[str] = []


def estimate(values: Floats, groups: ArrayLike) -> Estimate:
    """Return the mean and its bootstrapped interval. Whole groups are resampled, since their chunks are near copies."""
    names, group_of = np.unique(groups, return_inverse=True)
    mean = float(np.mean(values))
    if len(names) < 2:
        return Estimate(mean=mean)
    sums, counts = np.bincount(group_of, values), np.bincount(group_of)
    random = np.random.default_rng(0)
    draws = (random.integers(len(names), size=len(names)) for _ in range(_RESAMPLES))
    low, high = np.percentile([sums[draw].sum() / counts[draw].sum() for draw in draws], [2.5, 97.5])
    return Estimate(mean=mean, low=low, high=high)


def figure(
    labels: dict[str, str],
    among: NDArray[np.bool_],
    groups: NDArray,
    model: Floats,
    training_mean: Floats,
    shuffled_audio: Floats | None,
    paper: float | None = None,
) -> Figure:
    """Summarise the scores of the samples `among`, under the model and under the controls."""
    groups = groups[among]
    return Figure(
        labels=labels,
        samples=len(groups),
        groups=len(set(groups)),
        model=estimate(model[among], groups),
        training_mean=estimate(training_mean[among], groups),
        shuffled_audio=None if shuffled_audio is None else estimate(shuffled_audio[among], groups),
        paper=paper,
    )


def derangement(count: int) -> NDArray[np.int64]:
    """Return a seeded permutation that leaves nothing in its place."""
    cycle = np.random.default_rng(0).permutation(count)
    donors = np.empty_like(cycle)
    donors[cycle] = np.roll(cycle, 1)
    return donors
