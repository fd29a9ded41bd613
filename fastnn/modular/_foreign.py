"""Members that are anyone's estimators."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from fastnn._base.types import Array
from fastnn._estimator.labels import encode_labels


def is_foreign(design: Any) -> bool:
    """Whether it is an estimator, and not the layer sizes of a built-in network."""
    return hasattr(design, "fit")


def seeded_clone(estimator: Any, rng: np.random.Generator) -> Any:
    """An unfitted copy, with a seed wherever it or a part of it has none."""
    copy = clone(estimator)
    unset = [k for k, v in copy.get_params().items() if k.endswith("random_state") and v is None]
    return copy.set_params(**{name: int(rng.integers(2**32)) for name in unset})


def fit_weighted(estimator: Any, X: Any, y: Array, weights: Array | None) -> Any:
    """The weights go on unchanged, since many estimators set them against a penalty."""
    if weights is None or (weights == 1).all():
        return estimator.fit(X, y)
    if keyword := weight_keyword(estimator):
        return estimator.fit(X, y, **{keyword: weights})
    if np.ptp(weights):
        raise ValueError(f"The rows have weights, but {estimator!r} takes no sample_weight.")
    return estimator.fit(X, y)


def weight_keyword(estimator: Any) -> str | None:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (keyword := weight_keyword(last)) and f"{name}__{keyword}"
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV) or hasattr(
        type(estimator), "_is_wrapper"
    ):
        return weight_keyword(estimator.estimator)
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def aligned_probabilities(estimator: Any, X: Any, n_rows: int, classes: Array) -> Array:
    """A column for each of `classes`. A classifier with no probabilities is taken to be sure."""
    result = np.zeros((n_rows, len(classes)))
    if hasattr(estimator, "predict_proba"):
        result[:, encode_labels(estimator.classes_, classes)] = estimator.predict_proba(X)
    else:
        result[np.arange(n_rows), encode_labels(estimator.predict(X), classes)] = 1
    return result / result.sum(axis=1, keepdims=True)
