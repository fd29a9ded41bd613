"""A deep Boltzmann machine as an RBM: its even layers are visible, and its odd ones hidden."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastnn._engine.columns import join, log
from fastnn._engine.step import Layer
from fastnn._kernels.ops import Activation, Buffer
from fastnn._rules.boltzmann.machine import Machine


def with_even_layers(rbm: Machine, x: Buffer, n_passes: int, draws: bool = False) -> Buffer:
    return beside(x, even_layers(rbm, x, n_passes, draws))


def even_layers(rbm: Machine, x: Buffer, n_passes: int, draws: bool = False) -> Buffer:
    """Those above the rows x: their mean field, or else `draws`.

    What x gives the layer above it is found once.
    """
    step, n_visible = rbm.step, rbm.weights.rows
    places = np.split(np.arange(n_visible), [x.columns])
    lowest, upper = (step.pick(rbm.weights, own) for own in places)
    from_data = step.forward(x, replace(rbm.hidden.layer, weights=lowest))
    up = Layer(upper, from_data, Activation.SIGMOID)
    down = Layer(
        upper, step.columns(rbm.visible_bias, x.columns, n_visible), Activation.SIGMOID, True
    )
    even = step.add(step.like(x, upper.rows), step.filled(0.5, 1), step.like(x, upper.rows, draws))
    advance = step.sample if draws else step.forward
    with step.repeating(n_passes):
        advance(advance(even, up), down, into=even)
    return even


def beside(x: Buffer, even: Buffer) -> Buffer:
    whole = join([x, even])
    whole.sparse = True
    return whole


def entropy(means: Buffer) -> Buffer:
    """The column of that of each row of independent binary units."""
    rest = 1 - means
    return -means.step.dot(means * log(means) + rest * log(rest))
