"""Sparse coding and predictive sparse decomposition (Chen, Algorithm 28.2)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastnn._base.types import Array, Table
from fastnn._engine.columns import apply, least_positive
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed, Stage
from fastnn._engine.step import Layer, Step
from fastnn._kernels.arrays import extremes
from fastnn._kernels.ops import Activation, Buffer, Cost, Function, Lasso, Source, Term

CODE_TOL = 1e-4
FLOAT32_ALPHA = 2e-3  # as a share of the largest correlation; below it, rounding hides alpha


def _optimal_codes(
    step: Step,
    correlations: Buffer,
    gram: Buffer,
    predicted: Buffer | None,
    alpha: float,
    beta: float,
    tol: float,
) -> Buffer:
    if predicted and predicted.columns != gram.columns:
        raise ValueError(f"{predicted.columns} predicted codes do not match {gram.columns} atoms.")
    codes = step.like(correlations, sparse=True)
    step.record(Lasso(correlations, gram, predicted, alpha, beta, tol, codes))
    return codes


def encode_exactly(
    engine: Engine,
    feed: Feed,
    dictionary: Array,
    alpha: float,
    beta: float,
    predict: Stage | None,
    row_length: float,
    tol: float = CODE_TOL,
) -> Array:
    """Each row's optimal code, drawn by `beta` toward the one that `predict` records.

    `row_length` is about that of the longest row. It decides whether float32 is precise enough.
    """

    def correlate(step: Step, x: Buffer) -> Buffer:
        return step.forward(x, Layer(step.constant(dictionary.T)))

    def solve(step: Step, x: Buffer) -> Buffer:
        predicted = predict(step, x) if predict else None
        return _optimal_codes(
            step, correlate(step, x), step.constant(gram), predicted, alpha, beta, tol
        )

    atoms, dtype = len(dictionary), engine.dtype
    atom_length = np.hypot.reduce(dictionary, axis=1, dtype=np.float64, initial=0).max()
    if atom_length and not 1e-100 < atom_length < 1e100:
        raise ValueError(
            f"The dictionary's longest atom is {atom_length:g} long. Scale it nearer 1."
        )
    in_range = 1e-12 < atom_length < 1e12 and alpha > 1e-24
    if not in_range or alpha < FLOAT32_ALPHA * row_length * atom_length:
        engine = replace(engine, dtype=np.dtype(np.float64))
    gram = engine.evaluate(Feed.of(dictionary).through(correlate, atoms))
    codes = engine.evaluate(feed.through(solve, atoms))
    if codes.dtype != dtype and max(map(abs, extremes(codes))) > float(np.finfo(dtype).max):
        raise ValueError(f"The codes are too large for {dtype}.")
    return codes.astype(dtype, copy=False)


def rows_of(table: Table) -> Stage:
    """A stage that ignores its input, and reads the same rows of another table."""
    return lambda step, _: step.batch(Source(table))


@dataclass(frozen=True)
class PredictiveSparseDecomposition:
    """Find the optimal codes, then move the dictionary and the encoder toward them.

    The encoder follows the gradient of ½‖code - prediction‖² without its factor β, so it also
    learns when β = 0.
    """

    dictionary: Array
    W: Array
    bias: Array
    gain: Array
    alpha: float
    beta: float
    normalize: bool = True

    def __call__(self, step: Step, x: Buffer) -> None:
        atoms = step.parameter("dictionary", self.dictionary)
        weights, bias = step.parameter("weights", self.W.T), step.parameter("bias", self.bias)
        gain = step.parameter("gain", self.gain)
        decoder, correlate = Layer(atoms), Layer(atoms, transposed=True)
        encoder = Layer(weights, bias, Activation.TANH)

        t = step.forward(x, encoder)
        predicted = t * gain
        gram, correlations = step.forward(atoms, correlate), step.forward(x, correlate)
        codes = _optimal_codes(step, correlations, gram, predicted, self.alpha, self.beta, CODE_TOL)

        residual = step.loss(Cost.SQUARED_ERROR, step.forward(codes, decoder), x)
        step.descend(atoms, Term(codes, residual))
        if self.normalize:
            _normalize(step, atoms)

        error = step.loss(Cost.SQUARED_ERROR, predicted, codes, scale=self.beta)
        gain_error = error * t
        step.descend_layer(encoder, x, (error - gain_error * t) * gain)
        step.descend(gain, step.mean(gain_error))


def _normalize(step: Step, atoms: Buffer) -> None:
    """Scale each row to unit length. A row of zeros stays as it is."""
    squares = step.dot(atoms * atoms)
    # The product with zero makes an overflow show as divergence, and not as a row of zeros.
    factors = 0 * squares + apply(Function.INVERSE_SQRT, squares, least_positive(squares))
    step.multiply_add(atoms, factors, into=atoms)
