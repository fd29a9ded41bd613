"""What becomes of a gradient, and at what rate."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.step import Gradient, Step
from fastnn._kernels.arrays import zeros_like
from fastnn._kernels.ops import Buffer, Descend

SOLVERS = ("sgd", "adam")
SCHEDULES = ("linear", "inverse_sqrt", "constant")
ADAM_SQUARE_MOMENTUM = 0.999
ADAM_EPSILON = 1e-8
INVERSE_SQRT_STEPS = 1000  # when that schedule has fallen by a factor of √2


@dataclass
class Descent:
    """SGD, with or without momentum, or Adam, whose first moment decays by `momentum`.

    Adam's weight decay is decoupled (Loshchilov and Hutter, 2019).
    """

    learning_rate: float
    solver: str = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0
    schedule: str = "constant"
    state: dict[str, Array] = field(default_factory=dict)
    """The moments by name. Missing ones start at zero."""
    epsilon: float = ADAM_EPSILON
    """Adam moves a weight whose gradients are smaller than this in proportion to them."""
    is_penalty: bool = False
    """Whether the decay is part of the gradient under Adam too, so that an objective has it."""

    def descend(
        self, step: Step, name: str, parameter: Buffer, gradient: Gradient, is_weight: bool
    ) -> None:
        def moment(kind: str) -> Buffer:
            shape, key = (parameter.rows, parameter.columns), f"{name}.{kind}"
            if key not in self.state or self.state[key].shape != shape:
                self.state[key] = np.zeros(shape, step.dtype)
            return step.state(self.state[key])

        is_adam = self.solver == "adam"
        decay, column_decay = self.weight_decay if is_weight else 0.0, gradient.column_decay
        if decay and self.is_penalty:
            assert column_decay is None
            decay, column_decay = 0.0, step.filled(decay, parameter.columns)
        step.record(
            Descend(
                gradient.terms,
                parameter,
                decay=decay,
                column_decay=column_decay,
                column_l1=gradient.column_l1,
                velocity=moment("velocity") if is_adam or self.momentum else None,
                momentum=self.momentum,
                square=moment("square") if is_adam else None,
                square_momentum=ADAM_SQUARE_MOMENTUM,
                epsilon=self.epsilon,
            )
        )

    def rates(self, steps: Array, run: range) -> Array:
        """The rate at each of these steps of a run."""
        return float(self.learning_rate) * self.factors(steps, run)

    def factors(self, steps: Array, run: range) -> Array:
        """Those rates, over the first that was asked for."""
        factors = np.ones(len(steps))
        if self.schedule == "linear":
            factors *= (run.stop - steps) / (run.stop - run.start)
        elif self.schedule == "inverse_sqrt":
            factors /= np.sqrt(1 + steps / INVERSE_SQRT_STEPS)
        if self.solver == "adam":
            count = steps + 1.0
            factors *= np.sqrt(_warmth(ADAM_SQUARE_MOMENTUM, count)) / _warmth(self.momentum, count)
        return factors


def _warmth(momentum: float, count: Array) -> Array | float:
    """1 - momentum ** count, without the slow underflow of large powers."""
    return -np.expm1(np.maximum(count * np.log(momentum), -50)) if momentum else 1.0


@dataclass
class GradientRecorder:
    """Leaves the parameters alone, and writes each one's gradient to the array of its name."""

    gradients: dict[str, Array] = field(default_factory=dict)
    """Missing ones are made in their parameters' layout."""

    def descend(
        self, step: Step, name: str, parameter: Buffer, gradient: Gradient, is_weight: bool
    ) -> None:
        assert gradient.column_l1 is None
        parameter.stored = False
        if name not in self.gradients:
            home = zeros_like(parameter.home, step.dtype)
            self.gradients[name] = home if is_weight else home[0]
        total = step.total(*gradient.terms, into=step.state(self.gradients[name]))
        total.loaded = False
        if gradient.column_decay:
            step.multiply_add(parameter, gradient.column_decay, total, into=total)
