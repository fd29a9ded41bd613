"""Parts are fitted on a model's scaled rows, and then made to take the user's own."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from fastnn._base.types import Array
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward
from fastnn._estimator import encoding, scaling
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.fields import need
from fastnn._estimator.frames import NAMES, pass_names
from fastnn._estimator.kept import with_state
from fastnn._estimator.tables import TableReader
from fastnn._estimator.validation import read_real_targets
from fastnn._estimator.weights import for_statistics, weighed
from fastnn._kernels.ops import Buffer
from fastnn.deep import DeepNetwork
from fastnn.modular._foreign import weight_keyword
from fastnn.modular._member_checks import (
    CLUSTERER,
    CLUSTERERS,
    MEMBER_OR_CLUSTERER,
    need_member,
    thawed,
)
from fastnn.modular._parts import record_run

WITHOUT_ROWS = "cut", "entropy_matrix", "get_feature_names_out"  # methods that need no scaling


def on_own_rows(
    part: Any, owner: Any, columns: Any = slice(None), scaler: Scaler | None = None
) -> Any:
    """A part that saw these columns of the owner's scaled rows, and any z-scores of its targets.

    `scaler` is the map that made those rows, if not the owner's own.
    """
    owner = with_state(owner, vars(owner) | {"scaler_": scaler}) if scaler else owner
    if part is None or type(part) is DummyClassifier:  # which never looks at its input
        return part
    if isinstance(part, DeepNetwork) and part._can_take_rows_of(owner):
        part = copy.copy(part)
        part._take_rows_of(owner, columns)
        if not part.standardize:  # a clone must scale as the owner did
            part.standardize = owner.standardize
        return part
    model = ScaledEstimator(part)
    model.estimator_, model.scaler_ = part, owner.scaler_.at(columns)
    model.target_scaler_ = getattr(owner, "target_scaler_", None)
    model.n_features_in_ = len(model.scaler_.shift)
    pass_names(owner, model, columns)
    return model


def _forwarded(name: str) -> Any:
    def method(self: ScaledEstimator, X: Any) -> Any:
        return getattr(self.estimator_, name)(self._scaled(X))

    method.__name__, method.__doc__ = name, f"The estimator's `{name}` of the scaled rows."
    return available_if(_offers(name))(method)


def _offers(name: str) -> Callable[[Any], bool]:
    return lambda model: hasattr(vars(model).get("estimator_", model.estimator), name)


@declared
class ScaledEstimator(TableReader):
    """Any estimator behind a modular network's scaling, so that it takes the user's own rows."""

    scaler_ = fitted(f.encoder("features", "inputs"), "The map from X to the scaled rows.")
    target_scaler_ = fitted(
        f.maybe(f.scaler("outputs")),
        "For a regressor, the map from y to the z-scores that it learned.",
    )
    estimator_ = fitted(
        MEMBER_OR_CLUSTERER,
        "As fitted on the scaled rows. Its attributes, which are in those units, can be "
        "read from this object too.",
    )
    estimator: Any = setting(kw_only=False, help="A classifier, regressor or clusterer.")
    _is_wrapper = True
    _predicts_from = "estimator_", "scaler_", "target_scaler_"

    def __sklearn_tags__(self) -> Any:
        tags, own = super().__sklearn_tags__(), get_tags(self.estimator)
        for name in "estimator_type", "target_tags", "classifier_tags", "regressor_tags":
            setattr(tags, name, getattr(own, name))
        return tags

    def __getattr__(self, name: str) -> Any:
        if "estimator_" in vars(self) and not name.startswith("_") and name not in NAMES:
            value = getattr(self.estimator_, name)
            if not inspect.ismethod(value) or name in WITHOUT_ROWS:
                return value
        raise AttributeError(f"ScaledEstimator has no {name!r}. Its estimator_ may have.")

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Scale the rows anew, as ``standardize="auto"`` does, and fit a clone of the estimator.

        The `options` go to its `fit`. Any sample weights among them count in the scaling too.
        """
        with self._fitting(False, X, y, options):
            feed, engine = self._read_first(X), self._engine()
            targets, is_flat = read_real_targets(y) if is_regressor(self) else (None, False)
            if targets is not None and len(targets) != feed.n_rows:
                raise ValueError(f"y has {len(targets)} rows, but X has {feed.n_rows}.")
            given = options.get(weight_keyword(self.estimator) or "sample_weight")
            own, weights = weighed(feed, given, *([] if targets is None else [targets]))
            says = for_statistics(weights)
            columns = Columns(engine, own, says)
            self.scaler_ = encoding.for_supervised(columns, "auto", encoding.STRAIGHT)
            self.target_scaler_ = None
            if targets is not None:
                columns = Columns(engine, Feed.of(targets, own.rows), says)
                self.target_scaler_ = scaling.target_z_scores(columns)
                y = self.target_scaler_.transform(targets[:, 0] if is_flat else targets)
            rows = self.scaler_.apply(feed.tables[0])
            self.estimator_ = clone(self.estimator).fit(rows, y, **options)
        return self

    predict_proba = _forwarded("predict_proba")
    predict_log_proba = _forwarded("predict_log_proba")
    decision_function = _forwarded("decision_function")
    transform = _forwarded("transform")

    @available_if(_offers("predict"))
    def predict(self, X: Any, **options: Any) -> Any:
        """The estimator's labels, or its predictions and any deviations in the units of y."""
        scaled = self._scaled(X)
        answers, scaler = self.estimator_.predict(scaled, **options), self.target_scaler_
        if scaler is None:
            return answers
        if options.get("return_std"):
            return scaler.inverse_transform(answers[0]), answers[1] / scaler.scale
        if options.get("return_cov"):
            return scaler.inverse_transform(answers[0]), answers[1] / np.square(scaler.scale)
        return scaler.inverse_transform(answers)

    @available_if(lambda model: get_tags(model).target_tags.required)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or the R² of a regressor."""
        metric = r2_score if is_regressor(self) else accuracy_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    @property
    def _parts(self) -> list[Any]:
        return [self.estimator_]

    def _record_prediction(self, forward: Forward, feed: Feed) -> Buffer:
        answers = record_run(forward, feed.scaled(self.scaler_), [self.estimator_], None)
        return self.target_scaler_.record_inverse(answers) if self.target_scaler_ else answers

    def _scaled(self, X: Any) -> Array:
        (table,) = self._read(X).tables
        return np.asarray(self.scaler_.apply(table))

    def _check_fitted(self) -> None:
        super()._check_fitted()
        inner = thawed(self.estimator_)
        need(type(self.estimator) is type(self.estimator_), "estimator_ is of another class.")
        need(is_regressor(inner) == bool(self.target_scaler_), "target_scaler_ is for a regressor.")
        if type(inner) in CLUSTERERS:
            need(inner.n_features_in_ == self._n_inputs, "estimator_ has other features.")
        elif self.target_scaler_:
            outputs = len(self.target_scaler_.shift)
            need_member("estimator_", inner, self._n_inputs, None, outputs)
        else:
            classes = set() if inner.classes_ is None else set(inner.classes_.tolist())
            need_member("estimator_", inner, self._n_inputs, classes, 0)


@f.described("ScaledEstimator")
def wrapped_clusterer(value: Any, sizes: f.Sizes) -> None:
    f.part(ScaledEstimator)(value, sizes)
    CLUSTERER(value.estimator_, sizes)
