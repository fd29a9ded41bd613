"""The operations that learning rules are made of, and that every back end implements.

An operation is plain data: its buffers and constants are fixed when a step is recorded. What
changes from step to step (the rows of the batch, the rate, the random counter) is a function of the
step's number, so a back end can replay the list, or capture it as a graph, without asking Python.

A dataclass compiles each of its methods at import, so these ask for none but `__init__`.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from fastnn._base.types import Array, Table


class Activation(IntEnum):
    IDENTITY = 0
    SIGMOID = 1
    TANH = 2
    RELU = 3


class Function(IntEnum):
    IDENTITY = 0
    SIGMOID = 1
    SOFTPLUS = 2
    EXP = 3
    RECIPROCAL = 4
    INVERSE_SQRT = 5


class Noise(IntEnum):
    GAUSSIAN = 0  # add a normal draw of standard deviation `level`
    MASKING = 1  # zero with probability `level`
    SALT_PEPPER = 2  # replace by `low` or `high`, each with probability `level` / 2
    DROPOUT = 3  # mask, and scale the rest to keep the mean
    BERNOULLI = 4  # replace by a 0/1 draw with that mean


class Cost(IntEnum):
    SQUARED_ERROR = 0  # half the squared distance
    CROSS_ENTROPY = 1  # independent sigmoid units, from their logits
    SOFTMAX = 2  # from logits; the target is one column of class numbers


@dataclass(eq=False, repr=False)
class Buffer:
    """A matrix that a back end stores in its own way for the length of a run."""

    rows: int
    columns: int
    batched: bool = False
    """Whether it has a row per row of the current batch; `rows` is then the most it can hold."""
    sparse: bool = False
    """A hint that it may be binary or mostly zeros. It never changes a result."""
    home: Array | None = None
    """The array that it is loaded from. Without one it starts as zeros."""
    stored: bool = False
    """Whether it is state, which goes back to `home`."""


@dataclass(eq=False, repr=False)
class Source:
    """Rows in the caller's memory, read as (x - shift) * scale in float64."""

    table: Table
    shift: Array | None = None
    scale: Array | None = None
    clip: bool = False
    """Whether scaled values are then held to [0, 1]."""

    def scaled(self, values: Array, columns: Any = ...) -> Array:
        """Values from those columns, shifted and scaled but not yet clipped."""
        if self.shift is None or self.scale is None:
            return values
        centred = values - self.shift[columns] if self.shift.any() else values
        return centred * self.scale[columns]


@dataclass(eq=False, repr=False)
class Term:
    """weight * leftᵀ right / rows: the weighted mean of the outer products of paired rows."""

    left: Buffer
    right: Buffer
    weight: float = 1.0


@dataclass(eq=False, repr=False)
class Gather:
    """Copy in the batch's rows that `source` holds. Its own are numbered from `first_row`."""

    source: Source
    first_row: int
    output: Buffer


@dataclass(eq=False, repr=False)
class Scatter:
    """Copy the batch out to a C-ordered array of the program's dtype, at its place in the epoch."""

    input: Buffer
    destination: Source


@dataclass(eq=False, repr=False)
class Affine:
    """output = activation(input @ weights + bias), and sample ~ Bernoulli(output)."""

    input: Buffer
    weights: Buffer
    transposed: bool
    bias: Buffer | None
    activation: Activation
    output: Buffer | None
    sample: Buffer | None = None
    stream: int = 0


@dataclass(eq=False, repr=False)
class Backpropagate:
    """output = (delta @ weights) * the slope of the activation where it gave `values`."""

    delta: Buffer
    weights: Buffer
    transposed: bool
    activation: Activation
    values: Buffer
    output: Buffer


@dataclass(eq=False, repr=False)
class Accumulate:
    """output = keep * output + the sum of the terms."""

    terms: tuple[Term, ...]
    keep: float
    output: Buffer


@dataclass(eq=False, repr=False)
class Descend:
    """Move a parameter against the sum of the terms plus `decay` * itself, at the step's rate.

    With no state this is plain SGD, with `velocity` it has momentum, and with `square` too it is
    Adam, whose bias correction is part of the rate. `column_decay` is a row to add to `decay`.
    """

    terms: tuple[Term, ...]
    parameter: Buffer
    decay: float
    column_decay: Buffer | None
    velocity: Buffer | None
    momentum: float
    square: Buffer | None
    square_momentum: float
    epsilon: float

    @property
    def pull(self) -> float:
        return 1 - self.momentum

    @property
    def square_pull(self) -> float:
        return 1 - self.square_momentum


@dataclass(eq=False, repr=False)
class Corrupt:
    """output = input with noise. Two operations with one `stream` draw the same numbers."""

    input: Buffer
    noise: Noise
    level: float
    low: float
    high: float
    stream: int
    output: Buffer


@dataclass(eq=False, repr=False)
class Loss:
    """Add `scale` * each row's weighted cost to the step's loss; `delta` is the cost's gradient."""

    cost: Cost
    prediction: Buffer
    target: Buffer
    row_weights: Buffer | None
    scale: float
    delta: Buffer | None


@dataclass(eq=False, repr=False)
class MultiplyAdd:
    """output = function(clip(scale * x * y + z, low, high)). A single row is broadcast."""

    scale: float
    x: Buffer
    y: Buffer | None
    z: Buffer | None
    low: float
    high: float
    function: Function
    output: Buffer


@dataclass(eq=False, repr=False)
class Resize:
    """output = the first `columns` of input, and then zeros."""

    input: Buffer
    columns: int
    output: Buffer


@dataclass(eq=False, repr=False)
class SumSquares:
    """output = the row of each column's sum of squares, over all `rows` of an unbatched input."""

    input: Buffer
    rows: int
    output: Buffer


@dataclass(eq=False, repr=False)
class Choose:
    """From column `first` on, make each row of `output` a one-hot draw from softmax(logits).

    The draw inverts the cumulative distribution at the uniform number of column `first`.
    """

    logits: Buffer
    first: int
    stream: int
    output: Buffer


@dataclass(eq=False, repr=False)
class Center:
    """output = input - offset, and per row correction = 1 - output · offset."""

    input: Buffer
    offset: Buffer
    output: Buffer
    correction: Buffer


@dataclass(eq=False, repr=False)
class Normalize:
    """Scale each row to unit length. A row of zeros stays as it is."""

    matrix: Buffer


# For float32, then float64. Rounding leaves a Gram matrix slightly indefinite, so its diagonal
# counts as larger by RIDGE. An error of LOST means that a solver's inverse has lost its digits.
RIDGE, LOST = (2e-6, 1e-11), (1e-2, 1e-4)


@dataclass(eq=False, repr=False)
class Lasso:
    """Per row, the h that minimises ½ hᵀ gram h - correlations · h + α‖h‖₁ + β/2 ‖h - predicted‖².

    It stops once no idle atom's correlation exceeds α (1 + tol), and adds α‖h‖₁ to the loss.
    """

    correlations: Buffer
    gram: Buffer
    predicted: Buffer | None
    alpha: float
    beta: float
    tol: float
    output: Buffer


Operation: TypeAlias = (
    Gather
    | Scatter
    | Affine
    | Backpropagate
    | Accumulate
    | Descend
    | Corrupt
    | Loss
    | MultiplyAdd
    | Resize
    | SumSquares
    | Choose
    | Center
    | Normalize
    | Lasso
)


@dataclass(eq=False, repr=False)
class Program:
    """One step: operations that run in order on buffers of one dtype."""

    operations: tuple[Operation, ...]
    buffers: tuple[Buffer, ...]
    dtype: np.dtype[Any]
    batch_rows: int

    @property
    def work(self) -> int:
        """Roughly the multiply-adds of one step, from shapes alone."""
        per_element = 16  # a copy, an activation or a random number, in multiply-adds
        elementwise = per_element * sum(buffer.rows * buffer.columns for buffer in self.buffers)
        return elementwise + sum(map(_product_work, self.operations))


def _product_work(operation: Operation) -> int:
    match operation:
        case Affine(input=left, weights=right) | Backpropagate(delta=left, weights=right):
            return left.rows * right.rows * right.columns
        case Accumulate(terms=terms) | Descend(terms=terms):
            return sum(term.right.rows * term.left.columns * term.right.columns for term in terms)
        case Lasso(output=codes):
            return 4 * codes.rows * codes.columns**2
    return 0
