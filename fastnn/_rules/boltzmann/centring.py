"""Descent on a Boltzmann machine's weights and biases, as if its units were centred on offsets."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fastnn._base.types import Array
from fastnn._engine.step import Layer
from fastnn._kernels.ops import Buffer, Term
from fastnn._rules.boltzmann.machine import Machine
from fastnn._rules.boltzmann.visible import Phase

OFFSET_PULL = 0.01  # how far each batch moves an offset toward its own mean


class Offsets(NamedTuple):
    """The centres of the units: the data's mean, and a running mean that the step updates."""

    visible: Array
    hidden: Array
    follows_steps: bool = False
    """Whether the biases make up for the weights' real step, and not for their gradient."""
    latent: Array | None = None
    """Flags of the visible units that the data does not give. Theirs are running means too."""
    haste: float = 1.0
    """If they follow the steps, the hidden biases' own steps are so many times as long."""


Phases = tuple[tuple[Buffer, Buffer, int], ...]
"""For the model and the data: the signal, the hidden units' means, and the sign."""


def descend(
    rbm: Machine, phases: Phases, offsets: Offsets | None, l1: Buffer | None, data: Phase
) -> None:
    """Then the offsets move toward the data's means."""
    step = rbm.step
    if offsets is None:
        rbm.descend_weights(*(Term(*phase) for phase in phases), l1=l1)
        _descend_biases(rbm, phases)
        return
    lam = step.state(offsets.hidden)
    if offsets.follows_steps:
        mu, up = _visible_offsets(offsets, data.v), Layer(rbm.weights, exact=True)
        down = Layer(rbm.weights, transposed=True, exact=True)
        with step.hastening(rbm.hidden_bias, offsets.haste):
            _descend_biases(rbm, phases)
        with making_up(rbm.hidden_bias, mu, up), making_up(rbm.visible_bias, lam, down):
            _descend_weights(rbm, tuple((v, p - lam, sign) for v, p, sign in phases), mu, l1)
    else:
        _descend_centered(rbm, phases, offsets.visible, lam, l1)
    step.total(step.mean(data.hidden.means, OFFSET_PULL), into=lam, keep=1 - OFFSET_PULL)


@contextmanager
def making_up(bias: Buffer, offsets: Buffer, layer: Layer) -> Iterator[None]:
    """Whatever moves the weights within leaves the layer's output at the offsets as it was."""
    step = bias.step
    before = step.forward(offsets, layer)
    yield
    step.add(before - step.forward(offsets, layer), bias, into=bias)


def _visible_offsets(offsets: Offsets, v: Buffer) -> Buffer:
    step = v.step
    if offsets.latent is None:
        return step.constant(offsets.visible)
    mu = step.state(offsets.visible)
    gaps = step.total(step.mean(v), step.mean(mu, -1))
    return step.multiply_add(gaps, step.constant(offsets.latent), mu, OFFSET_PULL, into=mu)


def _descend_biases(rbm: Machine, phases: Phases) -> None:
    step = rbm.step
    step.descend(rbm.hidden_bias, *(step.mean(p, sign) for _, p, sign in phases))
    step.descend(rbm.visible_bias, *(step.mean(v, sign) for v, _, sign in phases))


def _descend_weights(rbm: Machine, centred: Phases, mu: Buffer, l1: Buffer | None) -> None:
    """v stays binary, and its offset comes in at rank one."""
    step = rbm.step
    gap = step.total(*(step.mean(p, sign) for _, p, sign in centred))
    rbm.descend_weights(*(Term(*phase) for phase in centred), Term(mu, gap, -1), l1=l1)


def _descend_centered(
    rbm: Machine, phases: Phases, offset: Array, lam: Buffer, l1: Buffer | None
) -> None:
    """The centred gradient, in the plain parameters; docs/algorithms.md derives this form."""
    step, hidden, visible, corrections = rbm.step, [], [], []
    mu, centred = step.constant(offset), tuple((v, p - lam, sign) for v, p, sign in phases)
    at_zero = step.forward(mu, Layer(mu, step.filled(1, 1), transposed=True, exact=True))
    correct_v = Layer(-mu, at_zero, transposed=True)  # 1 - (v - mu) · mu
    correct_p = Layer(-lam, step.filled(1, 1), transposed=True)  # 1 - (p - lam) · lam
    for v, p, sign in centred:
        p_correction = step.forward(p, correct_p)
        hidden.append(Term(step.forward(v, correct_v), p, sign))
        visible.append(Term(p_correction, v, sign))
        corrections.append(step.mean(p_correction, sign))
    _descend_weights(rbm, centred, mu, l1)
    step.descend(rbm.hidden_bias, *hidden)
    step.descend(rbm.visible_bias, *visible, Term(step.total(*corrections), mu, -1))
