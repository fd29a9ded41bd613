"""What each classifier and regressor answers, and the networks whose parts are other estimators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from fastnn import deep, modular
from fastnn._estimator.labels import encode_labels
from fastnn._kernels.ops import Array
from fastnn._onnx import networks, stacked
from fastnn._onnx.combiners import combine
from fastnn._onnx.graph import Tensor, stack, weighted_sum
from fastnn._onnx.steps import scale, unscale

Translation = Callable[[Any, Tensor], Tensor]


def answer(model: Any, rows: Tensor) -> Tensor:
    """Probabilities in the order of `classes_`, or predictions as columns."""
    if isinstance(model, FrozenEstimator):
        return answer(model.estimator, rows)
    if isinstance(model, DummyClassifier) and len(model.classes_) == 1:
        return rows.graph.repeat([1])
    return PREDICTORS[exportable(model)](model, rows)


def exportable(model: Any) -> type:
    """The model's class. A subclass is refused, for it may predict in some other way."""
    if type(model) not in PREDICTORS:
        raise TypeError(
            f"{type(model).__name__} cannot be exported to ONNX, alone or as a part of a model. "
            "docs/onnx.md lists what can."
        )
    return type(model)


def _ask(part: Any, rows: Tensor, classes: Array | None) -> Tensor:
    """A part's probabilities for these classes, or with none its predictions."""
    own = answer(part, rows)
    if classes is None or np.array_equal(part.classes_, classes):
        return own
    return own @ np.eye(len(classes))[encode_labels(part.classes_, classes)]


def _ask_all(model: Any, parts: list[Any], scaled: Tensor) -> Tensor:
    return stack([_ask(part, scaled, model._classes) for part in parts])


def _in_own_units(model: Any, outputs: Tensor) -> Tensor:
    return unscale(outputs, model.target_scaler_) if model._classes is None else outputs


def _on_scaled_rows(outputs: Translation) -> Translation:
    return lambda model, rows: _in_own_units(model, outputs(model, scale(rows, model.scaler_)))


@_on_scaled_rows
def _negative_correlation(model: Any, scaled: Tensor) -> Tensor:
    return _ask_all(model, model.estimators_, scaled).reduce("Mean", 1)


@_on_scaled_rows
def _clustered(model: modular.ClusteredModularClassifier, scaled: Tensor) -> Tensor:
    shares = _ask(model.gate_, scaled, np.arange(len(model.experts_)))
    if model.gating == "hard":
        shares = shares.winners(1, len(model.experts_))
    return weighted_sum(shares, _ask_all(model, model.experts_, scaled))


@_on_scaled_rows
def _tree(model: Any, scaled: Tensor) -> Tensor:
    credits, pending = {0: scaled.graph.repeat([1])}, [0]
    while pending:
        node = pending.pop()
        left, right = model.children_[node].tolist()
        if left < 0:
            continue
        position = scaled @ model.normals_[node][:, None] - model.offsets_[node]
        if (half_width := model.half_widths_[node]) > 0:
            share = (position / half_width).clip(-1, 1) * 0.5 + 0.5
        else:
            share = position.compare("GreaterOrEqual", 0).astype(np.float64)
        whole = credits.pop(node)
        credits[left], credits[right] = whole * (1 - share), whole * share
        pending += left, right
    leaves = stack([credits[node] for node in sorted(credits)])
    return (leaves * _ask_all(model, model.leaves_, scaled)).reduce("Sum", 1)


def _ensemble(model: Any, rows: Tensor) -> Tensor:
    scaled, classes, outputs = scale(rows, model.scaler_), model._classes, []
    members = zip(model.estimators_, model.views_, model.is_scaled_, strict=True)
    for member, view, is_scaled in members:
        seen = scaled if is_scaled else rows
        if not np.array_equal(view, np.arange(model.n_features_in_)):
            seen = seen.take(view, axis=1)
        own = _ask(member, seen, classes)
        outputs.append(
            own if is_scaled or classes is not None else scale(own, model.target_scaler_)
        )
    return _in_own_units(model, combine(model.combiner_, stack(outputs)))


PREDICTORS: dict[type, Translation] = {
    deep.DeepClassifier: networks.classifier,
    deep.DeepRegressor: networks.regressor,
    deep.DeepBeliefNetwork: networks.belief_posterior,
    modular.MinMaxClassifier: _on_scaled_rows(stacked.min_max),
    modular.MixtureOfExpertsClassifier: _on_scaled_rows(stacked.mixture),
    modular.MixtureOfExpertsRegressor: _on_scaled_rows(stacked.mixture),
    modular.NegativeCorrelationClassifier: _negative_correlation,
    modular.NegativeCorrelationRegressor: _negative_correlation,
    modular.ClusteredModularClassifier: _clustered,
    modular.SelfGeneratingClassifier: _tree,
    modular.SelfGeneratingRegressor: _tree,
    modular.EnsembleClassifier: _ensemble,
    modular.EnsembleRegressor: _ensemble,
}
