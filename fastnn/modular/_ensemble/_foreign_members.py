"""Members that the user brings. They see the rows and targets as the user gave them."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from fastnn._base.cells import is_frame, take
from fastnn._base.pools import one_thread
from fastnn._base.schema import Schema, category_flags
from fastnn._base.types import Array
from fastnn._estimator import frames
from fastnn._estimator.tables import TableReader
from fastnn.modular._foreign import fit_weighted, is_foreign, seeded_clone
from fastnn.modular._parts import ask, checked
from fastnn.modular._scaled import ScaledEstimator
from fastnn.modular._workers import Shared


def is_frozen(design: Any) -> bool:
    return isinstance(design, FrozenEstimator)


def without_name(entry: Any) -> Any:
    """scikit-learn's own ensembles list pairs of a name and an estimator."""
    is_pair = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[0], str)
    return entry[1] if is_pair else entry


def admit(design: Any, prefit: bool, classifies: bool) -> Any:
    """The design, frozen if it is already fitted."""
    if not is_foreign(design):
        return design
    if isinstance(design, type):
        raise ValueError(f"estimators must be instances, but holds the class {design.__name__}.")
    is_other_kind = is_regressor if classifies else is_classifier
    if hasattr(design, "__sklearn_tags__") and is_other_kind(design):
        kind = "classifiers" if classifies else "regressors"
        raise ValueError(f"estimators must be {kind}, but holds {design!r}.")
    if not (prefit or is_frozen(design)):
        return design
    try:
        check_is_fitted(design)
    except NotFittedError:
        raise ValueError(f"{design!r} is frozen or prefit is set, but it is not fitted.") from None
    return design if is_frozen(design) else FrozenEstimator(design)


def without_seeds(design: Any) -> Any:
    """A design for several members, which would all be the same if they kept its seeds."""
    if not is_foreign(design) or is_frozen(design):
        return design
    seeds = [name for name in design.get_params() if name.endswith("random_state")]
    return clone(design).set_params(**dict.fromkeys(seeds))


def all_classes(classes: Array, designs: list[Any]) -> Array:
    """Those of y, and any others that a fitted member knows."""
    known = {label for d in designs if is_frozen(d) for label in np.asarray(d.classes_).tolist()}
    if not (extra := known - set(classes.tolist())):
        return classes
    try:
        return np.array(sorted([*classes.tolist(), *extra]))
    except TypeError:
        raise ValueError(f"estimators know the classes {extra}, unlike y's {classes}.") from None


def shown(foreign_member: Any, given: Any, view: Array) -> Any:
    """Its columns of the rows, dense, and with names unless it was fitted without."""
    if not is_frame(given):
        # In the layout that indexing gives an array, since its rounding may depend on it.
        return given[:, view].toarray("F") if hasattr(given, "toarray") else given[:, view]
    is_nameless = (
        hasattr(foreign_member, "n_features_in_") and frames.column_names(foreign_member) is None
    )
    columns = take(given, columns=view)
    return np.asarray(columns) if is_nameless else columns


def answers(
    foreign_member: Any,
    view: Array,
    classes: Array | None,
    width: int,
    placement: dict[str, Any],
    _: Any,
    given: Any,
) -> Array:
    with one_thread():
        return checked(
            ask(foreign_member, shown(foreign_member, given, view), classes, placement), width
        )


def unfitted(design: Any, y: Array, classifies: bool, rng: np.random.Generator) -> Any:
    """An unfitted estimator for these targets. Many classifiers refuse a single class."""
    return DummyClassifier() if classifies and (y == y[0]).all() else seeded_clone(design, rng)


def fit_foreign(
    foreign_member: Any,
    given: Shared[Any],
    rows: Array,
    view: Array,
    y: Array,
    weights: Array | None,
    schema: Schema,
    gaps: Array,
) -> Any:
    """On the rows as they are or, if it refuses their text or gaps, behind an encoder.

    `gaps` has a row for each column that has any.
    """
    X, flags = shown(None, take(given.value, rows), view), category_flags(schema)
    if (
        isinstance(foreign_member, TableReader)
        and flags
        and isinstance(foreign_member.categorical_features, str)
    ):
        foreign_member.set_params(categorical_features=flags)
    try:
        fit_weighted(foreign_member, X, y, weights)
        if len(gaps):  # which its own sample may lack
            foreign_member.predict(shown(None, take(given.value, gaps), view))
        return foreign_member
    except (TypeError, ValueError):
        if not (schema or len(gaps)):
            raise
        encoded = ScaledEstimator(foreign_member, categorical_features=flags)
        return fit_weighted(encoded, X, y, weights)
