"""A fitted mixture within a step. Each layer is (networks, outputs, inputs + 1), bias last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import softmax, stacked, take
from fastnn._kernels.ops import Activation, Buffer
from fastnn._rules.experts import log_choices, spread, with_zeros


def record_layers(x: Buffer, layers: Sequence[Array], hidden: Activation) -> Buffer:
    for number, layer in enumerate(layers, 1):
        activation = hidden if number < len(layers) else Activation.IDENTITY
        x = stacked(x, layer[:, :, :-1].swapaxes(1, 2), layer[:, :, -1], activation)
    return x


def record_softmax(logits: Buffer, n_networks: int) -> Buffer:
    logits = with_zeros(logits, n_networks)
    return softmax(logits, logits.columns // n_networks)


def record_gate(x: Buffer, levels: Sequence[Array]) -> Buffer | None:
    """Each expert's share, or None if there is no choice to make."""
    shares = None
    for level in (level for level in levels if level.size):
        choices = record_softmax(record_layers(x, [level], Activation.IDENTITY), len(level))
        parents = np.arange(len(level)).repeat(choices.columns // len(level))
        shares = take(shares, parents) * choices if shares else choices
    return shares


def record_log_gate(x: Buffer, levels: Sequence[Array]) -> Buffer | None:
    """The logarithms of those, which do not underflow."""
    logs = None
    for level in (level for level in levels if level.size):
        choices = log_choices(record_layers(x, [level], Activation.IDENTITY), len(level))
        logs = spread(logs, choices.columns) + choices if logs else choices
    return logs
