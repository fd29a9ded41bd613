"""A fitted mixture within a step. Each layer is (networks, outputs, inputs + 1), bias last."""

from __future__ import annotations

from collections.abc import Sequence

from fastnn._base.types import Array
from fastnn._engine.columns import across, join, stacked
from fastnn._engine.step import Layer
from fastnn._kernels.ops import Activation, Buffer
from fastnn._rules.experts import regroup, spread


def record_products(
    x: Buffer, layers: Sequence[Array], activation: Activation = Activation.IDENTITY
) -> Buffer:
    """Layers that all read x, side by side. The step joins them, so that it sees any edit."""
    step, rows = x.step, [layer.reshape(-1, layer.shape[2]) for layer in layers if layer.size]
    weights = join([step.constant(own[:, :-1].T) for own in rows])
    bias = join([step.constant(own[:, -1]) for own in rows])
    return step.forward(x, Layer(weights, bias, activation, exact=True))


def record_layers(x: Buffer, layers: Sequence[Array], hidden: Activation) -> Buffer:
    first, *others = [hidden] * (len(layers) - 1) + [Activation.IDENTITY]
    x = record_products(x, layers[:1], first)
    for layer, activation in zip(layers[1:], others, strict=True):
        x = stacked(x, layer[:, :, :-1].swapaxes(1, 2), layer[:, :, -1], activation)
    return x


def record_mixing(shares: Buffer, outputs: Buffer) -> Buffer:
    """The experts' outputs, which lie side by side, summed by their shares."""
    groups = across(shares.columns, outputs.columns // shares.columns)
    return regroup(spread(shares, outputs.columns) * outputs, groups)
