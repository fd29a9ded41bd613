"""A fitted mixture within a step. Each layer is (networks, outputs, inputs + 1), bias last."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fastnn._base.types import Array
from fastnn._engine.columns import across, stacked
from fastnn._engine.step import Layer
from fastnn._kernels.ops import Activation, Buffer
from fastnn._rules.experts import regroup, spread


def record_layers(
    x: Buffer, layers: Sequence[Array], hidden: Activation = Activation.IDENTITY
) -> Buffer:
    first, *others = layers
    activations = [hidden] * len(others) + [Activation.IDENTITY]
    rows = first.reshape(-1, first.shape[2])  # the networks share their input, and so one product
    weights, bias = x.step.constant(rows[:, :-1]), x.step.constant(rows[:, -1])
    x = x.step.forward(x, Layer(weights, bias, activations[0], transposed=True, exact=True))
    for layer, activation in zip(others, activations[1:], strict=True):
        x = stacked(x, layer[:, :, :-1].swapaxes(1, 2), layer[:, :, -1], activation)
    return x


def record_levels(
    x: Buffer, levels: Sequence[Array], choose: Callable[[Buffer, int], Buffer]
) -> list[Buffer]:
    """For each level of gates that has a choice, `choose` of its logits and number of nodes."""
    return [choose(record_layers(x, [level]), len(level)) for level in levels if level.size]


def record_mixing(shares: Buffer, outputs: Buffer) -> Buffer:
    """The experts' outputs, which lie side by side, summed by their shares."""
    groups = across(shares.columns, outputs.columns // shares.columns)
    return regroup(spread(shares, outputs.columns) * outputs, groups)
