"""The tied-weight auto-encoder on bare arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Rule
from fastnn._rules.settings import check_settings
from fastnn._rules.tied import TiedBackprop
from fastnn.kernels._arguments import Placement, matrix_shape, takes_scalars
from fastnn.kernels._epochs import Epochs, train
from fastnn.kernels._gradients import Differentiator, Gradients, Result
from fastnn.kernels._learner import Arrays, Learner, Momentum
from fastnn.kernels._trainer import Trainer


@takes_scalars
def tied_backprop(
    X: Any,
    W: Array,
    b_hidden: Array,
    b_output: Array,
    *,
    loss: str = "cross_entropy",
    noise: str | None = None,
    noise_level: float = 0.0,
    noise_range: tuple[float, float] = (0.0, 1.0),
    learning_rate: float,
    batch_size: int,
    seed: int | None = None,
    epochs: int = 1,
    shuffle: bool = True,
    first_step: int = 0,
    momentum: float = 0.0,
    weight_decay: float = 0.0,
    velocities: Sequence[Array] | None = None,
    sample_weight: Any = None,
    out: Array | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> Array:
    """Train an auto-encoder with tied weights and sigmoid hidden units in place, by SGD.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, visible)
    W, b_hidden, b_output : ndarrays of shape (hidden, visible), (hidden,) and (visible,)
        Updated in place; all float32 or all float64.
    loss : {"cross_entropy", "squared_error"}
        Sigmoid outputs for data in [0, 1], or linear outputs and half the squared distance.
    noise : {None, "gaussian", "masking", "salt_pepper"}
    noise_level : float
        The probability that an input is corrupted, or the standard deviation of Gaussian noise.
    noise_range : (float, float)
        The two values that salt-and-pepper noise writes.
    learning_rate, batch_size, seed, epochs, shuffle, first_step, out
        As in `cd_k`.
    momentum, weight_decay, velocities, sample_weight
        As in `cd_k`.
    check_input, backend, n_threads, precision
        See `fastnn.kernels`.

    Returns
    -------
    ndarray of shape (epochs,)
        The mean over rows of the loss, which is summed over a row's features.
    """
    learner = _Tied(loss, noise, noise_level, _read_range(noise_range))
    given = {"W": W, "b_hidden": b_hidden, "b_output": b_output}
    sgd = Momentum(momentum, weight_decay)
    given |= sgd.arrays(learner, velocities)
    placement = Placement(backend, n_threads, precision, (X, *given.values()))
    plan = Epochs(learning_rate, batch_size, seed, epochs, shuffle, first_step)
    return train(learner, X, given, plan, sgd, sample_weight, out, check_input, placement)


@takes_scalars
def prepare_tied_backprop(
    W: Array,
    b_hidden: Array,
    b_output: Array,
    *,
    loss: str = "cross_entropy",
    noise: str | None = None,
    noise_level: float = 0.0,
    noise_range: tuple[float, float] = (0.0, 1.0),
    batch_size: int,
    seed: int | None = None,
    first_step: int = 0,
    momentum: float = 0.0,
    weight_decay: float = 0.0,
    velocities: Sequence[Array] | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> Trainer:
    """A `Trainer` that makes the updates of `tied_backprop` one batch at a time.

    The parameters are as there, but `batch_size` is the most rows that a step may be given.
    """
    learner = _Tied(loss, noise, noise_level, _read_range(noise_range))
    given = {"W": W, "b_hidden": b_hidden, "b_output": b_output}
    sgd = Momentum(momentum, weight_decay)
    given |= sgd.arrays(learner, velocities)
    placement = Placement(backend, n_threads, precision, given.values())
    return Trainer(learner, given, sgd, batch_size, seed, first_step, check_input, placement)


@takes_scalars
def tied_backprop_gradients(
    X: Any,
    W: Array,
    b_hidden: Array,
    b_output: Array,
    *,
    loss: str = "cross_entropy",
    noise: str | None = None,
    noise_level: float = 0.0,
    noise_range: tuple[float, float] = (0.0, 1.0),
    seed: int | None = None,
    step: int = 0,
    sample_weight: Any = None,
    out: Sequence[Array] | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> Result:
    """The loss of `tied_backprop` on one batch, and the gradients that it would subtract.

    The parameters are as there, but `sample_weight` gives weighted means, and `out` is a tuple that
    receives the gradients. With a `seed`, each call needs its own `step` for new noise.
    """
    learner = _Tied(loss, noise, noise_level, _read_range(noise_range))
    given = {"W": W, "b_hidden": b_hidden, "b_output": b_output}
    placement = Placement(backend, n_threads, precision, (X, *given.values()))
    work = Differentiator(learner, placement, check_input)
    return work(X, given, seed, step, sample_weight, out)


@takes_scalars
def prepare_tied_backprop_gradients(
    W: Array,
    b_hidden: Array,
    b_output: Array,
    *,
    loss: str = "cross_entropy",
    noise: str | None = None,
    noise_level: float = 0.0,
    noise_range: tuple[float, float] = (0.0, 1.0),
    seed: int | None = None,
    first_step: int = 0,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Gradients:
    """`tied_backprop_gradients` as a function of the batch, which reads the arrays afresh."""
    learner = _Tied(loss, noise, noise_level, _read_range(noise_range))
    given = {"W": W, "b_hidden": b_hidden, "b_output": b_output}
    placement = Placement(backend, n_threads, "full", given.values())
    return Gradients(Differentiator(learner, placement, check_input), given, seed, first_step)


def _read_range(noise_range: Any) -> tuple[float, float]:
    ends = np.asarray(noise_range)
    if ends.shape != (2,) or ends.dtype.kind not in "biuf" or not np.isfinite(ends).all():
        raise ValueError(f"noise_range must be two finite numbers, got {noise_range!r}.")
    return float(ends[0]), float(ends[1])


@dataclass(frozen=True)
class _Tied(Learner):
    loss: str
    noise: str | None
    noise_level: float
    noise_range: tuple[float, float]

    parameters: ClassVar = {"W": "weights", "b_hidden": "hidden_bias", "b_output": "visible_bias"}

    def __post_init__(self) -> None:
        check_settings(loss=self.loss, noise=self.noise, noise_level=self.noise_level)
        if self.noise is None and self.noise_level:
            raise ValueError(
                f"noise_level is {self.noise_level} but noise is None: name a kind of noise."
            )

    @property
    def is_binary(self) -> bool:
        return self.loss == "cross_entropy"

    def shapes(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        hidden, visible = matrix_shape(arrays["W"], "W")
        return {"W": (hidden, visible), "b_hidden": (hidden,), "b_output": (visible,)}

    def rule(self, arrays: Arrays, in_place: bool) -> Rule:
        layer = arrays["W"], arrays["b_hidden"], arrays["b_output"]
        return TiedBackprop(*layer, self.loss, self.noise, self.noise_level, self.noise_range)
