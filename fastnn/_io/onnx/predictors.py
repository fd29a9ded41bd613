"""What each classifier and regressor answers, and the networks whose parts are other estimators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from fastnn import deep, modular
from fastnn._base.types import Array
from fastnn._estimator.labels import encode_labels
from fastnn._io.onnx import networks, stacked
from fastnn._io.onnx.combiners import combine
from fastnn._io.onnx.graph import Tensor, stack, weighted_sum
from fastnn._io.onnx.steps import scale, unscale
from fastnn.modular import ScaledEstimator

Translation = Callable[[Any, Tensor], Tensor]


def answer(model: Any, rows: Tensor) -> Tensor:
    """Probabilities in the order of `classes_`, or predictions as columns."""
    if isinstance(model, FrozenEstimator):
        return answer(model.estimator, rows)
    if isinstance(model, ScaledEstimator):
        outputs = answer(model.estimator_, scale(rows, model.scaler_))
        return unscale(outputs, model.target_scaler_) if model.target_scaler_ else outputs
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


def _ask_all(model: Any, parts: list[Any], rows: Tensor) -> Tensor:
    return stack([_ask(part, rows, model._classes) for part in parts])


def _on_scaled_rows(outputs: Translation) -> Translation:
    def translate(model: Any, rows: Tensor) -> Tensor:
        scaled = outputs(model, scale(rows, model.scaler_))
        return unscale(scaled, model.target_scaler_) if model._classes is None else scaled

    return translate


def _negative_correlation(model: Any, rows: Tensor) -> Tensor:
    return _ask_all(model, model.estimators_, rows).reduce("Mean", 1)


def _clustered(model: modular.ClusteredModularClassifier, rows: Tensor) -> Tensor:
    shares = _ask(model.gate_, rows, np.arange(len(model.experts_)))
    if model.gating == "hard":
        shares = shares.winners(1, len(model.experts_))
    return weighted_sum(shares, _ask_all(model, model.experts_, rows))


def _tree(model: Any, rows: Tensor) -> Tensor:
    scaled = scale(rows, model.scaler_)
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
    return (leaves * _ask_all(model, model.leaves_, rows)).reduce("Sum", 1)


def _ensemble(model: Any, rows: Tensor) -> Tensor:
    outputs = []
    for member, view in zip(model.estimators_, model.views_, strict=True):
        is_whole = np.array_equal(view, np.arange(model.n_features_in_))
        outputs.append(_ask(member, rows if is_whole else rows.take(view, axis=1), model._classes))
    return combine(model.combiner_, stack(outputs))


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
