"""A model's outputs, labels and names in its graph."""

from __future__ import annotations

import json
from inspect import unwrap
from typing import Any

import numpy as np
from onnx import ModelProto, helper
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastnn._base.types import Array
from fastnn._engine.forward import Forward
from fastnn._io.onnx.graph import Tensor
from fastnn._io.onnx.inputs import Inputs
from fastnn._io.onnx.steps import translate
from fastnn.blocks import CustomBlock


def export(model: Any, dtype: Any) -> ModelProto:
    predicts, transforms = (
        hasattr(type(model), f"_record_{n}") for n in ("prediction", "transform")
    )
    # A user's subclass may answer in some other way.
    is_known = type(model).__module__.startswith("fastnn.") or (
        isinstance(model, CustomBlock)
        and unwrap(type(model).transform) is unwrap(CustomBlock.transform)
    )
    if not (is_known and (predicts or transforms)) or hasattr(type(model), "_is_wrapper"):
        raise _refusal(model)
    check_is_fitted(model)
    model._check_settings()
    predicts = predicts and not (is_classifier(model) and model.classes_ is None)
    forward = Forward(np.empty((0, model.n_features_in_)), dtype, model._schema)
    records = [model._record_prediction] if predicts else []
    records += [model._record_transform] if transforms else []
    routine = forward.routine(*(record(forward, forward.rows) for record in records))
    given = Inputs(model, np.dtype(dtype))
    graph, inputs = given.graph, [given.table(None, model._schema)]
    for own in forward.inputs:
        if own.columns is None:
            raise _refusal(own.maker)
        inputs.append(given.table(own.columns, own.schema))
    results = translate(routine, inputs)

    if predicts and is_classifier(model):
        _classify(model, results[0])
    elif predicts and model.flat_target_:
        graph.output("predict", results[0].take(0, axis=1))
    elif predicts:
        graph.output("predict", results[0], model.n_outputs_)
    if transforms:
        graph.output("transform", results[-1], routine.tables[-1].shape[1])
    graph.model.graph.name = type(model).__name__
    helper.set_model_props(graph.model, _names(model))
    return graph.model


def _refusal(model: Any) -> TypeError:
    return TypeError(
        f"{type(model).__name__} cannot be exported to ONNX, alone or as a part of a model. "
        "docs/saving.md lists what can."
    )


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
