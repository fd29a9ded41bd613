"""The classification RBM (Larochelle and Bengio, 2008), whose last visible units are the label."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import join, share
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Cost, Family, Function, Sharing, Source, Term
from fastnn._rules.boltzmann.centring import making_up


def class_scores(inputs: Buffer, rows: list[Buffer]) -> Buffer:
    """Σ softplus(inputs + row) for each row of a label's weights, side by side.

    With the labels' biases, they are minus the free energies, but for a term that all share.
    """
    step, moved = inputs.step, inputs.step.like(inputs)
    return join([step.cumulant(step.add(inputs, row, into=moved), Family.BINARY) for row in rows])


@dataclass(frozen=True)
class Hybrid:
    """Descent on -log P(y | x), plus `generative` times -log P(x, y) by CD-1.

    The loss is the first. `W` is (hidden, features), `U` (classes, hidden), and c, b and d are the
    biases of the hidden units, features and labels.
    """

    W: Array
    U: Array
    c: Array
    b: Array
    d: Array
    classes: Array
    """A column of each example's class number."""
    generative: float
    offsets: Array | None = None
    """With the features' means, the weights move as if the features were centred."""

    def __call__(self, step: Step, x: Buffer) -> None:
        W, U = step.parameter("weights", self.W.T), step.parameter("label_weights", self.U)
        c, d = step.parameter("hidden_bias", self.c), step.parameter("label_bias", self.d)
        y, count = step.batch(Source(self.classes)), len(self.U)
        inputs = step.forward(x, Layer(W, c))
        rows = [step.pick(U, np.array([number])) for number in range(count)]
        errors = step.loss(Cost.SOFTMAX, class_scores(inputs, rows) + d, y)

        # Each class's hidden means, times its error: summed over the classes, and over the batch.
        means, error, by_label = step.like(inputs), None, None
        for number, (row, flags) in enumerate(zip(rows, np.eye(count), strict=True)):
            own = step.columns(errors, number, number + 1)
            step.multiply_add(inputs, z=row, function=Function.SIGMOID, into=means)
            error = step.multiply_add(means, own, error, into=error)
            term = Term(step.constant(flags), step.total(Term(own, means)))
            by_label = step.total(term, into=by_label, keep=1.0 if by_label else 0.0)
        assert error
        assert by_label
        identity = step.constant(np.eye(count))
        weights, labels = [], [Term(identity, by_label, count)]
        hidden_bias, label_bias = [], [step.mean(errors)]

        if alpha := self.generative:
            b = step.parameter("visible_bias", self.b)
            given = Layer(U, inputs, Activation.SIGMOID)
            label, p = step.pick(identity, y), step.like(inputs)
            h = step.sample(label, given, means=p)
            x1 = step.sample(h, Layer(W, b, Activation.SIGMOID, transposed=True))
            label1 = share(step.forward(h, Layer(U, d, transposed=True)), Sharing.DRAW)
            p1 = step.forward(x1, Layer(W, step.forward(label1, Layer(U, c)), Activation.SIGMOID))
            error = error - alpha * p
            weights, hidden_bias = [Term(x1, p1, alpha)], [step.mean(p1, alpha)]
            labels += [Term(label1, p1, alpha), Term(label, p, -alpha)]
            label_bias += [step.mean(label1, alpha), step.mean(label, -alpha)]
            step.descend(b, step.mean(x1, alpha), step.mean(x, -alpha))
        hidden_bias.append(step.mean(error))
        step.descend(U, *labels)
        step.descend(d, *label_bias)
        step.descend(c, *hidden_bias)
        if self.offsets is None:
            step.descend(W, Term(x, error), *weights)
            return
        mu = step.constant(self.offsets)
        with making_up(c, mu, Layer(W, exact=True)):
            step.descend(W, Term(x, error), *weights, Term(mu, step.total(*hidden_bias), -1))
