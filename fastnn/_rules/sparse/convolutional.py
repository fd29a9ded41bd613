"""Atoms that are filters (Kavukcuoglu et al., 2010). Codes are found by FISTA."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fastnn._base.types import Array, Table
from fastnn._engine.columns import apply, reduce, take
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed, Stage
from fastnn._engine.filters import Filters, Maps
from fastnn._engine.step import Step
from fastnn._kernels.ops import Buffer, Function, Noise, Reduction, Windows
from fastnn._rules.sparse.coding import Objective, rows_of
from fastnn._rules.sparse.encoders import Encoder, Prediction, shrink
from fastnn._rules.sparse.learning import normalize
from fastnn._rules.windows import coverage

TRAINING_ITERATIONS, ROUND_ITERATIONS, MOST_ROUNDS = 20, 200, 100
POWER_ITERATIONS = 50
ATOM_HASTE = 12.0  # at the encoder's rate, filters stay smeared over their windows
MARGIN = 1.1  # power iteration comes from below
STIR = 0.1  # of a probe's length, so that it keeps a little of every direction


def _step_length(atoms: Filters, probe: Buffer, beta: float, iterations: int) -> Buffer:
    """One over the cost's largest curvature, by power iteration on the probe."""
    step = atoms.step
    stirred = step.corrupt(probe, Noise.GAUSSIAN, STIR / math.sqrt(probe.columns))
    with step.repeating(iterations):
        normalize(stirred)
        step.multiply_add(atoms.down(Maps(atoms.values(stirred))), into=stirred)
    shrinkage = normalize(step.multiply_add(stirred, into=probe))
    return apply(Function.RECIPROCAL, MARGIN * apply(Function.RECIPROCAL, shrinkage) + beta)


def _fista(
    atoms: Filters,
    x: Buffer,
    weights: Buffer | None,
    start: Buffer,
    predicted: Buffer | None,
    length: Buffer,
    objective: Objective,
    iterations: int,
) -> Buffer:
    """Codes are held over the step `length`, which makes the threshold a constant.

    The point ahead is `reach` times its buffer, so that one operation makes it.
    """
    step, beta = x.step, objective.beta
    codes = step.multiply_add(start, apply(Function.RECIPROCAL, length))
    ahead, spare = step.multiply_add(codes), step.like(codes)
    image, sums = step.like(x), step.like(codes)
    kept, t, reach = 1 - beta * length if beta else None, 1.0, 1.0
    for _ in range(iterations):
        atoms.down(Maps(ahead), into=image)
        step.multiply_add(image, length, x, -reach, into=image)
        if weights:
            step.multiply_add(image, weights, into=image)
        atoms.values(image, into=sums)
        step.multiply_add(ahead, kept, sums, reach, into=sums)
        if predicted and beta:
            step.multiply_add(predicted, z=sums, scale=beta, into=sums)
        codes, spare = shrink(sums, objective.alpha, objective.positive, into=spare), codes
        t, previous = (1 + math.sqrt(1 + 4 * t * t)) / 2, t
        reach = 1 + (previous - 1) / t
        step.multiply_add(spare, z=codes, scale=1 / reach - 1, into=ahead)
    return step.multiply_add(codes, length, into=codes)


def costs(atoms: Filters, x: Buffer, weights: Buffer | None, codes: Buffer, alpha: float) -> Buffer:
    """The column of each image's cost, but for the pull toward a prediction."""
    error = atoms.down(Maps(codes)) - x
    squares = error * error * weights if weights else error * error
    return 0.5 * x.step.dot(squares) + alpha * x.step.dot(apply(Function.ABS, codes))


def encode_images(
    engine: Engine,
    feed: Feed,
    dictionary: Array,
    windows: Windows,
    objective: Objective,
    predict: Stage,
    mask: Table | None,
) -> Array:
    """From the encoder's codes, in rounds, until a round gains an image less than `tol`."""

    def problem(step: Step, x: Buffer) -> tuple[Filters, Buffer, Buffer | None]:
        weights = None if mask is None else rows_of(mask)(step, x)
        return Filters(step, windows, step.constant(dictionary)), x, weights

    def improve(step: Step, x: Buffer) -> Buffer:
        start, predicted = rows_of(codes)(step, x), predict(step, x) if objective.beta else None
        course = step.constant(length), objective, ROUND_ITERATIONS
        return _fista(*problem(step, x), start, predicted, *course)

    def judge(step: Step, x: Buffer) -> Buffer:
        own = rows_of(codes)(step, x)
        total = costs(*problem(step, x), own, objective.alpha)
        if objective.beta:
            gap = own - predict(step, x)
            total += objective.beta / 2 * step.dot(gap * gap)
        return total

    def measure(step: Step, x: Buffer) -> Buffer:
        atoms = Filters(step, windows, step.constant(dictionary))
        return _step_length(atoms, x, objective.beta, POWER_ITERATIONS)

    length = engine.evaluate(Feed.of(np.zeros((1, windows.n_inputs))).through(measure, 1))
    codes = engine.evaluate(feed.through(predict, windows.n_outputs))
    unfinished, reached = np.arange(feed.n_rows), np.full(feed.n_rows, np.inf)
    size = max(2**17 // windows.n_outputs, 8)  # so that the maps stay in cache
    for _ in range(MOST_ROUNDS):
        some = feed.only(unfinished)
        codes[unfinished] = engine.evaluate(some.through(improve, windows.n_outputs), size)
        found = engine.evaluate(some.through(judge, 1))[:, 0]
        gains, reached[unfinished] = reached[unfinished] - found, found
        if not len(unfinished := unfinished[gains > objective.tol * found]):
            break
    return codes


@dataclass(frozen=True)
class ConvolutionalDecomposition:
    """Gradients are means over the places of a map.

    Errors count by the root of their `coverage`, or atoms would learn to paint the border.
    """

    dictionary: Array
    encoder: Encoder
    objective: Objective
    windows: Windows
    probe: Array
    """An image, which follows the direction of most curvature."""

    def __call__(self, step: Step, x: Buffer) -> None:
        own, w, objective = self.encoder, self.windows, self.objective
        atoms = Filters(step, w, step.parameter("dictionary", self.dictionary))
        layer = Filters(step, w, step.parameter("weights", own.W), step.parameter("bias", own.bias))
        gain, maps = step.parameter("gain", own.gain), np.arange(w.n_outputs).reshape(-1, w.filters)
        values = layer.values(x, own.activation)
        predicted = Prediction(own.kind, values, take(gain, maps % w.filters), objective)
        weights = step.constant(np.sqrt(coverage(w)))

        def residual(codes: Buffer) -> Buffer:
            return (atoms.down(Maps(codes)) - x) * weights

        length = _step_length(atoms, step.state(self.probe), objective.beta, 3)
        course = predicted.codes, predicted.codes, length, objective, TRAINING_ITERATIONS
        codes = _fista(atoms, x, weights, *course)
        step.count(costs(atoms, x, weights, codes, objective.alpha))
        at_sums, at_gain = predicted.errors(codes, lambda h: atoms.values(residual(h)))

        share = 1 / w.n_blocks
        with step.hastening(atoms.weights, ATOM_HASTE):
            atoms.descend(atoms.outer(residual(codes), Maps(codes), share))
        normalize(atoms.weights)
        layer.descend(layer.outer(x, Maps(at_sums), share))
        by_map = reduce(step.total(step.mean(at_gain)), Reduction.SUM, maps.T)
        own.descend_gain(gain, step.mean(by_map, share))
