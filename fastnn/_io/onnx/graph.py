"""An ONNX graph, written as arithmetic on its tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from fastnn import __version__

OPSET = 18  # the first in which every reduction takes its axes as an input
ML_OPSET = 2
MOST_BYTES = 2_000_000_000  # of constants; Protocol Buffers cannot hold 2 GiB
ROWS = "n"


class Graph:
    """Nodes on inputs, each given as a name, a dtype and a width. Other names are numbers."""

    def __init__(self, inputs: Sequence[tuple[str, Any, int]]) -> None:
        self.model: ModelProto = helper.make_model_gen_version(
            helper.make_graph([], "fastnn", [], []),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="fastnn",
            producer_version=__version__,
        )
        self._bytes = 0
        self.inputs = [Tensor(self, name, np.dtype(dtype)) for name, dtype, _ in inputs]
        self.model.graph.input.extend(_describe(n, np.dtype(d), (w,)) for n, d, w in inputs)
        self._prefix = "_"
        while any(own.name.startswith(self._prefix) for own in self.inputs):
            self._prefix += "_"

    def constant(self, values: Any, dtype: Any = None) -> Tensor:
        array, constants = np.asarray(values, dtype), self.model.graph.initializer
        self._bytes += array.nbytes
        if self._bytes > MOST_BYTES:
            raise ValueError(f"An ONNX model holds at most {MOST_BYTES:,} bytes of weights.")
        constants.append(numpy_helper.from_array(array, f"{self._prefix}c{len(constants)}"))
        return Tensor(self, constants[-1].name, array.dtype)

    def integers(self, values: Any) -> Tensor:
        return self.constant(values, np.int64)

    def node(self, kind: str, inputs: Sequence[Tensor], n_outputs: int, **attributes: Any) -> str:
        """Add a node, and return the name of its first output."""
        nodes, imports = self.model.graph.node, self.model.opset_import
        if "domain" in attributes and len(imports) == 1:
            imports.append(helper.make_opsetid(attributes["domain"], ML_OPSET))
        outputs = [f"{self._prefix}t{len(nodes)}_{i}" for i in range(n_outputs)]
        nodes.append(helper.make_node(kind, [x.name for x in inputs], outputs, **attributes))
        return outputs[0]

    def output(self, name: str, values: Tensor, *row_shape: int) -> None:
        self.model.graph.node.append(helper.make_node("Identity", [values.name], [name]))
        self.model.graph.output.append(_describe(name, values.dtype, row_shape))

    def zeros(self, columns: int, dtype: Any) -> Tensor:
        """A row of them for each of the input."""
        count = self.inputs[0].apply("Shape", dtype=np.int64, end=1)
        return self.constant(np.zeros(columns), dtype).apply(
            "Expand", count.apply("Concat", [1], axis=0)
        )


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. An operand that is not one becomes a constant of this one's dtype."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    def apply(
        self, kind: str, *operands: Any, dtype: Any = None, n_outputs: int = 1, **attributes: Any
    ) -> Tensor:
        """An ONNX operator. `dtype` is that of its result, if that is not this tensor's."""
        name = self.graph.node(kind, [self, *map(self._alike, operands)], n_outputs, **attributes)
        return Tensor(self.graph, name, self.dtype if dtype is None else np.dtype(dtype))

    def _alike(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        is_single = getattr(value, "dtype", None) == np.float32  # and so is half the size to store
        return self.graph.constant(value, None if is_single else self.dtype).astype(self.dtype)

    def __add__(self, other: Any) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> Tensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.apply("Div", other)

    def __matmul__(self, other: Any) -> Tensor:
        return self.apply("MatMul", other)

    def astype(self, dtype: Any) -> Tensor:
        if self.dtype == dtype:
            return self
        return self.apply("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def compare(self, kind: str, other: Any) -> Tensor:
        return self.apply(kind, other, dtype=bool)

    def clip(self, low: float, high: float) -> Tensor:
        return self.apply("Clip", low, high)

    def reduce(self, kind: str, axis: int, keepdims: bool = False) -> Tensor:
        """The "Sum", "Mean", "Min", "Max" or "LogSumExp" along an axis."""
        return self.apply(f"Reduce{kind}", self.graph.integers([axis]), keepdims=int(keepdims))

    def take(self, indices: Any, axis: int) -> Tensor:
        places = indices if isinstance(indices, Tensor) else self.graph.integers(indices)
        return self.apply("Gather", places, axis=axis)

    def reshape(self, *row_shape: int) -> Tensor:
        """Each row, into that shape."""
        return self.apply("Reshape", self.graph.integers([0, *row_shape]))

    def argmax(self, axis: int) -> Tensor:
        return self.apply("ArgMax", dtype=np.int64, axis=axis, keepdims=0)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0].apply("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]


def _describe(name: str, dtype: np.dtype[Any], row_shape: tuple[int, ...]) -> Any:
    element = helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_value_info(name, element, [ROWS, *map(int, row_shape)])
