"""A deep belief network's up-down step (Hinton, Osindero and Teh, 2006), and its label units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastnn._base.types import Array, Table
from fastnn._engine.feed import Feed, Stage
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Cost, Noise, Source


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


@dataclass(frozen=True)
class WakeSleep:
    """Each direction learns to predict the states that the other one draws.

    Both lists have the (inputs, outputs) weights and the biases of each layer below the top RBM,
    from the data up. `top` trains that RBM and gives its fantasies. The loss is the top's, plus the
    generative layers' costs.
    """

    recognition: Sequence[tuple[Array, Array]]
    generative: Sequence[tuple[Array, Array]]
    top: Stage
    labels: Labels | None
    is_real: bool = False
    """Whether the data's units are normal, with a variance of 1, and not binary."""

    def __call__(self, step: Step, x: Buffer) -> None:
        ups = _layers(step, "recognition", self.recognition)
        downs = _layers(step, "generative", self.generative)
        wake = [x]
        for up in ups:
            wake.append(step.sample(wake[-1], up))
        dream = self.top(step, self.labels(step, wake[-1]) if self.labels else wake[-1])
        sleep = [step.resize(dream, wake[-1].columns)]
        for i, down in reversed(list(enumerate(downs))):
            if self.is_real and i == 0:
                sleep.insert(
                    0, step.corrupt(step.forward(sleep[0], down.linear), Noise.GAUSSIAN, 1)
                )
            else:
                sleep.insert(0, step.sample(sleep[0], down))

        for i, (up, down) in enumerate(zip(ups, downs, strict=True)):
            cost = Cost.SQUARED_ERROR if self.is_real and i == 0 else Cost.CROSS_ENTROPY
            error = step.loss(cost, step.forward(wake[i + 1], down.linear), wake[i])
            step.descend_layer(down, wake[i + 1], error)
            error = step.forward(sleep[i], up) - sleep[i + 1]
            step.descend_layer(up, sleep[i], error)


def _layers(step: Step, name: str, arrays: Sequence[tuple[Array, Array]]) -> list[Layer]:
    return [
        Layer(
            step.parameter(f"{name}.W{i}", W), step.parameter(f"{name}.b{i}", b), Activation.SIGMOID
        )
        for i, (W, b) in enumerate(arrays)
    ]
