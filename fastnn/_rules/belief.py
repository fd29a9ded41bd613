"""A deep belief network's up-down step (Hinton, Osindero and Teh, 2006), and its label units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import sparse

from fastnn._base.types import Array, Table
from fastnn._engine.columns import apply
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed, Stage
from fastnn._engine.filters import Filters, Maps
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Cost, Function, Noise, Source


class Labels:
    """A stage that puts label units after `width` others. `values` has a row per example."""

    def __init__(self, values: Table, width: int) -> None:
        self.n_classes = values.shape[1]
        self._table = sparse.hstack([sparse.csr_array((values.shape[0], width)), values], "csr")

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        labels = step.batch(Source(self._table))
        return step.add(step.resize(x, labels.columns), labels, into=labels)

    def rows_by_class(self) -> list[Array]:
        columns = self._table[:, -self.n_classes :].tocsc()
        return np.split(columns.indices.astype(np.int64), columns.indptr[1:-1])

    def after(self, feed: Feed) -> Feed:
        return feed.through(self, self._table.shape[1])


class Link:
    """The weights that lead up from a layer, and those that lead down to it."""

    def __init__(self, step: Step, number: int, up: Dense, down: Dense) -> None:
        self._step, self._is_real = step, down.activation == Activation.IDENTITY
        self._up, self._down = (
            Layer(
                step.parameter(f"{name}.W{number}", weights),
                step.parameter(f"{name}.b{number}", cast(Array, own.bias)),
                own.activation,
            )
            for name, own, weights in (
                ("recognition", up, up.weights.T if up.windows else up.weights),
                ("generative", down, down.weights),
            )
        )

    def wake(self, x: Buffer) -> Buffer:
        self._awake = x, self._step.sample(x, self._up)
        return self._awake[1]

    def sleep(self, h: Buffer) -> Buffer:
        step = self._step
        if self._is_real:
            self._asleep = step.corrupt(step.forward(h, self._down), Noise.GAUSSIAN, 1), h
        else:
            self._asleep = step.sample(h, self._down), h
        return self._asleep[0]

    def descend(self) -> None:
        step, (x, h) = self._step, self._awake
        step.descend_layer(self._down, h, self._error(step.forward(h, self._down.linear), x))
        x, h = self._asleep
        step.descend_layer(self._up, x, step.forward(x, self._up) - h)

    def _error(self, outputs: Buffer, x: Buffer) -> Buffer:
        return self._step.loss(
            Cost.SQUARED_ERROR if self._is_real else Cost.CROSS_ENTROPY, outputs, x
        )


class PooledLink(Link):
    """The layer above says only which blocks are on. Going down, any of a block's units may be."""

    def __init__(self, step: Step, number: int, up: Dense, down: Dense) -> None:
        super().__init__(step, number, up, down)
        assert up.windows
        self._ups = Filters(step, up.windows, self._up.weights, self._up.bias)
        self._downs = Filters(step, up.windows, self._down.weights)

    def wake(self, x: Buffer) -> Buffer:
        means, winners = self._ups.draw(x, Activation.SIGMOID)
        self._awake, self._woken = (x, self._step.corrupt(means, Noise.BERNOULLI)), winners
        return self._awake[1]

    def sleep(self, h: Buffer) -> Buffer:
        step = self._step
        self._dreamt = step.corrupt(h, Noise.UNIFORM) * self._ups.windows.block_size
        inputs = self._inputs(Maps(h, self._dreamt))
        if self._is_real:
            self._asleep = step.corrupt(inputs, Noise.GAUSSIAN, 1), h
        else:
            self._asleep = step.corrupt(apply(Function.SIGMOID, inputs), Noise.BERNOULLI), h
        return self._asleep[0]

    def descend(self) -> None:
        step, ups, share = self._step, self._ups, 1 / self._ups.windows.n_blocks
        maps = Maps(self._awake[1], self._woken)
        error = self._error(self._inputs(maps), self._awake[0])
        self._downs.descend(ups.outer(error, maps, share))
        step.descend(cast(Buffer, self._down.bias), ups.by_channel(step.mean(error)))
        x, h = self._asleep
        guessed = ups.outer(x, ups.draw(x, Activation.SIGMOID), share)
        ups.descend(guessed, ups.outer(x, Maps(h, self._dreamt), -share))

    def _inputs(self, maps: Maps) -> Buffer:
        return self._downs.down(maps) + cast(Buffer, self._down.bias)


@dataclass(frozen=True)
class WakeSleep:
    """Each direction learns to predict the states that the other one draws.

    Both lists have the layers below the top RBM, from the data up. The data's units are normal,
    with a variance of 1, if the layer down to them is linear. `top` trains that RBM and gives its
    fantasies. The loss is the top's, plus the generative layers' costs.
    """

    recognition: Sequence[Dense]
    generative: Sequence[Dense]
    top: Stage
    labels: Labels | None

    def __call__(self, step: Step, x: Buffer) -> None:
        layers = enumerate(zip(self.recognition, self.generative, strict=True))
        links = [
            (PooledLink if up.windows else Link)(step, i, up, down) for i, (up, down) in layers
        ]
        for link in links:
            x = link.wake(x)
        x = step.resize(self.top(step, self.labels(step, x) if self.labels else x), x.columns)
        for link in reversed(links):
            x = link.sleep(x)
        for link in links:
            link.descend()
