"""Models whose parts can be dealt out to workers, and a comparison of all that they learn."""

import copy

import numpy as np
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import ExtraTreeClassifier

from fastnn import (
    ClusteredModularClassifier,
    EnsembleClassifier,
    EnsembleRegressor,
    MinMaxClassifier,
    MixtureOfExpertsClassifier,
    MixtureOfExpertsRegressor,
    Scaler,
    SelfGeneratingClassifier,
)
from fastnn._estimator.mapped import map_behind

SMALL = {"hidden_layer_sizes": 5, "max_iter": 3, "random_state": 0}
MODELS = {
    "min-max": MinMaxClassifier(max_module_error=0.2, max_parts=2, **SMALL),
    "ensemble": EnsembleClassifier(
        [4, ExtraTreeClassifier(max_depth=2), (3, 2)],
        diversity="bootstrap",
        combiner="linear",
        cv=2,
        early_stopping=True,
        **SMALL,
    ),
    "subspaces": EnsembleRegressor([3, 4, Ridge(), Ridge(9)], diversity="subspace", **SMALL),
    "clustered": ClusteredModularClassifier(
        experts=[4, LogisticRegression(), 3, LogisticRegression()], clusterer="kmeans", **SMALL
    ),
    "tree": SelfGeneratingClassifier(2, max_depth=2, prune=False, weight_decay=0, **SMALL),
    "linear mixture": MixtureOfExpertsRegressor(3, n_init=9, max_iter=23, tol=3e-3, random_state=0),
    "network mixture": MixtureOfExpertsClassifier(
        2, n_init=3, tol=None, **SMALL | {"max_iter": 12}
    ),
}


def examples(model, n_rows=120, n_features=6):
    """Rows, targets, and weights of which some are zero."""
    rng = np.random.default_rng(0)
    X = rng.normal(3, 2, (n_rows, n_features))
    y = np.abs(X[:, 0] - 3) + rng.normal(size=n_rows)
    y = np.digitize(y, [0.5, 1.5, 2.5]) if is_classifier(model) else y
    return X, y, rng.integers(4, size=n_rows)


def learned(value):
    """The fitted state, through any nesting, as plain values that are equal only bit for bit."""
    if isinstance(value, np.ndarray):
        assert value.flags.writeable
        contents = value.tolist() if value.dtype == object else value.tobytes()
        return type(value), value.dtype, value.shape, contents
    if isinstance(value, Scaler):  # its arrays are read-only, but must still be its own
        assert map_behind(value.shift) is None
        return learned({name: copy.copy(item) for name, item in vars(value).items()})
    if isinstance(value, list | tuple):
        return [*map(learned, value)]
    if isinstance(value, dict):
        return {name: learned(item) for name, item in value.items()}
    if hasattr(value, "fit"):
        return learned({name: item for name, item in vars(value).items() if name.endswith("_")})
    if hasattr(value, "node_count"):
        return learned([value.feature.copy(), value.threshold.copy(), value.value.copy()])
    return learned(vars(value)) if hasattr(value, "__dict__") else value
