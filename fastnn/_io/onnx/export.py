"""A model's outputs, labels and names in its graph."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from onnx import ModelProto, helper
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastnn._base.types import Array
from fastnn._io.onnx import networks
from fastnn._io.onnx.graph import Graph, Tensor
from fastnn._io.onnx.predictors import answer, exportable
from fastnn.blocks import PSD, RBM, AutoEncoder, GaussianRBM
from fastnn.deep import DeepBeliefNetwork, StackedEncoder

ENCODERS = RBM, GaussianRBM, AutoEncoder, PSD, StackedEncoder


def export(model: Any) -> ModelProto:
    kind = type(model) if type(model) in ENCODERS else exportable(model)
    check_is_fitted(model)
    model._check_settings()
    graph = Graph(model.n_features_in_)
    if kind in ENCODERS:
        graph.output("transform", networks.encoder(model, graph.rows), model._n_features_out)
    elif kind is DeepBeliefNetwork:
        codes, *posterior = networks.belief(model, graph.rows)
        if posterior:
            _classify(model, *posterior)
        graph.output("transform", codes, model._n_features_out)
    elif is_classifier(model):
        _classify(model, answer(model, graph.rows))
    elif model.flat_target_:
        graph.output("predict", answer(model, graph.rows).take(0, axis=1))
    else:
        graph.output("predict", answer(model, graph.rows), model.n_outputs_)
    graph.model.graph.name = kind.__name__
    helper.set_model_props(graph.model, _names(model))
    return graph.model


def _classify(model: Any, probabilities: Tensor) -> None:
    graph, count = probabilities.graph, len(model.classes_)
    if getattr(model, "multilabel_", False):
        indicators = probabilities.compare("Greater", 0.5).astype(model.label_dtype_)
        graph.output("predict", indicators, count)
    else:
        labels = graph.constant(_as_labels(model.classes_))
        graph.output("predict", labels.take(probabilities.argmax(1), axis=0))
    graph.output("predict_proba", probabilities, count)


def _as_labels(classes: Array) -> Array:
    if all(isinstance(label, str) for label in classes.tolist()):
        return classes.astype(object)
    if classes.dtype.kind not in "biuf" or classes.itemsize > 8:
        raise TypeError(
            f"Labels of type {type(classes[0]).__name__} cannot be exported to ONNX. "
            "Fit on text, numbers or booleans."
        )
    return classes.astype(classes.dtype.newbyteorder("="))


def _names(model: Any) -> dict[str, str]:
    """What the columns of the input and of the probabilities are, as JSON lists."""
    found = {name: getattr(model, f"{name}_", None) for name in ("feature_names_in", "classes")}
    return {
        name: json.dumps(np.asarray(values).tolist(), ensure_ascii=False)
        for name, values in found.items()
        if values is not None
    }
