"""How the fitted attributes of a modular network must fit together."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from fastnn._io.catalog.fields import Sizes, is_fitted, need, need_shapes
from fastnn._io.catalog.fields import part as fitted_part
from fastnn.cluster import LEGClust
from fastnn.modular import ScaledEstimator
from fastnn.modular._mixture.linear import n_logits
from fastnn.modular._tree._radial import RadialBasisNetwork

CLUSTERERS = LEGClust, KMeans, SpectralClustering
CLUSTERER = fitted_part(*CLUSTERERS)

# Members


def _thawed(part: Any) -> Any:
    """The estimator within any wrappers."""
    if type(part) is ScaledEstimator and is_fitted(part):
        return _thawed(part.estimator_)
    return _thawed(part.estimator) if type(part) is FrozenEstimator else part


def member(value: Any, sizes: Sizes) -> None:
    part = _thawed(value)
    predicts = isinstance(part, BaseEstimator) and (is_classifier(part) or is_regressor(part))
    need(predicts and is_fitted(part), "must hold a fitted classifier or regressor")


def clusterer(value: Any, sizes: Sizes) -> None:
    fitted_part(ScaledEstimator)(value, sizes)
    CLUSTERER(value.estimator_, sizes)


def member_or_clusterer(value: Any, sizes: Sizes) -> None:
    (CLUSTERER if type(value) in CLUSTERERS else member)(value, sizes)


def _need_members(
    model: Any, name: str, parts: Iterable[Any], widths: Iterable[int] | None = None
) -> None:
    """Each takes so many features, by default all, and answers as the model does."""
    classes = set(model.classes_.tolist()) if is_classifier(model) else None
    parts = [*map(_thawed, parts)]
    widths = [model.n_features_in_] * len(parts) if widths is None else widths
    for part, width in dict.fromkeys(zip(parts, widths, strict=True)):
        _need_member(name, part, width, classes, getattr(model, "n_outputs_", 0))


def _need_member(name: str, part: Any, width: int, classes: set[Any] | None, outputs: int) -> None:
    is_radial = isinstance(part, RadialBasisNetwork)
    if type(part) is not DummyClassifier:  # which never looks at its input
        found = part.centers_.shape[1] if is_radial else part.n_features_in_
        need(found == width, f"{name} has a part for {found} features, not {width}.")
    if classes is None:
        need(is_regressor(part), f"{name} must hold regressors.")
        found = len(part.intercept_) if is_radial else part.n_outputs_
        need(found == outputs, f"{name} has a part with {found} outputs, not {outputs}.")
    else:
        need(is_classifier(part) and part.classes_ is not None, f"{name} must hold classifiers.")
        need(classes.issuperset(part.classes_.tolist()), f"{name} has a part with other classes.")


def _width(model: Any) -> int:
    return len(model.classes_) if is_classifier(model) else model.n_outputs_


# The networks


def scaled(model: Any) -> None:
    inner = _thawed(model.estimator_)
    need(type(model.estimator) is type(model.estimator_), "estimator_ is of another class.")
    need(is_regressor(inner) == bool(model.target_scaler_), "target_scaler_ is for a regressor.")
    if type(inner) in CLUSTERERS:
        need(inner.n_features_in_ == model.n_features_in_, "estimator_ has other features.")
    elif model.target_scaler_:
        outputs = len(model.target_scaler_.shift)
        _need_member("estimator_", inner, model.n_features_in_, None, outputs)
    else:
        classes = set() if inner.classes_ is None else set(inner.classes_.tolist())
        _need_member("estimator_", inner, model.n_features_in_, classes, 0)


def clustered(model: Any) -> None:
    _need_members(model, "experts_", model.experts_)
    places = set(range(len(model.experts_)))
    _need_member("gate_", _thawed(model.gate_), model.n_features_in_, places, 0)
    if model.clusterer_ is not None:
        fits = model.clusterer_.n_features_in_ == model.n_features_in_
        need(fits, "clusterer_ has other features.")


def correlated(model: Any) -> None:
    _need_members(model, "estimators_", model.estimators_)


def ensemble(model: Any) -> None:
    need(all(map(len, model.views_)), "views_ has one with no columns.")
    _need_members(model, "estimators_", model.estimators_, map(len, model.views_))
    combiner, shape = model.combiner_, (len(model.estimators_), _width(model))
    need(combiner.outputs_shape_ == shape, f"combiner_ is not for outputs of shape {shape}.")
    own, given = (None if c is None else c.tolist() for c in (combiner.classes_, model._classes))
    need(own == given, "combiner_ has other classes.")
    if combiner.reads_inputs:
        need(combiner.n_features_in_ == model.n_features_in_, "combiner_ has other features.")


def min_max(model: Any) -> None:
    parts = model.parts_.tolist()
    need(model.subsets_.max() + 1 == max(parts) > 0, "subsets_ disagrees with parts_.")
    n = (sum(parts) ** 2 - sum(count**2 for count in parts)) // 2
    hidden = [bias.shape[1] for bias in model.intercepts_[:-1]]
    layers = list(pairwise([model.n_features_in_, *hidden, 1])) if n else []
    need(all(hidden), "a layer has no units.")
    need_shapes("coefs_", model.coefs_, [(n, *layer) for layer in layers])
    need_shapes("intercepts_", model.intercepts_, [(n, outputs) for _, outputs in layers])


def mixture(model: Any) -> None:
    n, family, nodes = model.n_experts_, model._family, 1
    for level in model.gate_coefs_:
        branches = level.shape[1] + (level.shape[1] < 3)
        need_shapes("gate_coefs_", [level], [(nodes, n_logits(branches), model.n_features_in_ + 1)])
        nodes *= branches
    need(nodes == n, f"gate_coefs_ leads to {nodes} experts, not {n}.")
    hidden = [layer.shape[1] for layer in model.expert_coefs_[:-1]]
    layers = pairwise([model.n_features_in_, *hidden, family.n_outputs])
    need_shapes("expert_coefs_", model.expert_coefs_, [(n, b, a + 1) for a, b in layers])
    need_shapes("scaled_variances_", [model.scaled_variances_], [(n, family.n_variances)])


def tree(model: Any) -> None:
    children = model.children_
    inner = np.flatnonzero((children >= 0).any(axis=1))
    is_each_once = np.array_equal(np.sort(children[inner], axis=None), range(1, len(children)))
    need(is_each_once and (children[inner] > inner[:, None]).all(), "children_ is not a tree.")
    need(len(model.leaves_) == len(children) - len(inner), "leaves_ must have one for each leaf.")
    _need_members(model, "leaves_", model.leaves_)
