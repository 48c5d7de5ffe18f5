"""Figures with their intervals and controls."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from avgaze.labelers.faces import Floats
from avgaze.trainer.evaluation.controls import Controls

_RESAMPLES = 1000
_GROUPS_FOR_A_VERDICT = 6  # a useless model wins on every one of n videos once in 2ⁿ, and no resampling can show that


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
    best_constant: Estimate
    into_lens: Estimate | None  # None for zones
    training_mean: Estimate
    shuffled_audio: Estimate | None = None  # None where the model was given no sound
    beats_controls: Literal["yes", "not shown", "no"]
    paper: float | None = None


class Table(BaseModel):
    """The results of one evaluation, with notes on how to read them."""

    title: str
    groups: str  # what the intervals are bootstrapped over
    figures: list[Figure]
    verdicts: list[str] = []  # whether the model beats the controls, in words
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
    controls: Controls,
    model: Floats,
    training_mean: Floats,
    shuffled_audio: Floats | None,
    paper: float | None = None,
) -> Figure:
    """Summarise the scores of the samples `among`. `controls` are of those samples alone, and the rest are of all."""
    groups, model = groups[among], model[among]
    shuffled_audio = None if shuffled_audio is None else shuffled_audio[among]
    rivals = [
        scores for scores in (*controls, shuffled_audio if _is_sound_alone(labels) else None) if scores is not None
    ]
    sign = -1 if controls.into_lens is None else 1  # zones score per cent right, and angles are errors
    # Differences are taken sample by sample, which tells more than whether two intervals overlap.
    gains = [estimate(sign * (rival - model), groups) for rival in rivals]
    is_shown = len(set(groups)) >= _GROUPS_FOR_A_VERDICT and all(gain.low and gain.low > 0 for gain in gains)
    return Figure(
        labels=labels,
        samples=len(groups),
        groups=len(set(groups)),
        model=estimate(model, groups),
        best_constant=estimate(controls.best_constant, groups),
        into_lens=None if controls.into_lens is None else estimate(controls.into_lens, groups),
        training_mean=estimate(training_mean[among], groups),
        shuffled_audio=None if shuffled_audio is None else estimate(shuffled_audio, groups),
        beats_controls="yes" if is_shown else "not shown" if all(gain.mean > 0 for gain in gains) else "no",
        paper=paper,
    )


def verdict(subject: str, row: Figure, groups: str) -> str:
    """Say in one line whether the model beats the controls in this row. `groups` is "videos" or "people"."""
    unit = "°" if row.into_lens else "%"
    controls = {"the best constant": row.best_constant, "looking into the lens": row.into_lens}
    controls["shuffled audio"] = row.shuffled_audio if _is_sound_alone(row.labels) else None
    against = ", ".join(f"{control.mean:.1f}{unit} for {name}" for name, control in controls.items() if control)
    finding = {"yes": "beats", "not shown": "is not shown to beat", "no": "does not beat"}[row.beats_controls]
    line = f"{subject}: the model {finding} the controls ({row.model.mean:.1f}{unit} against {against})."
    if row.beats_controls != "not shown":
        return line
    if row.groups < _GROUPS_FOR_A_VERDICT:
        return f"{line} That takes at least {_GROUPS_FOR_A_VERDICT} {groups}."
    return f"{line} Its lead could be chance."


def _is_sound_alone(labels: dict[str, str]) -> bool:
    """With no picture to go by, a model must beat shuffled audio too."""
    return labels.get("input") in ("sound", "audio")


def derangement(count: int) -> NDArray[np.int64]:
    """Return a seeded permutation that leaves nothing in its place."""
    cycle = np.random.default_rng(0).permutation(count)
    donors = np.empty_like(cycle)
    donors[cycle] = np.roll(cycle, 1)
    return donors
