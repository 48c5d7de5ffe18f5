"""The controls: constant answers, which a model must beat to have learnt anything."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import degrees_between, degrees_between_poses, gaze_angles_deg, gaze_from_angles

_FIRST_STEP_DEG = 5
_TOLERANCE_DEG = 0.01


class Controls(NamedTuple):
    """Each sample's score under each control."""

    best_constant: Floats  # fitted to these very samples, so that no constant answer does better
    into_lens: Floats | None  # None for zones


def gaze_controls(gaze: Floats) -> Controls:
    """Return the degrees from each gaze vector to the best constant one, and to the lens."""
    return _controls(lambda angles_deg: degrees_between(gaze_from_angles(angles_deg), gaze), gaze_angles_deg(gaze))


def head_controls(head_pose: Floats) -> Controls:
    """Return the degrees from each head to the best constant rotation, and to a head that faces the lens."""
    rotations_deg = np.degrees(head_pose[:, :3], dtype=float)
    return _controls(lambda rotation_deg: degrees_between_poses(np.radians(rotation_deg), head_pose), rotations_deg)


def zone_controls(one_hot: Floats) -> Controls:
    """Return 100 for each sample in the commonest zone, and 0 for the others."""
    return Controls(100.0 * one_hot[:, one_hot.sum(0).argmax()], None)


def _controls(errors_of: Callable[[Floats], Floats], labels_deg: Floats) -> Controls:
    """Search for the answer with the least mean angle. The labels' mean is not it: a few turned heads pull it away."""

    def mean_error(answer_deg: Floats) -> float:
        return float(errors_of(answer_deg).mean())

    lens = np.zeros(labels_deg.shape[1])
    start = min(lens, np.median(labels_deg, axis=0), key=mean_error)
    simplex = start + np.vstack([lens, _FIRST_STEP_DEG * np.eye(len(lens))])
    options = {"initial_simplex": simplex, "xatol": _TOLERANCE_DEG, "fatol": _TOLERANCE_DEG}
    return Controls(errors_of(minimize(mean_error, start, method="Nelder-Mead", options=options).x), errors_of(lens))
