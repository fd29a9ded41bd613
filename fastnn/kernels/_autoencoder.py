"""The tied-weight auto-encoder on bare arrays."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._rules.settings import check_settings
from fastnn._rules.tied import TiedBackprop
from fastnn.kernels._arguments import Placement, matrix_shape, require_shape
from fastnn.kernels._trainer import Trainer
from fastnn.kernels._training import BoundRule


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
    seed: int,
    epochs: int = 1,
    shuffle: bool = True,
    first_step: int = 0,
    out: Array | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> Array:
    """Train an auto-encoder with tied weights and sigmoid hidden units in place, by plain SGD.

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
    check_input, backend, n_threads, precision
        See `fastnn.kernels`.

    Returns
    -------
    ndarray of shape (epochs,)
        The mean over rows of the loss, which is summed over a row's features.
    """
    settings = (
        loss,
        noise,
        noise_level,
        noise_range,
        check_input,
        Placement(backend, n_threads, precision),
    )
    learner = _learner(W, b_hidden, b_output, *settings)
    return learner.train(X, learning_rate, batch_size, seed, epochs, shuffle, first_step, out)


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
    seed: int,
    step: int = 0,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> tuple[float, tuple[Array, Array, Array]]:
    """The loss of `tied_backprop` on one batch, and its gradients. No argument is changed.

    The parameters are as there. Give each call its own `step`, or it draws the same noise.
    """
    settings = (
        loss,
        noise,
        noise_level,
        noise_range,
        check_input,
        Placement(backend, n_threads, precision),
    )
    value, gradients = _learner(W, b_hidden, b_output, *settings, in_place=False).gradients(
        X, seed, step
    )
    return value, (gradients["weights"].T, gradients["hidden_bias"], gradients["visible_bias"])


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
    seed: int,
    first_step: int = 0,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> Trainer:
    """A `Trainer` that makes the updates of `tied_backprop` one batch at a time.

    The parameters are as there, but `batch_size` is the most rows that a step may be given.
    """
    make = partial(
        _learner,
        loss=loss,
        noise=noise,
        noise_level=noise_level,
        noise_range=noise_range,
        check_input=check_input,
        placement=Placement(backend, n_threads, precision),
    )
    arrays = {"W": W, "b_hidden": b_hidden, "b_output": b_output}
    return Trainer(make, arrays, batch_size, seed, first_step)


def _learner(
    W: Array,
    b_hidden: Array,
    b_output: Array,
    loss: str,
    noise: str | None,
    noise_level: float,
    noise_range: tuple[float, float],
    check_input: bool,
    placement: Placement,
    in_place: bool = True,
) -> BoundRule:
    check_settings(loss=loss, noise=noise, noise_level=noise_level)
    if noise is None and noise_level:
        raise ValueError(f"noise_level is {noise_level} but noise is None: name a kind of noise.")
    if np.shape(noise_range) != (2,) or not np.isfinite(noise_range).all():
        raise ValueError(f"noise_range must be two finite numbers, got {noise_range!r}.")
    arrays = placement.parameters(in_place, W=W, b_hidden=b_hidden, b_output=b_output)
    W, b_hidden, b_output = arrays.values()
    hidden, visible = matrix_shape(W, "W")
    require_shape(b_hidden, "b_hidden", (hidden,))
    require_shape(b_output, "b_output", (visible,))
    rule = TiedBackprop(W, b_hidden, b_output, loss, noise, noise_level, noise_range)
    return BoundRule(placement, rule, arrays, visible, loss == "cross_entropy", check_input)
