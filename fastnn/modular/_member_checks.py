"""What the stored members of a modular network must be."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from fastnn._estimator.fields import Field, Sizes, is_fitted, need
from fastnn._estimator.fields import part as fitted_part
from fastnn.cluster import LEGClust

CLUSTERERS = LEGClust, KMeans, SpectralClustering
CLUSTERER = fitted_part(*CLUSTERERS)


def thawed(part: Any) -> Any:
    """The estimator within any wrappers."""
    if hasattr(type(part), "_is_wrapper") and is_fitted(part):
        return thawed(part.estimator_)
    return thawed(part.estimator) if type(part) is FrozenEstimator else part


def _check_member(value: Any, sizes: Sizes) -> None:
    part = thawed(value)
    predicts = isinstance(part, BaseEstimator) and (is_classifier(part) or is_regressor(part))
    need(predicts and is_fitted(part), "must hold a fitted classifier or regressor")


def _check_member_or_clusterer(value: Any, sizes: Sizes) -> None:
    (CLUSTERER if type(value) in CLUSTERERS else MEMBER)(value, sizes)


MEMBER = Field(_check_member, "estimator")
MEMBER_OR_CLUSTERER = Field(_check_member_or_clusterer, "estimator")


def need_members(
    model: Any, name: str, parts: Iterable[Any], widths: Iterable[int] | None = None
) -> None:
    """Each takes so many features, by default all, and answers as the model does."""
    classes = set(model.classes_.tolist()) if is_classifier(model) else None
    parts = [*parts]
    widths = [model.n_features_in_] * len(parts) if widths is None else widths
    for part, width in dict.fromkeys(zip(parts, widths, strict=True)):
        need_member(name, part, width, classes, getattr(model, "n_outputs_", 0))


def need_member(name: str, part: Any, width: int, classes: set[Any] | None, outputs: int) -> None:
    """A wrapper takes other columns than what it holds, and checks that itself."""
    reader = part.estimator if type(part) is FrozenEstimator else part
    part = thawed(part)
    is_radial = hasattr(part, "centers_")
    if type(reader) is not DummyClassifier:  # which never looks at its input
        found = part.centers_.shape[1] if is_radial and reader is part else reader.n_features_in_
        need(found == width, f"{name} has a part for {found} features, not {width}.")
    if classes is None:
        need(is_regressor(part), f"{name} must hold regressors.")
        found = len(part.intercept_) if is_radial else part.n_outputs_
        need(found == outputs, f"{name} has a part with {found} outputs, not {outputs}.")
    else:
        need(is_classifier(part) and part.classes_ is not None, f"{name} must hold classifiers.")
        need(classes.issuperset(part.classes_.tolist()), f"{name} has a part with other classes.")
