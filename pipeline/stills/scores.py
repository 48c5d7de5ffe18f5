"""Labels against true angles, beside the constant answer that any labeler must beat."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from avgaze.labelers.comparison import centred, correlation, yaw_bands
from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import degrees_between, gaze_angles_deg, gaze_from_angles, head_angles_deg
from avgaze.pipeline.stills.inputs import Still
from avgaze.pipeline.stills.labelling import StillLabel

_YAW_EDGES_DEG = (0, 10, 30, 60, 180)
_KEPT_SHARES = (0.8, 0.5, 0.2)
_INTO_THE_LENS = (0.0, 0.0, -1.0)


@dataclass(frozen=True)
class ScoreRow:
    """The mean errors of one group of images, in degrees."""

    group: str
    images: int
    error: float
    constant_error: float
    axis_errors: list[float]


@dataclass(frozen=True)
class Score:
    """The errors of head pose or of gaze, by group of images."""

    title: str
    axes: tuple[str, ...]
    rows: list[ScoreRow]
    correlations: list[float]  # by axis; NaN where either side is constant. A flipped sign shows here.


def score(stills: Sequence[Still], labels: Sequence[StillLabel]) -> list[Score]:
    """Score each kind of truth that the stills have. An image with no label counts as the constant answer."""
    pairs = [(still, label) for still, label in zip(stills, labels, strict=True) if label.image_read]
    scores = []
    if heads := [(still.true_head_deg, label) for still, label in pairs if still.true_head_deg]:
        true = np.array([angles for angles, _ in heads])
        found = head_angles_deg([label.head_pose or [0.0] * 6 for _, label in heads])
        errors = np.c_[_apart(found, true).mean(1), _apart(0 * true, true).mean(1)]
        title = "Head pose: mean absolute error of the three angles. The constant faces the lens."
        scores.append(_score(title, true, found, errors, "confidence", [label for _, label in heads]))
    if gazes := [(still.true_gaze_deg, label) for still, label in pairs if still.true_gaze_deg]:
        true = np.array([angles for angles, _ in gazes])
        wanted, vectors = gaze_from_angles(true), [label.gaze or _INTO_THE_LENS for _, label in gazes]
        errors = np.c_[degrees_between(vectors, wanted), degrees_between(_INTO_THE_LENS, wanted)]
        title = "Gaze: mean angle to the true direction. The constant looks into the lens."
        scores.append(
            _score(title, true, gaze_angles_deg(vectors), errors, "gaze_confidence", [label for _, label in gazes])
        )
    return scores


def _score(title: str, true: Floats, found: Floats, errors: Floats, rating: str, labels: Sequence[StillLabel]) -> Score:
    """`errors` has a column for the labeler and one for the constant. `rating` names the confidence to cut by."""
    yaw = _apart(true[:, 1], np.zeros(1))
    groups = {
        f"yaw {low}–{high}°": np.flatnonzero(held) for (low, high), held in yaw_bands(yaw, _YAW_EDGES_DEG).items()
    }
    groups["all"] = np.arange(len(labels))
    if true.shape[1] == 2:
        groups["eyes measured"] = np.flatnonzero([label.gaze_measured for label in labels])
    confidences = np.array([getattr(label, rating) for label in labels], np.float32)  # as they are stored
    for share in _KEPT_SHARES:
        if least := math.floor(100 * np.quantile(confidences, 1 - share, method="higher")) / 100:
            groups[f"{rating} ≥ {least:.2f}"] = np.flatnonzero(confidences >= least)
    rows = [
        ScoreRow(
            name, len(rows), errors[rows, 0].mean(), errors[rows, 1].mean(), _apart(found, true)[rows].mean(0).tolist()
        )
        for name, rows in groups.items()
        if len(rows)
    ]
    correlations = [
        correlation(centred(a), centred(b)) if np.ptp(a) and np.ptp(b) else np.nan
        for a, b in zip(found.T, true.T, strict=True)
    ]
    return Score(title, ("pitch", "yaw", "roll")[: true.shape[1]], rows, correlations)


def _apart(a_deg: Floats, b_deg: Floats) -> Floats:
    return abs((a_deg - b_deg + 180) % 360 - 180)
