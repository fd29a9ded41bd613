"""Members that are anyone's estimators."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from fastnn._estimator.labels import encode_labels
from fastnn._kernels.ops import Array


def seeded_clone(estimator: Any, rng: np.random.Generator) -> Any:
    """An unfitted copy, with a seed wherever it or a part of it has none."""
    copy = clone(estimator)
    unset = [k for k, v in copy.get_params().items() if k.endswith("random_state") and v is None]
    return copy.set_params(**{name: int(rng.integers(2**32)) for name in unset})


def fit_weighted(estimator: Any, X: Array, y: Array, weights: Array) -> Any:
    if np.ptp(weights) == 0:
        return estimator.fit(X, y)
    return estimator.fit(X, y, **{_weight_keyword(estimator): weights / weights.mean()})


def _weight_keyword(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        return _weight_keyword(estimator.estimator)
    if not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(f"The rows have weights, but {estimator!r} takes no sample_weight.")
    return "sample_weight"


def aligned_probabilities(estimator: Any, X: Array, classes: Array) -> Array:
    """A column for each of `classes`. A classifier with no probabilities is taken to be sure."""
    result = np.zeros((len(X), len(classes)))
    if hasattr(estimator, "predict_proba"):
        result[:, encode_labels(estimator.classes_, classes)] = estimator.predict_proba(X)
    else:
        result[np.arange(len(X)), encode_labels(estimator.predict(X), classes)] = 1
    return result / result.sum(axis=1, keepdims=True)
