"""The operations of a recorded forward pass, as ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import Step
from fastnn._io.onnx.graph import Tensor
from fastnn._kernels import ops
from fastnn._kernels.ops import Activation, Buffer, Function, Source

OPERATORS = {Activation.SIGMOID: "Sigmoid", Activation.TANH: "Tanh", Activation.RELU: "Relu"}


def blank_feed(n_features: int) -> Feed:
    """A stand-in for the graph's rows, to put stages after."""
    return Feed.of(np.zeros((1, n_features)))


def evaluate(feed: Feed, rows: Tensor, dtype: Any) -> Tensor:
    """What `Engine.evaluate` would make of the feed, were its table these float64 rows."""
    step = Step(dtype, batch_rows=1)
    result = feed.record(step)
    values: dict[Buffer, Tensor] = {}

    def read(buffer: Buffer) -> Tensor:
        if buffer not in values:
            assert buffer.home is not None, "a forward pass writes a buffer before it reads it"
            narrowest = min(buffer.home.dtype, step.dtype, key=lambda kind: kind.itemsize)
            values[buffer] = rows.graph.constant(buffer.home, narrowest).astype(dtype)
        return values[buffer]

    for operation in step.program().operations:
        match operation:
            case ops.Gather(source=source, output=output):
                values[output] = scale(rows, source).astype(dtype)
            case ops.Affine(output=Buffer() as output, sample=None):
                values[output] = _affine(operation, read)
            case ops.MultiplyAdd(function=Function.IDENTITY | Function.SOFTPLUS, output=output):
                values[output] = _multiply_add(operation, read)
            case ops.Resize(input=narrow, output=output) if output.columns > narrow.columns:
                pads = rows.graph.integers([0, 0, 0, output.columns - narrow.columns])
                values[output] = read(narrow).apply("Pad", pads)
            case _:
                raise TypeError(f"This {type(operation).__name__} has no form in ONNX.")
    return values[result]


def scale(rows: Tensor, scaler: Scaler | Source) -> Tensor:
    """Never folded into the weights, which would round away what an offset like 1e8 leaves."""
    gain = scaler.gain if isinstance(scaler, Scaler) else scaler.scale
    if scaler.shift is not None and scaler.shift.any():
        rows -= scaler.shift
    if gain is not None and (gain != 1).any():
        rows *= gain
    return rows.clip(0, 1) if scaler.clip else rows


def unscale(scores: Tensor, scaler: Scaler) -> Tensor:
    return scores / scaler.scale + scaler.shift


def activate(x: Tensor, activation: Activation) -> Tensor:
    return x if activation == Activation.IDENTITY else x.apply(OPERATORS[activation])


def _affine(affine: ops.Affine, read: Callable[[Buffer], Tensor]) -> Tensor:
    operands = map(read, filter(None, (affine.weights, affine.bias)))
    product = read(affine.input).apply("Gemm", *operands, transB=int(affine.transposed))
    return activate(product, affine.activation)


def _multiply_add(operation: ops.MultiplyAdd, read: Callable[[Buffer], Tensor]) -> Tensor:
    x = read(operation.x)
    if operation.scale != 1:
        x *= operation.scale
    if operation.y:
        x *= read(operation.y)
    if operation.z:
        x += read(operation.z)
    if np.isfinite([operation.low, operation.high]).any():
        x = x.clip(operation.low, operation.high)
    return _softplus(x) if operation.function == Function.SOFTPLUS else x


def _softplus(x: Tensor) -> Tensor:
    """ONNX defines its own as log(exp(x) + 1), which a runtime may let overflow."""
    return x.apply("Relu") + (x.apply("Abs").apply("Neg").apply("Exp") + 1).apply("Log")
