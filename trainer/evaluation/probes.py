"""The paper's two probes of frozen features. Targets are vectors: a direction, or one-hot for a class."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer

from avgaze.labelers.faces import Floats

NEIGHBOURS = 20
TEMPERATURE = 0.07
_PENALTIES = np.logspace(-5, 2, 8)  # for each training sample
_INNER_FOLDS = 3

Probe = Callable[[Floats], Floats]


def fit_linear(features: Floats, targets: Floats, people: NDArray) -> Probe:
    """Fit a ridge regression, with the penalty that best predicts training people who were held out."""
    person_of = np.unique(people, return_inverse=True)[1]
    folds = PredefinedSplit((person_of if person_of.any() else np.arange(len(people))) % _INNER_FOLDS)
    ridge = RidgeCV(_PENALTIES * len(features), cv=folds, scoring="neg_mean_squared_error")
    return make_pipeline(_scaler(features), ridge).fit(features, targets).predict


def fit_neighbours(features: Floats, targets: Floats, people: NDArray) -> Probe:
    """Fit a mean of the nearest targets by cosine, each weighted by exp(cosine / temperature)."""
    # Between unit vectors, cosine = 1 − distance² / 2.
    nearest = KNeighborsRegressor(min(NEIGHBOURS, len(features)), weights=lambda d: np.exp(-d * d / 2 / TEMPERATURE))
    return make_pipeline(_scaler(features), Normalizer(), nearest).fit(features, targets).predict


def _scaler(features: Floats) -> FunctionTransformer:
    mean, spread = features.mean(0, dtype=float), features.std(0, dtype=float)
    # The floor keeps a unit that hardly fires in training from swamping the others when it does.
    return FunctionTransformer(lambda values: (values - mean) / (spread + 0.1 * spread.mean() + 1e-12))
