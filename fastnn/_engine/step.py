"""The recorder that learning rules are written against."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.formulas import Formulas
from fastnn._engine.shapes import (
    require,
    require_column,
    require_rows,
    require_shape,
    require_spread,
    require_terms,
    require_width,
)
from fastnn._kernels import ops
from fastnn._kernels.arrays import address_of
from fastnn._kernels.ops import (
    Activation,
    Buffer,
    Cost,
    Family,
    Function,
    Noise,
    Program,
    Source,
    Term,
    Value,
)

ACTIVATIONS = {"sigmoid": Activation.SIGMOID, "tanh": Activation.TANH, "relu": Activation.RELU}
UNITS = ACTIVATIONS | {"linear": Activation.IDENTITY}
NARROW = 16  # outputs; with no more, finding a ReLU's zeros costs more than skipping them saves
MOST_PLACES = 2**24  # their numbers must be exact in float32


@dataclass(frozen=True)
class Layer:
    """activation(x @ weights + bias). `weights` is (inputs, outputs) unless `transposed`."""

    weights: Buffer
    bias: Buffer | None = None
    activation: Activation = Activation.IDENTITY
    transposed: bool = False
    exact: bool = False
    """Whether its products stay in full precision, as those of a free energy must."""
    blend: tuple[Buffer, Buffer] | None = None
    """A column of shares, and the inputs that make up the rest of each row's."""

    def __post_init__(self) -> None:
        require(isinstance(self.weights, Buffer), "A Layer takes buffers, as step.parameter gives.")
        require(isinstance(self.activation, Activation), "A Layer's activation is an Activation.")

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.weights.rows, self.weights.columns
        return (columns, rows) if self.transposed else (rows, columns)

    @property
    def linear(self) -> Layer:
        return replace(self, activation=Activation.IDENTITY)


class Gradient(NamedTuple):
    """The sum of the terms, plus any rows that multiply the parameter and its signs."""

    terms: tuple[Term, ...]
    column_decay: Buffer | None
    column_l1: Buffer | None


@dataclass(eq=False)
class Update:
    """Holds a parameter's place among the operations, until all of its gradient is known."""

    parameter: Buffer
    gradient: Gradient

    def written(self) -> list[Buffer]:
        return [self.parameter]


class Optimizer(Protocol):
    def descend(
        self, step: Step, name: str, parameter: Buffer, gradient: Gradient, is_weight: bool
    ) -> None:
        """Record what becomes of a parameter's gradient."""


class Step:
    """Records operations and their buffers. Compiled code trusts the shapes checked here."""

    def __init__(self, dtype: Any, batch_rows: int, optimizer: Optimizer | None = None) -> None:
        self.dtype = np.dtype(dtype)
        self.batch_rows = batch_rows
        self._optimizer = optimizer
        self._operations: list[ops.Operation | Update] = []
        self._buffers: list[Buffer] = []
        self._parameters: dict[Buffer, tuple[str, bool]] = {}
        self._names: set[str] = set()
        self._by_address: dict[int, Buffer] = {}
        self._updates: dict[Buffer, Update] = {}
        self._rectified: set[Buffer] = set()
        self._formulas = Formulas()
        self._streams = 0  # stream 0 shuffles the rows
        self._proxy = weakref.proxy(self)  # a cycle would keep the tables and weights too long

    def program(self) -> Program:
        recorded, self._operations = self._operations, []
        for item in recorded:
            if isinstance(item, Update):
                assert self._optimizer is not None, "a step that learns needs an optimiser"
                name, is_weight = self._parameters[item.parameter]
                self._optimizer.descend(self, name, item.parameter, item.gradient, is_weight)
            else:
                self._operations.append(item)
        operations, unused = self._formulas.without_unused(
            cast("list[ops.Operation]", self._operations)
        )
        buffers = tuple(buffer for buffer in self._buffers if buffer not in unused)
        return Program(operations, buffers, self.dtype, self.batch_rows)

    def record(self, operation: ops.Operation) -> None:
        self._operations.append(operation)
        self._formulas.note(operation)

    @contextmanager
    def repeating(self, count: int) -> Iterator[None]:
        """Run what is recorded within so many times, on the same buffers and with new draws."""
        first, first_stream = len(self._operations), self._streams
        yield
        body: list[Any] = self._operations[first:]
        n_streams = self._streams - first_stream
        for again in range(1, count):
            shift = again * n_streams
            self._operations += [
                replace(op, stream=op.stream + shift) if vars(op).get("stream") else op
                for op in body
            ]
        self._streams = first_stream + n_streams * count

    # Buffers

    def constant(self, array: Array) -> Buffer:
        """A copy of a matrix, or of a vector as one row."""
        home = _as_rows(array)
        return self._add(Buffer(len(home), home.shape[1], home=home))

    def state(self, array: Array, sparse: bool = False) -> Buffer:
        """A matrix or vector that the step changes, and that is written back."""
        home = _as_rows(array)
        return self._add(Buffer(len(home), home.shape[1], sparse=sparse, home=home, stored=True))

    def parameter(self, name: str, array: Array) -> Buffer:
        """State for the optimiser to move. Matrices count as weights, and vectors as biases.

        An array has one buffer, however often it is asked for.
        """
        if buffer := self._by_address.get(address_of(array)):
            home, rows = cast(Array, buffer.home), _as_rows(array)
            if (home.shape, home.strides) != (rows.shape, rows.strides):
                raise ValueError(f"{name} is another view of a parameter. Transpose its Layer.")
            return buffer
        if name in self._names:
            raise ValueError(f"Two parameters are named {name!r}.")
        buffer = self._by_address[address_of(array)] = self.state(array)
        buffer.stored = self._optimizer is not None
        self._parameters[buffer] = name, array.ndim == 2
        self._names.add(name)
        return buffer

    @property
    def parameters(self) -> dict[str, Array]:
        """The arrays that the optimiser moves, by name."""
        return {name: cast(Array, own.home) for own, (name, _) in self._parameters.items()}

    @property
    def changes_state(self) -> bool:
        return any(buffer.stored for op in self._operations for buffer in op.written())

    def filled(self, value: float, columns: int) -> Buffer:
        return self.constant(np.full(columns, value))

    def like(self, other: Buffer, columns: int | None = None, sparse: bool = False) -> Buffer:
        """A new buffer with another's rows."""
        return self._add(Buffer(other.rows, columns or other.columns, other.per_example, sparse))

    def zeros(self, columns: int, per_example: int = 1, sparse: bool = False) -> Buffer:
        """A new buffer with so many rows for each example."""
        return self._add(Buffer(self.batch_rows * per_example, columns, per_example, sparse))

    def matrix(self, rows: int, columns: int) -> Buffer:
        """A new buffer that does not follow the batch."""
        return self._add(Buffer(rows, columns))

    def new_stream(self) -> int:
        self._streams += 1
        return self._streams

    def _add(self, buffer: Buffer) -> Buffer:
        buffer.step = self._proxy
        self._buffers.append(buffer)
        return buffer

    # Rows in and out

    def batch(self, *sources: Source) -> Buffer:
        """The current batch's rows of the sources, which are numbered end to end."""
        output = self.zeros(sources[0].table.shape[1], sparse=True)
        first_row = 0
        for source in sources:
            require_width(output, source.table.shape[1])
            for vector in source.shift, source.scale:
                require_width(output, output.columns if vector is None else len(vector))
            self.record(ops.Gather(source, first_row, output))
            first_row += source.table.shape[0]
        return output

    def emit(self, values: Buffer, destination: Array) -> None:
        assert values.per_example == 1
        require_width(values, destination.shape[1])
        self.record(ops.Scatter(values, Source(destination)))

    # Layers

    def forward(self, x: Buffer, layer: Layer, into: Buffer | None = None) -> Buffer:
        require(isinstance(layer, Layer), "A product takes a Layer, such as Layer(weights).")
        output = into or self.like(x, layer.shape[1], sparse=layer.activation == Activation.RELU)
        self._affine(x, layer, output)
        if layer.activation == Activation.RELU and not into:
            self._rectified.add(output)
        return output

    def sample(
        self, x: Buffer, layer: Layer, means: Buffer | None = None, into: Buffer | None = None
    ) -> Buffer:
        """Binary states of the layer's units. Their probabilities go to `means`, if given."""
        states = into or self.like(x, layer.shape[1], sparse=True)
        self._affine(x, layer, means, states, self.new_stream())
        return states

    def _affine(
        self,
        x: Buffer,
        layer: Layer,
        output: Buffer | None,
        sample: Buffer | None = None,
        stream: int = 0,
    ) -> None:
        require(x not in (output, sample), "A product cannot be made in place.")
        require_width(x, layer.shape[0])
        for buffer in filter(None, (layer.bias, output, sample)):
            require_width(buffer, layer.shape[1])
        require_rows(x, output, sample)
        require_spread(layer.bias, x)
        if x in self._rectified and layer.shape[1] <= NARROW:
            x.sparse = False
        if layer.blend:
            require_column(layer.blend[0], x)
            require_shape(layer.blend[1], x.rows, layer.shape[1])
        settings = layer.weights, layer.transposed, layer.bias, layer.activation
        self.record(
            ops.Affine(x, *settings, output, sample, stream, layer.exact, *layer.blend or ())
        )

    def backward(
        self, delta: Buffer, layer: Layer, values: Buffer, activation: Activation
    ) -> Buffer:
        """Carry an error back through a layer, and through the activation that gave its input."""
        require_width(delta, layer.shape[1])
        require_width(values, layer.shape[0])
        require_rows(delta, values)
        output = self.like(values)
        transposed = not layer.transposed
        self.record(ops.Backpropagate(delta, layer.weights, transposed, activation, values, output))
        return output

    # Rows on their own

    def corrupt(
        self,
        x: Buffer,
        noise: Noise,
        level: float = 0.0,
        bounds: tuple[float, float] = (0.0, 1.0),
        stream: int | None = None,
        into: Buffer | None = None,
    ) -> Buffer:
        is_dense = noise in (Noise.GAUSSIAN, Noise.CUT_NORMAL, Noise.UNIFORM)
        output = into or self.like(x, sparse=not is_dense)
        require_shape(output, x.rows, x.columns)
        self.record(ops.Corrupt(x, noise, level, *bounds, stream or self.new_stream(), output))
        return output

    def loss(
        self,
        cost: Cost,
        prediction: Buffer,
        target: Buffer,
        row_weights: Buffer | None = None,
        scale: float = 1.0,
        gradient: bool = True,
        level: float = 0.0,
    ) -> Buffer:
        """Count a cost, and return its gradient (or, with `gradient` off, the prediction)."""
        has_room = prediction.per_example or prediction.rows <= self.batch_rows
        require(has_room, "A loss has at most a row for each of the batch's. Sum it first.")
        require_rows(prediction, target, row_weights)
        require_width(target, 1 if cost == Cost.SOFTMAX else prediction.columns)
        delta = self.like(prediction) if gradient else None
        self.record(ops.Loss(cost, prediction, target, row_weights, scale, delta, level))
        return delta or prediction

    def count(self, costs: Buffer, row_weights: Buffer | None = None, scale: float = 1.0) -> None:
        """Add costs that a rule has worked out to the step's loss."""
        self.loss(Cost.ITSELF, costs, costs, row_weights, scale, gradient=False)

    def multiply_add(
        self,
        x: Buffer,
        y: Buffer | None = None,
        z: Buffer | None = None,
        scale: float = 1.0,
        bounds: tuple[float, float] = (-math.inf, math.inf),
        function: Function = Function.IDENTITY,
        into: Buffer | None = None,
    ) -> Buffer:
        """function(scale * x * y + z), with the sum held to `bounds` first."""
        operands = [operand for operand in (x, y, z) if operand]
        tallest = max(operands, key=lambda operand: (operand.rows, operand.per_example))
        output = into or self.like(tallest, max(operand.columns for operand in operands))
        for operand in operands:
            if operand.columns > 1:
                require_width(operand, output.columns)
            require_spread(operand, output)
        self.record(ops.MultiplyAdd(scale, x, y, z, *bounds, function, output))
        return output

    def times(self, x: Buffer, y: Value) -> Buffer:
        """x * y."""
        return self._formulas.times(self, x, self.constant(y) if isinstance(y, np.ndarray) else y)

    def plus(self, x: Buffer, y: Value) -> Buffer:
        """x + y."""
        addend = y if isinstance(y, Buffer) else self.constant(np.atleast_1d(y))
        return self._formulas.plus(self, x, addend)

    def add(self, x: Buffer, y: Buffer, into: Buffer | None = None) -> Buffer:
        return self.multiply_add(x, z=y, into=into)

    def dot(self, x: Buffer, row: Buffer | None = None) -> Buffer:
        """The column of each row's dot product with `row`, or with none of its sum."""
        return self.forward(x, Layer(row or self.filled(1, x.columns), transposed=True))

    def pick(
        self, x: Buffer, places: Buffer | Array, into: Buffer | None = None, sparse: bool = False
    ) -> Buffer:
        """The rows of x that a column, or a vector, numbers."""
        places = places if isinstance(places, Buffer) else self.constant(places[:, None])
        output = into or self.like(places, x.columns, sparse)
        require(not x.per_example, "Rows cannot be picked from a buffer that follows the batch.")
        require(x is not output, "Rows cannot be picked in place.")
        if x.rows > MOST_PLACES:
            raise ValueError(f"There may be at most {MOST_PLACES:,} rows to pick from.")
        require_shape(places, output.rows, 1)
        require_width(output, x.columns)
        self.record(ops.Pick(x, places, x.rows - 1, output))
        return output

    def cumulant(
        self,
        x: Buffer,
        family: Family,
        gain: Buffer | None = None,
        less: Buffer | None = None,
        addend: Buffer | None = None,
    ) -> Buffer:
        """The column of each row's log-normaliser, as `ops.Cumulant` has it."""
        for column in filter(None, (gain, less, addend)):
            require_column(column, x)
        output = self.like(x, 1)
        self.record(ops.Cumulant(x, family, gain or self.filled(1, 1), less, addend, output))
        return output

    def resize(self, x: Buffer, columns: int) -> Buffer:
        """x cut off, or filled out with zeros."""
        if columns == x.columns:
            return x
        output = self.like(x, columns, x.sparse)
        self.record(ops.Copy(x, 0, min(columns, x.columns), 0, output))
        return output

    def columns(self, x: Buffer, first: int, stop: int) -> Buffer:
        require(0 <= first < stop <= x.columns, f"There are no columns from {first} to {stop}.")
        output = self.like(x, stop - first)
        self.record(ops.Copy(x, first, stop - first, 0, output))
        return output

    # Sums over rows

    def mean(self, x: Buffer, weight: float = 1.0) -> Term:
        """The term that is `weight` times the mean row of x."""
        ones = self.like(x, 1)
        ones.home = np.ones((1, 1))
        return Term(ones, x, weight)

    def whole(self, matrix: Buffer, weight: float = 1.0, parts: int = 1) -> Term:
        """The term that is `weight` times a matrix, or times the sum of those stacked in it."""
        owners = self.constant(np.tile(np.eye(matrix.rows // parts, dtype=np.uint8), (parts, 1)))
        owners.sparse = True
        return Term(owners, matrix, weight * matrix.rows)

    def total(self, *terms: Term, into: Buffer | None = None, keep: float = 0.0) -> Buffer:
        output = into or self.matrix(terms[0].left.columns, terms[0].right.columns)
        require_terms(output, terms)
        self.record(ops.Accumulate(terms, keep, output))
        return output

    def sum_squares(self, matrix: Buffer) -> Buffer:
        """The row of each column's squared length."""
        require(not matrix.per_example, "sum_squares takes no buffer that follows the batch.")
        output = self.matrix(1, matrix.columns)
        self.record(ops.SumSquares(matrix, matrix.rows, output))
        return output

    def descend(
        self,
        parameter: Buffer,
        *terms: Term,
        column_decay: Buffer | None = None,
        column_l1: Buffer | None = None,
    ) -> None:
        """Hand the optimiser a parameter's gradient. Several add up, and it moves at the last."""
        require(parameter in self._parameters, "Only what step.parameter gave can descend.")
        rows = [column_decay, column_l1]
        for row in filter(None, rows):
            require_width(row, parameter.columns)
        if earlier := self._updates.get(parameter):
            old_terms, *old_rows = earlier.gradient
            self._withdraw(earlier)
            terms = (*old_terms, *terms)
            rows = [a + b if a and b else a or b for a, b in zip(old_rows, rows, strict=True)]
        require_terms(parameter, terms)
        self._updates[parameter] = Update(parameter, Gradient(terms, *rows))
        self._operations.append(self._updates[parameter])
        self._formulas.note(self._updates[parameter])

    @contextmanager
    def hastening(self, parameter: Buffer, factor: float) -> Iterator[None]:
        """Whatever moves the parameter within moves it so many times as far."""
        before = None if factor == 1 else self.multiply_add(parameter, scale=-1)
        yield
        if before:
            self.multiply_add(parameter + before, z=parameter, scale=factor - 1, into=parameter)

    def _withdraw(self, update: Update) -> None:
        place, (terms, *rows) = self._operations.index(update), update.gradient
        del self._operations[place]
        needed = {update.parameter, *rows, *(b for t in terms for b in (t.left, t.right))}
        if any(needed.intersection(later.written()) for later in self._operations[place:]):
            name, _ = self._parameters[update.parameter]
            raise ValueError(
                f"{name} or its first gradient is overwritten before its last is known."
            )

    def descend_layer(self, layer: Layer, x: Buffer, delta: Buffer) -> None:
        """Hand it a layer's gradients, given its input and the error before its activation."""
        self.descend(layer.weights, Term(delta, x) if layer.transposed else Term(x, delta))
        if layer.bias:
            self.descend(layer.bias, self.mean(delta))


def _as_rows(array: Array) -> Array:
    is_array = getattr(array, "ndim", 0) in (1, 2) and 0 not in array.shape
    require(is_array, "A buffer is made from an array of one or two axes, which is not empty.")
    return array[None] if array.ndim == 1 else array
