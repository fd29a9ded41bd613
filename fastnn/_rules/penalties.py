"""What a regularised auto-encoder adds to its cost. Each penalty is a mean over the batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from fastnn._base.cached import cached_property
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer, Function, Noise, Term

SPARSITY_PENALTIES = ("l1", "student_t", "kl")
LEAST_VARIANCE = 1e-6  # of a unit that is always on or off, where the KL penalty's slope is endless


@dataclass
class Encoding:
    """An encoder's pass over some rows, and the cost's gradient before its activation."""

    step: Step
    x: Buffer
    h: Buffer
    error: Buffer

    @cached_property
    def slope(self) -> Buffer:
        return self.h - self.h * self.h

    def add_error(self, x: Buffer, y: Buffer | None, scale: float) -> None:
        self.step.multiply_add(x, y, self.error, scale, into=self.error)


@dataclass
class EncoderGradient:
    """The passes whose errors move an encoder, and the terms of its weights' decay per unit."""

    encoder: Layer
    passes: list[Encoding]
    decays: list[Term] = field(default_factory=list)


Penalty: TypeAlias = Callable[[Step, EncoderGradient], None]


@dataclass(frozen=True)
class Contraction:
    """α ‖J(x)‖² (28.10), plus `curvature` ‖J(x) - J(x + ε)‖² for a normal ε (Rifai et al., 2011).

    Row j of the Jacobian is unit j's slope times its weights, so its norm is a product of two.
    """

    alpha: float
    curvature: float
    jitter: float

    def __call__(self, step: Step, gradient: EncoderGradient) -> None:
        here, lengths = gradient.passes[0], step.sum_squares(gradient.encoder.weights)

        def bend(h: Buffer) -> Buffer:
            """‖W_j‖² times the slope's derivative, over the slope."""
            return lengths - 2 * h * lengths

        own_bend = bend(here.h)
        if self.alpha:
            squares = here.slope * here.slope
            here.add_error(squares, own_bend, 2 * self.alpha)
            gradient.decays.append(step.mean(squares, 2 * self.alpha))
        if self.curvature:
            x, scale = step.corrupt(here.x, Noise.GAUSSIAN, self.jitter), 2 * self.curvature
            h = step.forward(x, gradient.encoder)
            near = Encoding(step, x, h, step.like(h))
            gap = here.slope - near.slope
            here.add_error(gap * here.slope, own_bend, scale)
            step.multiply_add(gap * near.slope, bend(h), scale=-scale, into=near.error)
            gradient.passes.append(near)
            gradient.decays.append(step.mean(gap * gap, scale))


@dataclass(frozen=True)
class Sparsity:
    """`weight` times the sum over units of h, of log(1 + h²), or of KL(target ‖ the mean h)."""

    weight: float
    penalty: str
    target: float

    def __call__(self, step: Step, gradient: EncoderGradient) -> None:
        here = gradient.passes[0]
        here.add_error(here.slope, self._derivative(step, here.h), self.weight)

    def _derivative(self, step: Step, h: Buffer) -> Buffer | None:
        if self.penalty == "student_t":
            share = step.multiply_add(h, h, step.filled(1, 1), function=Function.RECIPROCAL)
            return step.multiply_add(h, share, scale=2, into=share)
        if self.penalty == "kl":
            mean, bounds = step.total(step.mean(h)), (LEAST_VARIANCE, math.inf)
            steepness = step.multiply_add(mean, mean, mean, -1, bounds, Function.RECIPROCAL)
            return (mean - self.target) * steepness
        return None
