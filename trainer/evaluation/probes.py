"""The paper's two ways to judge frozen features. Targets are vectors: a direction, or one-hot for a class."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import unit

NEIGHBOURS = 20
TEMPERATURE = 0.07
_PENALTIES = np.logspace(-5, 2, 8)
_INNER_FOLDS = 3
_BLOCK_ROWS = 256

Probe = Callable[[Floats], Floats]


def fit_linear(features: Floats, targets: Floats, people: NDArray) -> Probe:
    """Ridge regression. Its penalty is the one that best predicts training people who were held out."""
    scale = _scaler(features)
    scaled = scale(features)
    fold_of = np.unique(people, return_inverse=True)[1]
    fold_of = (fold_of if fold_of.any() else np.arange(len(people))) % _INNER_FOLDS
    errors = np.zeros(len(_PENALTIES))
    for held in (fold_of == fold for fold in np.unique(fold_of)):
        fits = _ridges(scaled[~held], targets[~held])
        errors += [np.square(fit(scaled[held]) - targets[held]).sum() for fit in fits]
    best = _ridges(scaled, targets)[errors.argmin()]
    return lambda queries: best(scale(queries))


def fit_neighbours(features: Floats, targets: Floats, people: NDArray) -> Probe:
    """The mean target of the nearest by cosine, each weighted by exp(cosine / temperature)."""
    scale = _scaler(features)
    keys, count = unit(scale(features)).astype(np.float32), min(NEIGHBOURS, len(features))

    def answer(queries: Floats) -> Floats:
        similarity = unit(scale(queries)).astype(np.float32) @ keys.T
        nearest = np.argpartition(similarity, -count, axis=1)[:, -count:]
        weights = np.exp(np.take_along_axis(similarity, nearest, 1) / TEMPERATURE)
        return np.einsum("qk,qkt->qt", weights / weights.sum(1, keepdims=True), targets[nearest])

    return lambda queries: np.concatenate(
        [answer(queries[at : at + _BLOCK_ROWS]) for at in range(0, len(queries), _BLOCK_ROWS)]
    )


def _scaler(features: Floats) -> Probe:
    mean, spread = features.mean(0, dtype=float), features.std(0, dtype=float)
    # The floor keeps a unit that hardly fires in training from swamping the others when it does.
    return lambda values: (values - mean) / (spread + 0.1 * spread.mean() + 1e-12)


def _ridges(features: Floats, targets: Floats) -> list[Probe]:
    centre, offset = features.mean(0), targets.mean(0)
    centred = features - centre
    spectrum, basis = np.linalg.eigh(centred.T @ centred / len(features))
    moments = basis.T @ (centred.T @ (targets - offset)) / len(features)

    def fit(penalty: float) -> Probe:
        weights = basis @ (moments / (spectrum[:, None] + penalty))
        return lambda queries: (queries - centre) @ weights + offset

    return [fit(penalty) for penalty in _PENALTIES]
