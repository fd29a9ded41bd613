"""Losses on all the pairs of a batch, which one network has embedded once.

A matrix over the pairs holds each twice. If A has each pair's coefficient of f(x) - f(x'), the
gradient for the embeddings is 2 (diag(A 1) - A) f(X).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import apply, clip
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Cost, Function, Term
from fastnn._rules.network import ForwardPass, Network, Targets

LEAST_SQUARE, LEAST_WEIGHT = 1e-12, 1e-30


class Pairs(NamedTuple):
    """The weights of the like and of the unlike pairs. Each kind that occurs has a total of ½."""

    like: Buffer
    unlike: Buffer

    @classmethod
    def of(cls, classes: Buffer, weights: Buffer) -> Pairs:
        """From a column of each."""
        step = classes.step
        others = _products(weights, weights) * (1 - np.eye(classes.rows))
        like = others * apply(Function.STEP, 0.5 - apply(Function.ABS, classes - _as_row(classes)))
        totals = [(own, _sum(step.dot(own))) for own in (like, others - like)]
        return cls(*(0.5 * own * apply(Function.RECIPROCAL, n, LEAST_WEIGHT) for own, n in totals))


def _products(left: Buffer, right: Buffer) -> Buffer:
    """left rightᵀ. Distances are small differences of these, so they are not rounded."""
    return left.step.forward(left, Layer(right, transposed=True, exact=True))


def _as_row(column: Buffer) -> Buffer:
    return _products(column.step.filled(1, 1), column)


def _sum(column: Buffer) -> Buffer:
    return column.step.total(column.step.mean(column, column.rows))


def _squared_distances(gram: Buffer) -> Buffer:
    squares = gram.step.dot(gram * np.eye(gram.rows))
    return clip(squares - 2 * gram + _as_row(squares), LEAST_SQUARE)


def _laplacian(A: Buffer) -> Buffer:
    return A.step.dot(A) * np.eye(A.rows) - A


def _batch_constant(step: Step, values: Array) -> Buffer:
    """A constant with a row for each place in the batch. Only a product drops its spare rows."""
    constant = step.zeros(values.shape[1])
    constant.home = values
    return constant


@dataclass(frozen=True, kw_only=True)
class Contrast(Targets):
    """d² / 2 for a like pair, and max(0, level - d)² / 2 for another (Hadsell et al., 2006).

    Only the first `width` outputs count. The values are the rows' classes.
    """

    width: int
    share: float = 1.0
    compares_rows: ClassVar[bool] = True

    def error(self, step: Step, outputs: Buffer, gradient: bool = True) -> Buffer:
        return step.resize(self._error(step, step.resize(outputs, self.width)), outputs.columns)

    def _error(self, step: Step, f: Buffer) -> Buffer:
        # A batch may be short. So its rows go to matrices of the full height, with zeros below.
        places, (classes, weights) = (
            _batch_constant(step, np.eye(step.batch_rows)),
            self.batch(step),
        )
        shares = step.total(Term(places, ones := step.zeros(1) + 1))
        count = apply(Function.RECIPROCAL, _sum(shares * shares))
        F, classes, weights = (
            step.total(Term(places, own)) * count for own in (f, classes, weights or ones)
        )
        pairs = Pairs.of(classes, weights)
        squares = _squared_distances(_products(F, F))
        inverse = apply(Function.INVERSE_SQRT, squares)
        shortfall = clip(self.level - squares * inverse, 0)
        costs = step.dot(pairs.like * squares + pairs.unlike * shortfall * shortfall)
        step.count(ones * _sum(costs), scale=self.share / 2)
        A = pairs.like - pairs.unlike * shortfall * inverse
        slopes = step.forward(_laplacian(A), Layer(F, exact=True)) * (2 * self.share * count)
        return step.forward(places, Layer(slopes, exact=True))


@dataclass(frozen=True, kw_only=True)
class SegmentContrast(Contrast):
    """Chen and Salman's (2011) loss on the means and covariances of segments.

    A batch is whole segments of `length` frames each. For each of the two squared distances D, a
    like pair costs D and another exp(-D / scale).
    """

    length: int
    scales: tuple[float, float]

    def _error(self, step: Step, f: Buffer) -> Buffer:
        T, count = self.length, step.batch_rows // self.length
        members = np.eye(count).repeat(T, axis=0)
        segments = _batch_constant(step, members)
        collect = step.constant(members)
        classes, weights = self.batch(step)
        ones = step.zeros(1) + 1
        means, classes, weights = (
            step.total(Term(segments, own, count)) for own in (f, classes, weights or ones)
        )
        centred = f - step.forward(segments, Layer(means, exact=True))
        gram = _products(centred, centred)
        # The trace of the product of two covariances is a sum of squares of their frames' products.
        squares = step.forward(gram * gram, Layer(collect, exact=True))
        traces = step.total(Term(segments, squares, step.batch_rows / max(T - 1, 1) ** 2))

        pairs, pulls = Pairs.of(classes, weights), []
        for products, scale in zip((_products(means, means), traces), self.scales, strict=True):
            D = _squared_distances(products)
            pushes = pairs.unlike * apply(Function.EXP, D * (-1 / scale))
            step.count(ones * _sum(step.dot(pairs.like * D + pushes)), scale=self.share)
            pull = _laplacian(pairs.like - pushes / scale) * (4 * self.share * step.batch_rows)
            pulls.append(step.forward(segments, Layer(pull, exact=True)))
        by_frame = _products(pulls[1], collect) * gram
        of_covariances = step.forward(by_frame, Layer(centred)) * (2 / max(T - 1, 1) ** 2)
        return step.forward(pulls[0], Layer(means, exact=True)) / T + of_covariances


@dataclass(frozen=True)
class Regularised:
    """A pair loss, plus `share` times the squared error of a decoder of all the outputs."""

    network: Network
    targets: Contrast
    decoder: Network
    share: float
    dropout: float = 0.0

    def __call__(self, step: Step, x: Buffer) -> None:
        encoding = ForwardPass(step, self.network, x, self.dropout)
        decoding = ForwardPass(step, self.decoder, encoding.outputs, name="decoder.")
        _, weights = self.targets.batch(step)
        error = step.loss(Cost.SQUARED_ERROR, decoding.outputs, x, weights, 2 * self.share)
        delta = decoding.descend(error * (2 * self.share), Activation.IDENTITY)
        encoding.descend(delta + self.targets.error(step, encoding.outputs))
