"""The operations that learning rules are made of, and that every back end implements.

An operation is plain data: its buffers and constants are fixed when a step is recorded. What
changes from step to step (the rows of the batch, the rate, the random counter) is a function of the
step's number, so a back end can replay the list, or capture it as a graph, without asking Python.

The back ends' records and dispatch all follow from this file. Each finds an operation's kernel by
its name.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, ClassVar, TypeAlias, dataclass_transform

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
    LOG = 6  # of a positive, normal number
    STEP = 7  # 1 from zero up
    ABS = 8
    LOG_MILLS = 9  # the log of the normal distribution function over its density


class Noise(IntEnum):
    GAUSSIAN = 0  # add a normal draw of standard deviation `level`
    MASKING = 1  # zero with probability `level`
    SALT_PEPPER = 2  # replace by `low` or `high`, each with probability `level` / 2
    DROPOUT = 3  # mask, and scale the rest to keep the mean
    BERNOULLI = 4  # replace by a 0/1 draw with that mean
    CUT_NORMAL = 5  # replace by a draw from N(that, 1), given that it is above zero
    UNIFORM = 6  # replace by a uniform draw between 0 and 1


class Cost(IntEnum):
    SQUARED_ERROR = 0  # half the squared distance
    CROSS_ENTROPY = 1  # independent sigmoid units, from their logits
    SOFTMAX = 2  # from logits; the target is one column of class numbers
    POISSON = 3  # half the deviance, from the logarithm of the mean
    HUBER = 4  # half the squared error up to an error of `level`, and straight from there
    QUANTILE = 5  # the pinball loss, for the share `level`
    ITSELF = 6  # the prediction, which a rule has worked out

    @property
    def is_for_classes(self) -> bool:
        return self in (Cost.CROSS_ENTROPY, Cost.SOFTMAX)


class Curve(IntEnum):
    LINE = 0
    SOFT = 1  # t / √(1 + t²)
    DISTANCE = 2  # from zero
    CYCLE = 3  # the distance from the nearest integer


class Reduction(IntEnum):
    SUM = 0
    MIN = 1
    MAX = 2
    LOG_SUM_EXP = 3
    MEDIAN = 4


class Sharing(IntEnum):
    SOFTMAX = 0
    PROPORTION = 1  # each value over their sum
    WINNER = 2  # all to the first of the largest
    DRAW = 3  # all to one, by inverting the softmax at the uniform draw of the group's number


class Family(IntEnum):
    BINARY = 0  # independent units: the sum of softplus
    ONE_OF = 1  # exactly one is on: the log of the sum of exp


class Pooling(IntEnum):
    """How a block of sums gives one value, and which of them is its winner."""

    MAX = 0  # the first of the largest
    SOFT = 1  # the log of the sum of exp. The softmax is inverted at a given uniform draw
    GIVEN = 2  # the one at a given place


@dataclass(eq=False, repr=False)
class Buffer:
    """A matrix that a back end stores in its own way for the length of a run.

    Arithmetic on it records operations. An array stands for a constant row.
    """

    rows: int
    columns: int
    per_example: int = 0
    """Its rows for each example of the batch, if any; `rows` is then the most that it can hold."""
    sparse: bool = False
    """A hint that it may be binary or mostly zeros. It never changes a result."""
    home: Array | None = None
    """The array that it is loaded from. Without one it starts as zeros."""
    stored: bool = False
    """Whether it is state, which goes back to `home`."""
    loaded: bool = True
    """If not, a step overwrites it, and its home need not be read."""
    step: Any = None
    """The `Step` that it belongs to."""

    __array_ufunc__ = None

    def __mul__(self, other: Value) -> Buffer:
        return self.step.times(self, other)

    def __add__(self, other: Value) -> Buffer:
        return self.step.plus(self, other)

    def __neg__(self) -> Buffer:
        return self * -1

    def __sub__(self, other: Value) -> Buffer:
        return self + -other

    def __rsub__(self, other: Value) -> Buffer:
        return -self + other

    def __truediv__(self, other: float | Array) -> Buffer:
        return self * (1 / other)

    __rmul__, __radd__ = __mul__, __add__


Value: TypeAlias = "Buffer | Array | float"
Written: TypeAlias = Buffer
"""Marks the buffers that an operation changes."""


@dataclass(eq=False, repr=False)
class Source:
    """Rows in the caller's memory, read as (x - shift) * scale in float64."""

    table: Table
    shift: Array | None = None
    scale: Array | None = None
    bounds: tuple[float, float] | None = None
    """What scaled values are then held to. Zero lies within them."""

    @property
    def scaling(self) -> tuple[Array | None, ...]:
        """The shift, the scale and the bounds, for compiled code."""
        return self.shift, self.scale, np.array(self.bounds, np.float64) if self.bounds else None

    def scaled(self, values: Array, columns: Any = ...) -> Array:
        """Values from those columns, as a step reads them."""
        if self.shift is None or self.scale is None:
            return values
        centred = values - self.shift[columns] if self.shift.any() else values
        scaled = centred * self.scale[columns]
        return scaled.clip(*self.bounds) if self.bounds else scaled

    @property
    def filled(self) -> Array:
        """The columns in which a zero does not stay one."""
        return np.flatnonzero(self.scaled(np.zeros(self.table.shape[1])))


@dataclass(eq=False, repr=False)
class Term:
    """weight * leftᵀ right / rows: the weighted mean of the outer products of paired rows."""

    left: Buffer
    right: Buffer
    weight: float = 1.0


@dataclass(frozen=True)
class Windows:
    """Where filters meet an image, which is a row of (height, width, channels) values.

    A filter is a row of (filter_height, filter_width, channels). Its sums form blocks of
    (pool_height, pool_width), and a row of maps has (map_height, map_width, filters) of those.
    """

    height: int
    width: int
    channels: int
    filter_height: int
    filter_width: int
    stride_down: int
    stride_along: int
    padding_top: int
    padding_left: int
    pool_height: int
    pool_width: int
    map_height: int
    map_width: int
    filters: int

    @property
    def map_shape(self) -> tuple[int, int, int]:
        return self.map_height, self.map_width, self.filters

    @property
    def n_inputs(self) -> int:
        return self.height * self.width * self.channels

    @property
    def n_outputs(self) -> int:
        return self.n_blocks * self.filters

    @property
    def n_blocks(self) -> int:
        return self.map_height * self.map_width

    @property
    def filter_size(self) -> int:
        return self.filter_height * self.filter_width * self.channels

    @property
    def block_size(self) -> int:
        return self.pool_height * self.pool_width


OPERATIONS: list[type[Operation]] = []
"""An operation's code is its place here."""


@dataclass_transform(eq_default=False)
class Operation:
    code: ClassVar[int]
    kernel_name: ClassVar[str]
    fields: ClassVar[dict[str, str]]
    """The name of each field's type, whether or not it may be None."""

    def __init_subclass__(cls) -> None:
        # A dataclass compiles each of its methods at import, so this asks for `__init__` alone.
        cls.fields = field_types(dataclass(cls, eq=False, repr=False))
        cls.code, cls.kernel_name = (
            len(OPERATIONS),
            re.sub(r"\B(?=[A-Z])", "_", cls.__name__).lower(),
        )
        OPERATIONS.append(cls)

    def written(self) -> list[Buffer]:
        found = (getattr(self, name) for name, kind in self.fields.items() if kind == "Written")
        return [*filter(None, found)]

    def buffers(self) -> Iterator[tuple[str, Buffer]]:
        """All that it reads or writes, by field; those of its terms as "left" and "right"."""
        for name, value in vars(self).items():
            if isinstance(value, Buffer):
                yield name, value
            elif isinstance(value, tuple):
                for term in value:
                    yield from (("left", term.left), ("right", term.right))


def field_types(kind: Any) -> dict[str, str]:
    return {f.name: str(f.type).removesuffix(" | None") for f in dataclasses.fields(kind)}


class Gather(Operation):
    """Copy in the batch's rows that `source` holds. Its own are numbered from `first_row`."""

    source: Source
    first_row: int
    output: Written


class Scatter(Operation):
    """Copy the batch out to a C-ordered array of the program's dtype, at its place in the epoch."""

    input: Buffer
    destination: Source


class Affine(Operation):
    """output = activation(input @ weights + bias), and sample ~ Bernoulli(output).

    The bias is one row for all, or has the output's shape. No precision rounds an `exact` product.
    With a column `beta`, the activation is of beta * that sum + (1 - beta) * `base`.
    """

    input: Buffer
    weights: Buffer
    transposed: bool
    bias: Buffer | None
    activation: Activation
    output: Written | None
    sample: Written | None = None
    stream: int = 0
    exact: bool = False
    beta: Buffer | None = None
    base: Buffer | None = None


class Backpropagate(Operation):
    """output = (delta @ weights) * the slope of the activation where it gave `values`."""

    delta: Buffer
    weights: Buffer
    transposed: bool
    activation: Activation
    values: Buffer
    output: Written


class Accumulate(Operation):
    """output = keep * output + the sum of the terms."""

    terms: tuple[Term, ...]
    keep: float
    output: Written


class Descend(Operation):
    """Move a parameter against the sum of the terms plus `decay` * itself, at the step's rate.

    With no state this is plain SGD, with `velocity` it has momentum, and with `square` too it is
    Adam, whose bias correction is part of the rate. Adam's `decay` bypasses both its moments and
    that correction. `column_decay` is a row of decays that are always part of the gradient, as is
    the row `column_l1` times the parameter's signs.
    """

    terms: tuple[Term, ...]
    parameter: Written
    decay: float
    column_decay: Buffer | None
    column_l1: Buffer | None
    velocity: Written | None
    momentum: float
    square: Written | None
    square_momentum: float
    epsilon: float

    @property
    def pull(self) -> float:
        return 1 - self.momentum

    @property
    def square_pull(self) -> float:
        return 1 - self.square_momentum


class Corrupt(Operation):
    """output = input with noise. Two operations with one `stream` draw the same numbers."""

    input: Buffer
    noise: Noise
    level: float
    low: float
    high: float
    stream: int
    output: Written


class Loss(Operation):
    """Add `scale` * each row's weighted cost to the step's loss; `delta` is the cost's gradient."""

    cost: Cost
    prediction: Buffer
    target: Buffer
    row_weights: Buffer | None
    scale: float
    delta: Written | None
    level: float


class MultiplyAdd(Operation):
    """output = function(clip(scale * x * y + z, low, high)). A lone row or column spreads."""

    scale: float
    x: Buffer
    y: Buffer | None
    z: Buffer | None
    low: float
    high: float
    function: Function
    output: Written


class Copy(Operation):
    """So many `columns` of input from `first` on go to those of output from `place` on."""

    input: Buffer
    first: int
    columns: int
    place: int
    output: Written


class Pick(Operation):
    """Each row of output is that of the unbatched input whose number the column `places` holds.

    A number is first held between 0 and `last`.
    """

    input: Buffer
    places: Buffer
    last: int
    output: Written


class Cumulant(Operation):
    """output = A(gain * row) - A(less * row) + addend, where A is the family's log-normaliser.

    All but the input are columns, or one value for all. With no `less`, that term is left out.
    """

    input: Buffer
    family: Family
    gain: Buffer
    less: Buffer | None
    addend: Buffer | None
    output: Written


class SumSquares(Operation):
    """output = the row of each column's sum of squares, over all `rows` of an unbatched input."""

    input: Buffer
    rows: int
    output: Written


class Reduce(Operation):
    """An example's output number g reduces its inputs at `places`[`edges`[g] : `edges`[g + 1]].

    An example's values are numbered through its rows. A group that is empty gives zero.
    """

    input: Buffer
    reduction: Reduction
    edges: Buffer
    places: Buffer
    output: Written


class Share(Operation):
    """Each group of columns, from one of the `edges` to the next, shares out a total of 1.

    The columns of output that are in no group stay as they are.
    """

    input: Buffer
    sharing: Sharing
    edges: Buffer
    stream: int
    output: Written


class Stacked(Operation):
    """`Affine` for layers side by side, each with `inputs` columns of its own or all with the same.

    The constant weights are those of each layer in turn: (inputs, outputs) unless `transposed`.
    """

    input: Buffer
    inputs: int
    outputs: int
    weights: Buffer
    transposed: bool
    bias: Buffer
    activation: Activation
    output: Written


class Encode(Operation):
    """Each output is clip(gain * curve(slope * x + offset) + bias, low, high), or for NaN `fill`.

    `recipe` has a column for each: the number of the input x, and then curve, slope, offset, gain,
    bias, low, high and fill.
    """

    input: Buffer
    recipe: Buffer
    output: Written


class Convolve(Operation):
    """output = activation(each block of (filter · window + bias), pooled).

    `winners` gets the number of a place in each block. `guide` has the draws or the places that
    the pooling is given.
    """

    input: Buffer
    weights: Buffer
    windows: Windows
    bias: Buffer | None
    pooling: Pooling
    guide: Buffer | None
    activation: Activation
    output: Written
    winners: Written | None


class Deconvolve(Operation):
    """The adjoint: each value of the maps adds its filter to the window of its block's winner.

    With no `winners`, a block's windows get even shares. The image is then multiplied by the
    slope of the activation where it gave any `values`.
    """

    maps: Buffer
    winners: Buffer | None
    weights: Buffer
    windows: Windows
    activation: Activation
    values: Buffer | None
    output: Written


class Correlate(Operation):
    """For each filter, the sum of its map's values times their winners' windows.

    There are n rows, which is `rows` unless they are a batch. They fall into `parts`, and number p
    begins at ⌊n p / parts⌋. The output has the filters for each part in turn, and `totals` a row
    for each with the sums of the values alone. Both are divided by n. Only blocks of one place may
    lack `winners`.
    """

    input: Buffer
    maps: Buffer
    winners: Buffer | None
    windows: Windows
    rows: int
    parts: int
    output: Written
    totals: Written


# For float32, then float64. Rounding leaves a Gram matrix slightly indefinite, so its diagonal
# counts as larger by RIDGE. An error of LOST means that a solver's inverse has lost its digits.
RIDGE, LOST = (2e-6, 1e-11), (1e-2, 1e-4)


class Lasso(Operation):
    """Per row, the h that minimises ½ hᵀ gram h - correlations · h + α‖h‖₁ + β/2 ‖h - predicted‖².

    It stops once no idle atom's correlation exceeds α (1 + tol), and adds α‖h‖₁ to the loss.

    With a `mask`, a row's Gram matrix is that of the features which it marks with ones. The
    dictionary is then needed as `atoms`, and transposed as `columns`, and `decoded` is room for
    the rows. With the column of their squared `lengths`, each is solved for the α at which its
    squared error is `bound`.
    """

    correlations: Buffer
    gram: Buffer
    predicted: Buffer | None
    alpha: float
    beta: float
    tol: float
    output: Written
    positive: bool = False
    mask: Buffer | None = None
    atoms: Buffer | None = None
    columns: Buffer | None = None
    decoded: Written | None = None
    lengths: Buffer | None = None
    bound: float = 0.0


@dataclass(eq=False, repr=False)
class Program:
    """One step: operations that run in order on buffers of one dtype."""

    operations: tuple[Operation, ...]
    buffers: tuple[Buffer, ...]
    dtype: np.dtype[Any]
    batch_rows: int

    @property
    def draws(self) -> bool:
        return any(getattr(op, "stream", 0) for op in self.operations)

    @property
    def sources(self) -> list[Source]:
        return [v for op in self.operations for v in vars(op).values() if isinstance(v, Source)]

    def on_tables(self, tables: dict[int, Table]) -> Program:
        """The same, with these tables in place of those that have their keys for an `id`."""

        def moved(op: Any) -> Operation:
            for name, value in vars(op).items():
                if isinstance(value, Source) and id(value.table) in tables:
                    return replace(op, **{name: replace(value, table=tables[id(value.table)])})
            return op

        return replace(self, operations=tuple(map(moved, self.operations)))

    def resize(self, batch_rows: int) -> None:
        self.batch_rows = batch_rows
        for buffer in self.buffers:
            buffer.rows = batch_rows * buffer.per_example or buffer.rows

    @property
    def work(self) -> int:
        """Roughly the multiply-adds of one step, from shapes alone."""
        per_element = 16  # a copy, an activation or a random number, in multiply-adds
        elementwise = per_element * sum(buffer.rows * buffer.columns for buffer in self.buffers)
        return elementwise + sum(map(product_work, self.operations))


def product_work(operation: Operation) -> int:
    match operation:
        case (
            Affine(input=left, weights=right)
            | Backpropagate(delta=left, weights=right)
            | Stacked(input=left, weights=right)
        ):
            return left.rows * right.rows * right.columns
        case Accumulate(terms=terms) | Descend(terms=terms):
            return sum(term.right.rows * term.left.columns * term.right.columns for term in terms)
        case Convolve(output=maps, windows=w):
            return maps.rows * maps.columns * w.block_size * w.filter_size
        case Deconvolve(maps=maps, windows=w) | Correlate(maps=maps, windows=w):
            return maps.rows * maps.columns * w.filter_size
        case Lasso(output=codes):
            return 4 * codes.rows * codes.columns**2
    return 0
