"""Predictions in ONNX Runtime, which checks neither its input nor its weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from fastnn._base.types import Array


def session(model: Any, n_threads: int, output: str = "Y") -> Callable[[Array], Array]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_threads
    run = onnxruntime.InferenceSession(model.SerializeToString(), options).run
    return lambda X: run([output], {"X": X})[0]


def plain_graph(layers: Sequence[tuple[Array, Array, str]]) -> Any:
    """A Gemm and an activation for each layer, in float32, with no scaling."""
    nodes, constants, x = [], [], "X"
    for i, (weights, bias, activation) in enumerate(layers):
        for name, array in (f"W{i}", weights), (f"b{i}", bias):
            constants.append(numpy_helper.from_array(np.array(array, np.float32, order="C"), name))
        nodes.append(helper.make_node("Gemm", [x, f"W{i}", f"b{i}"], [f"u{i}"]))
        x = f"h{i}" if i + 1 < len(layers) else "Y"
        nodes.append(helper.make_node(activation, [f"u{i}"], [x]))
    ends = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", width])]
        for name, width in (("X", len(layers[0][0])), ("Y", len(layers[-1][1])))
    )
    graph = helper.make_graph(nodes, "plain", *ends, constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
