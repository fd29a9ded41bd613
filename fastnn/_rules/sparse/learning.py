"""Learning a dictionary and its encoder."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from fastnn._base.types import Array
from fastnn._engine.columns import apply, least_positive
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer, Cost, Function, Term
from fastnn._rules.sparse.coding import Objective
from fastnn._rules.sparse.encoders import Encoder, Prediction

FORGETTING = 20.0  # the sums remember about the last 1 / FORGETTING of the steps
LONGEST_MEMORY = 1000  # steps, so that a stream can be followed
RELAXATION = 1.8  # anything below 2 lowers the cost
UNUSED = 1e-9  # an atom with a smaller sum of squares hardly moves


class Statistics(NamedTuple):
    """The fading sums of hᵀh and hᵀx, and the number of steps that they have seen."""

    products: Array
    targets: Array
    age: Array


@dataclass(frozen=True)
class PredictiveSparseDecomposition:
    """Find the optimal codes, then move the dictionary and the encoder toward them.

    With `statistics` the dictionary follows those, and not the optimiser.
    """

    dictionary: Array
    encoder: Encoder
    objective: Objective
    statistics: Statistics | None = None
    normalize: bool = True

    def __call__(self, step: Step, x: Buffer) -> None:
        own = self.encoder
        atoms = step.parameter("dictionary", self.dictionary)
        weights, bias = step.parameter("weights", own.W.T), step.parameter("bias", own.bias)
        layer, gain = Layer(weights, bias, own.activation), step.parameter("gain", own.gain)
        predicted = Prediction(own.kind, step.forward(x, layer), gain, self.objective)

        correlate = Layer(atoms, transposed=True)
        gram, correlations = step.forward(atoms, correlate), step.forward(x, correlate)
        codes = self.objective.codes(x, correlations, gram, predicted.codes)
        decoded = step.forward(codes, Layer(atoms))
        residual = step.loss(Cost.SQUARED_ERROR, decoded, x, gradient=not self.statistics)
        if self.statistics:
            _follow(self.statistics, atoms, codes, x)
        else:
            step.descend(atoms, Term(codes, residual))
        if self.normalize:
            normalize(atoms)

        at_sums, at_gain = predicted.errors(
            codes, lambda h: step.forward(h, Layer(gram)) - correlations
        )
        step.descend_layer(layer, x, at_sums)
        own.descend_gain(gain, step.mean(at_gain))


def _follow(statistics: Statistics, atoms: Buffer, codes: Buffer, x: Buffer) -> None:
    """Move all atoms at once toward the least squares of recent codes (after Mairal et al., 2010).

    A row's sum of magnitudes bounds that atom's curvature, whatever the others do.
    """
    step = x.step
    products, targets, age = map(step.state, statistics)
    step.add(age, step.filled(1, 1), into=age)
    kept = 1 - FORGETTING * apply(Function.RECIPROCAL, age, FORGETTING, FORGETTING * LONGEST_MEMORY)
    for sums, right in (products, codes), (targets, x):
        step.multiply_add(sums, kept, into=sums)
        step.total(Term(codes, right), into=sums, keep=1)
    curvatures = step.dot(apply(Function.ABS, products))
    pull = targets - step.forward(products, Layer(atoms))
    lengths = apply(Function.RECIPROCAL, curvatures, UNUSED)
    step.multiply_add(pull, lengths, atoms, RELAXATION, into=atoms)


def normalize(rows: Buffer) -> Buffer:
    """Scale each to unit length, and return the column of factors. Zeros stay as they are."""
    step = rows.step
    squares = step.dot(rows * rows)
    # The product with zero makes an overflow show as divergence, and not as a row of zeros.
    factors = 0 * squares + apply(Function.INVERSE_SQRT, squares, least_positive(squares))
    step.multiply_add(rows, factors, into=rows)
    return factors
