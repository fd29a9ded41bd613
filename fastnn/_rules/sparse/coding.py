"""The optimal codes for a dictionary."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastnn._base.types import Array, Table
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed, Stage
from fastnn._engine.step import Layer, Step
from fastnn._kernels.arrays import extremes, to_host
from fastnn._kernels.ops import Buffer, Lasso, Source

CODE_TOL = 1e-4
FLOAT32_ALPHA = 2e-3  # as a share of the largest correlation; below it, rounding hides alpha


@dataclass(frozen=True)
class Objective:
    """½‖h D - x‖² + α‖h‖₁ + β/2 ‖h - predicted‖², or the least ‖h‖₁ within `max_error`."""

    alpha: float
    beta: float = 0.0
    positive: bool = False
    max_error: float | None = None
    tol: float = CODE_TOL

    def __post_init__(self) -> None:
        if self.max_error is not None and self.beta:
            raise ValueError(f"max_error needs beta=0, not {self.beta}.")

    def codes(
        self,
        x: Buffer,
        correlations: Buffer,
        gram: Buffer,
        predicted: Buffer | None,
        masking: tuple[Buffer, ...] = (),
    ) -> Buffer:
        """`masking` is the mask, the atoms and their transpose, if x has been masked."""
        if predicted and predicted.columns != gram.columns:
            raise ValueError(
                f"{predicted.columns} predicted codes do not match {gram.columns} atoms."
            )
        step, codes = x.step, x.step.like(correlations, sparse=True)
        settings = self.alpha, self.beta, self.tol, codes, self.positive
        lasso = Lasso(correlations, gram, predicted if self.beta else None, *settings)
        if masking:
            lasso.mask, lasso.atoms, lasso.columns = masking
            lasso.decoded = step.like(x)
        if self.max_error is not None:
            lasso.lengths, lasso.bound = step.dot(x * x), self.max_error
        step.record(lasso)
        return codes


def encode_exactly(
    engine: Engine,
    feed: Feed,
    dictionary: Array,
    objective: Objective,
    row_length: float,
    predict: Stage | None = None,
    mask: Table | None = None,
) -> Array:
    """Each row's optimal code, from its entries where any `mask` is 1.

    `row_length` is about that of the longest row. It decides whether float32 is precise enough.
    """

    def correlate(step: Step, x: Buffer) -> Buffer:
        return step.forward(x, Layer(step.constant(dictionary.T)))

    def solve(step: Step, x: Buffer) -> Buffer:
        columns, predicted = step.constant(dictionary.T), predict(step, x) if predict else None
        masking: tuple[Buffer, ...] = ()
        if mask is not None:
            masking = rows_of(mask)(step, x), step.constant(dictionary), columns
            x = x * masking[0]
        correlations = step.forward(x, Layer(columns))
        return objective.codes(x, correlations, step.constant(gram), predicted, masking)

    (atoms, n_features), dtype = dictionary.shape, engine.dtype
    atom_length, alpha = _longest(to_host(dictionary)), objective.alpha
    if atom_length and not 1e-100 < atom_length < 1e100:
        raise ValueError(
            f"The dictionary's longest atom is {atom_length:g} long. Scale it nearer 1."
        )
    if objective.max_error is not None:  # about the least correlation of such a residual
        alpha = atom_length * (objective.max_error / n_features) ** 0.5
    in_range = 1e-12 < atom_length < 1e12 and alpha > 1e-24
    if not in_range or alpha < FLOAT32_ALPHA * row_length * atom_length:
        engine = replace(engine, dtype=np.dtype(np.float64))
    gram = engine.evaluate(Feed.of(dictionary).through(correlate, atoms))
    codes = engine.evaluate(feed.through(solve, atoms))
    if codes.dtype != dtype and max(map(abs, extremes(codes))) > float(np.finfo(dtype).max):
        raise ValueError(f"The codes are too large for {dtype}.")
    return codes.astype(dtype, copy=False)


def _longest(rows: Array) -> float:
    unit = max(map(abs, extremes(rows))) or 1.0
    scaled = np.divide(rows, unit, dtype=np.float64)
    return unit * float(np.einsum("ij,ij->i", scaled, scaled).max()) ** 0.5


def rows_of(table: Table) -> Stage:
    """A stage that ignores its input, and reads the same rows of another table."""
    return lambda step, _: step.batch(Source(table))
