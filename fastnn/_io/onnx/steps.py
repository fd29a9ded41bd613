"""The operations of a recorded prediction, as ONNX nodes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from fastnn._base.types import Array
from fastnn._io.onnx.graph import Graph, Tensor, concatenate
from fastnn._kernels import normal, ops
from fastnn._kernels.contract import Routine
from fastnn._kernels.ops import Activation, Buffer, Curve, Function, Reduction, Sharing

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    Activation.IDENTITY: lambda x: x,
    Activation.SIGMOID: lambda x: x.apply("Sigmoid"),
    Activation.TANH: lambda x: x.apply("Tanh"),
    Activation.RELU: lambda x: x.apply("Relu"),
}
FUNCTIONS: dict[Function, Callable[[Tensor], Tensor]] = {
    Function.IDENTITY: lambda x: x,
    # Unlike onnxruntime's Sigmoid, this keeps the digits of a small probability.
    Function.SIGMOID: lambda x: (x.apply("Neg").apply("Exp") + 1).apply("Reciprocal"),
    # ONNX defines its own as log(exp(x) + 1), which a runtime may let overflow.
    Function.SOFTPLUS: lambda x: (
        x.apply("Relu") + (x.apply("Abs").apply("Neg").apply("Exp") + 1).apply("Log")
    ),
    Function.EXP: lambda x: x.apply("Exp"),
    Function.RECIPROCAL: lambda x: x.apply("Reciprocal"),
    Function.INVERSE_SQRT: lambda x: x.apply("Sqrt").apply("Reciprocal"),
    Function.LOG: lambda x: x.apply("Log"),
    Function.STEP: lambda x: x.compare("GreaterOrEqual", 0).astype(x.dtype),
    Function.ABS: lambda x: x.apply("Abs"),
    Function.LOG_MILLS: lambda x: _log_mills(x),
}
CURVES: dict[Curve, Callable[[Tensor], Tensor]] = {
    Curve.LINE: lambda t: t,
    Curve.SOFT: lambda t: (near := t.clip(-1e6, 1e6)) / (near * near + 1).apply("Sqrt"),
    Curve.DISTANCE: lambda t: t.apply("Abs"),
    Curve.CYCLE: lambda t: (t - t.apply("Round")).apply("Abs"),
}
REDUCTIONS = {
    Reduction.SUM: "Sum",
    Reduction.MIN: "Min",
    Reduction.MAX: "Max",
    Reduction.LOG_SUM_EXP: "LogSumExp",
}


def translate(routine: Routine, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The routine's results, were these its first tables."""
    tables = dict(zip(map(id, routine.tables), inputs, strict=False))
    for program in routine.programs:
        translator = Translator(inputs[0].graph, program.dtype, tables)
        for operation in program.operations:
            if not hasattr(translator, operation.kernel_name) or vars(operation).get("stream"):
                raise TypeError(f"This {type(operation).__name__} has no form in ONNX.")
            if (result := getattr(translator, operation.kernel_name)(operation)) is not None:
                translator.values[operation.written()[0]] = result
    return [tables[id(table)] for table in routine.tables[len(inputs) :]]


class Translator:
    """It has a method by each operation's name, which gives the tensor that it writes."""

    def __init__(self, graph: Graph, dtype: np.dtype[Any], tables: dict[int, Tensor]) -> None:
        self._graph, self._dtype, self._tables = graph, dtype, tables
        self.values: dict[Buffer, Tensor] = {}
        self._pieces: dict[Buffer, list[tuple[Tensor, int]]] = defaultdict(list)

    def _read(self, buffer: Buffer) -> Tensor:
        if buffer not in self.values:
            is_given = buffer.home is not None
            self.values[buffer] = self._constant(buffer.home) if is_given else self._joined(buffer)
        return self.values[buffer]

    def _constant(self, array: Any) -> Tensor:
        narrowest = np.float32 if np.float32 in (array.dtype, self._dtype) else np.float64
        return self._graph.constant(array, narrowest).astype(self._dtype)

    def _joined(self, buffer: Buffer) -> Tensor:
        """What has been copied to it, from left to right, and then zeros."""
        pieces = [piece for piece, _ in self._pieces[buffer]]
        if missing := buffer.columns - sum(width for _, width in self._pieces[buffer]):
            pieces.append(self._graph.zeros(missing, self._dtype))
        return concatenate(pieces, axis=1)

    def gather(self, op: ops.Gather) -> Tensor:
        """Scaling is never folded into the weights, which would lose what an offset leaves."""
        x, source = self._tables[id(op.source.table)], op.source
        if source.shift is not None and source.shift.any():
            x -= source.shift
        if source.scale is not None and (source.scale != 1).any():
            x *= source.scale
        return (x.clip(*source.bounds) if source.bounds else x).astype(self._dtype)

    def scatter(self, op: ops.Scatter) -> None:
        self._tables[id(op.destination.table)] = self._read(op.input)

    def affine(self, op: ops.Affine) -> Tensor:
        operands = map(self._read, filter(None, (op.weights, op.bias)))
        product = self._read(op.input).apply("Gemm", *operands, transB=int(op.transposed))
        return ACTIVATIONS[op.activation](product)

    def convolve(self, op: ops.Convolve) -> Tensor:
        """ONNX has channels first. Rows and columns that fill no block are left out."""
        w, home = op.windows, cast(Array, op.weights.home)
        x = self._read(op.input).reshape(w.height, w.width, w.channels)
        x = x.astype(np.float32).apply("Transpose", perm=[0, 3, 1, 2])  # runtimes have no other
        filters = home.reshape(w.filters, w.filter_height, w.filter_width, -1).transpose(0, 3, 1, 2)
        arrays = [filters, *([cast(Array, op.bias.home)[0]] if op.bias else [])]
        strides, pads = [w.stride_down, w.stride_along], [w.padding_top, w.padding_left] * 2
        x = x.apply("Conv", *(own.astype(np.float32) for own in arrays), strides=strides, pads=pads)
        block = [w.pool_height, w.pool_width]
        if op.pooling == ops.Pooling.SOFT and w.block_size > 1:
            for axis, count in (2, w.map_height * block[0]), (3, w.map_width * block[1]):
                x = x.take(np.arange(count), axis)
            x = x.reshape(w.filters, w.map_height, block[0], w.map_width, block[1])
            x = x.reduce("LogSumExp", 5).reduce("LogSumExp", 3)
        elif w.block_size > 1:
            x = x.apply("MaxPool", kernel_shape=block, strides=block)
        x = ACTIVATIONS[op.activation](x).apply("Transpose", perm=[0, 2, 3, 1])
        return x.reshape(w.n_outputs).astype(self._dtype)

    def multiply_add(self, op: ops.MultiplyAdd) -> Tensor:
        x = self._read(op.x)
        if op.scale != 1:
            x *= op.scale
        if op.y:
            x *= self._read(op.y)
        if op.z:
            x += self._read(op.z)
        if np.isfinite([op.low, op.high]).any():
            x = x.clip(op.low, op.high)
        return FUNCTIONS[op.function](x)

    def cumulant(self, op: ops.Cumulant) -> Tensor:
        assert (op.family, op.less, op.addend) == (ops.Family.BINARY, None, None)
        terms = FUNCTIONS[Function.SOFTPLUS](self._read(op.input) * self._read(op.gain))
        return terms.reduce("Sum", -1, keepdims=True)

    def pick(self, op: ops.Pick) -> Tensor:
        return self._read(op.input).take(cast(Array, op.places.home)[:, 0], axis=0)

    def copy(self, op: ops.Copy) -> None:
        x, pieces = self._read(op.input), self._pieces[op.output]
        assert op.place == sum(width for _, width in pieces)
        if op.columns < op.input.columns:
            x = x.take(op.first + np.arange(op.columns), axis=1)
        pieces.append((x, op.columns))

    def encode(self, op: ops.Encode) -> Tensor:
        """The outputs of one curve are made together."""
        recipe, parts = cast(Array, op.recipe.home), []
        for curve in np.unique(recipe[1]):
            sources, _, *numbers = recipe[:, recipe[1] == curve]
            slope, offset, gain, bias, low, high, fill = map(self._constant, numbers)
            x = self._read(op.input).take(sources, axis=1)
            y = CURVES[Curve(int(curve))](x * slope + offset) * gain + bias
            held = y.apply("Max", low).apply("Min", high)
            parts.append(x.compare("Equal", x).apply("Where", held, fill, dtype=self._dtype))
        order = np.argsort(np.argsort(recipe[1], kind="stable"))
        return parts[0] if len(parts) == 1 else concatenate(parts, axis=1).take(order, axis=1)

    def reduce(self, op: ops.Reduce) -> Tensor:
        """Groups of one size are reduced together."""
        x, edges, places = self._read(op.input), _numbers(op.edges), _numbers(op.places)
        sizes, parts = np.diff(edges), []
        for size in np.unique(sizes).tolist():
            groups = places[edges[:-1][sizes == size, None] + np.arange(size)]
            if size == 0:
                parts.append(self._graph.zeros(len(groups), self._dtype))
            else:
                parts.append(_reduce(x, op.input.columns, groups, op.reduction))
        order = np.argsort(np.argsort(sizes, kind="stable"))
        return parts[0] if len(parts) == 1 else concatenate(parts, axis=1).take(order, axis=1)

    def share(self, op: ops.Share) -> Tensor:
        x, edges = self._read(op.input), _numbers(op.edges)
        count, size = len(edges) - 1, int(edges[1])
        assert np.array_equal(edges, np.arange(0, op.input.columns + 1, size))
        x = x.reshape(count, size) if count > 1 else x
        if op.sharing == Sharing.SOFTMAX:
            x = x.apply("Softmax", axis=-1)
        elif op.sharing == Sharing.PROPORTION:
            x /= x.reduce("Sum", -1, keepdims=True)
        else:
            first = x.apply("ArgMax", dtype=np.int64, axis=-1, keepdims=1)
            x = first.compare("Equal", np.arange(size)).astype(x.dtype)
        return x.reshape(count * size) if count > 1 else x

    def stacked(self, op: ops.Stacked) -> Tensor:
        x, count = self._read(op.input), op.output.columns // op.outputs
        home = cast(Array, op.weights.home)
        by_unit = (
            home.reshape(count, op.outputs, op.inputs)
            if op.transposed
            else home.reshape(count, op.inputs, op.outputs).swapaxes(1, 2)
        )
        if op.input.columns == op.inputs:
            weights = self._constant(by_unit.reshape(-1, op.inputs).T)
            return ACTIVATIONS[op.activation](x.apply("Gemm", weights, self._read(op.bias)))
        own = x.reshape(count, op.inputs).apply("Transpose", perm=[1, 0, 2])
        sums = (own @ self._constant(by_unit.swapaxes(1, 2))).apply("Transpose", perm=[1, 0, 2])
        return ACTIVATIONS[op.activation](sums.reshape(op.output.columns) + self._read(op.bias))


def _log_mills(x: Tensor) -> Tensor:
    """As the kernels compute it. ONNX has no complementary error function."""
    inverse = (x.apply("Abs") + normal.CENTRE).apply("Reciprocal")
    y, (*terms, last) = inverse * (-2 * normal.CENTRE) + 1, normal.DOUBLE_TERMS
    series = y * last
    for term in reversed(terms[1:]):
        series = (series + term) * y
    ratio, half_square = (series + terms[0]) * inverse, (up := x.apply("Relu")) * up * 0.5
    rest = (ratio * half_square.apply("Neg").apply("Exp")).apply("Neg") + math.sqrt(math.tau)
    return half_square + x.compare("Greater", 0).apply("Where", rest, ratio, dtype=x.dtype).apply(
        "Log"
    )


def _numbers(row: Buffer) -> Array:
    return cast(Array, row.home)[0]


def _reduce(x: Tensor, width: int, groups: Array, reduction: Reduction) -> Tensor:
    count, size = groups.shape
    if size == 1:
        return x.take(groups[:, 0], axis=1)
    if np.array_equal(groups.ravel(), np.arange(width)):
        x, axis = x.reshape(count, size), 2
    elif np.array_equal(groups.T.ravel(), np.arange(width)):
        x, axis = x.reshape(size, count), 1
    else:
        x, axis = x.take(groups, axis=1), 2
    if reduction != Reduction.MEDIAN:
        return x.reduce(REDUCTIONS[reduction], axis)
    ranked = x.apply("TopK", x.graph.integers([size]), n_outputs=2, axis=axis)
    return ranked.take([(size - 1) // 2, size // 2], axis=axis).reduce("Mean", axis)
