"""A convolutional layer within a step: its three linear maps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastnn._engine.columns import reduce
from fastnn._engine.shapes import require_rows, require_width
from fastnn._engine.step import Step
from fastnn._kernels import ops
from fastnn._kernels.ops import Activation, Buffer, Noise, Pooling, Reduction, Term, Windows

# Parts of a batch let threads share a gradient, and each must repay a pass over the weights.
PART_BLOCKS, MOST_PARTS = 512, 16


class Maps(NamedTuple):
    """A value for each block and filter, and the place in its block to which it belongs."""

    values: Buffer
    winners: Buffer | None = None


@dataclass(frozen=True)
class Filters:
    """`weights` has a row for each."""

    step: Step
    windows: Windows
    weights: Buffer
    bias: Buffer | None = None

    def __post_init__(self) -> None:
        found = [(own.rows, own.columns) for own in (self.weights, self.bias) if own]
        due = [(self.windows.filters, self.windows.filter_size), (1, self.windows.filters)]
        if found != due[: len(found)]:
            raise ValueError(
                f"Shapes do not match: filters and biases of {found} in place of {due}."
            )

    def up(self, x: Buffer, activation: Activation = Activation.IDENTITY) -> Maps:
        """By max-pooling."""
        return self._convolve(x, Pooling.MAX, None, activation, has_winners=True)

    def values(
        self,
        x: Buffer,
        activation: Activation = Activation.IDENTITY,
        pooling: Pooling = Pooling.MAX,
        into: Buffer | None = None,
    ) -> Buffer:
        """For a pass that will not go back."""
        return self._convolve(x, pooling, None, activation, False, into).values

    def draw(self, x: Buffer, activation: Activation = Activation.IDENTITY) -> Maps:
        """By soft pooling, with a winner drawn from each block's softmax."""
        draws = None
        if self.windows.block_size > 1:
            draws = self.step.like(x, self.windows.n_outputs)
            self.step.corrupt(draws, Noise.UNIFORM, into=draws)
        return self._convolve(x, Pooling.SOFT, draws, activation, has_winners=True)

    def at(self, x: Buffer, winners: Buffer | None) -> Buffer:
        """The sums at these places."""
        return self._convolve(x, Pooling.GIVEN, winners, Activation.IDENTITY, False).values

    def down(
        self,
        maps: Maps,
        values: Buffer | None = None,
        activation: Activation = Activation.IDENTITY,
        into: Buffer | None = None,
    ) -> Buffer:
        """An image, with no bias. An error also goes through the activation that gave `values`."""
        output = into or self.step.like(maps.values, self.windows.n_inputs)
        self._require([values, output], [*maps])
        self.step.record(
            ops.Deconvolve(*maps, self.weights, self.windows, activation, values, output)
        )
        return output

    def outer(self, x: Buffer, maps: Maps, weight: float = 1.0) -> tuple[Term, Term]:
        """The terms for the weights and the biases, as a dense layer has them of x and errors."""
        step, w = self.step, self.windows
        assert maps.winners or w.block_size == 1
        self._require([x], [*maps])
        most = min(x.rows, x.rows * w.n_blocks // PART_BLOCKS, MOST_PARTS)
        parts = 1 << max(most.bit_length() - 1, 0)
        sums, totals = step.matrix(parts * w.filters, w.filter_size), step.matrix(parts, w.filters)
        step.record(ops.Correlate(x, *maps, w, x.rows, parts, sums, totals))
        return step.whole(sums, weight, parts), step.mean(totals, weight * parts)

    def descend(self, *outers: tuple[Term, Term]) -> None:
        for parameter, terms in zip(
            (self.weights, self.bias), zip(*outers, strict=True), strict=True
        ):
            if parameter:
                self.step.descend(parameter, *terms)

    def by_channel(self, *terms: Term) -> Term:
        """The gradient of a row of pixels that must stay alike, as a mean over the blocks."""
        w, total = self.windows, self.step.total(*terms)
        pixels = np.arange(w.n_inputs)
        sums = reduce(total, Reduction.SUM, pixels.reshape(-1, w.channels).T)
        return self.step.mean(
            reduce(sums, Reduction.SUM, pixels[:, None] % w.channels), 1 / w.n_blocks
        )

    def _convolve(
        self,
        x: Buffer,
        pooling: Pooling,
        guide: Buffer | None,
        activation: Activation,
        has_winners: bool,
        into: Buffer | None = None,
    ) -> Maps:
        step, w = self.step, self.windows
        self._require([x], [guide, into])
        output = into or step.like(x, w.n_outputs, sparse=activation == Activation.RELU)
        winners = step.like(output) if has_winners and w.block_size > 1 else None
        layer = self.weights, w, self.bias
        step.record(ops.Convolve(x, *layer, pooling, guide, activation, output, winners))
        return Maps(output, winners)

    def _require(self, images: list[Buffer | None], maps: list[Buffer | None]) -> None:
        """Compiled code trusts these shapes."""
        given = [(own, self.windows.n_inputs) for own in images if own]
        given += [(own, self.windows.n_outputs) for own in maps if own]
        for buffer, columns in given:
            assert buffer.per_example <= 1
            require_rows(buffer, given[0][0])
            require_width(buffer, columns)
