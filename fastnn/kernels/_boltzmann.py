"""Contrastive divergence on bare arrays."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastnn._base.tables import require_unit_range
from fastnn._base.types import Array
from fastnn._kernels.arrays import finite_range
from fastnn._rules.boltzmann.divergence import ContrastiveDivergence
from fastnn._rules.boltzmann.machine import Model
from fastnn._rules.settings import check_settings
from fastnn.kernels._arguments import Placement, matrix_shape, require_shape
from fastnn.kernels._trainer import Trainer
from fastnn.kernels._training import BoundRule


def cd_k(
    X: Any,
    W: Array,
    b_hidden: Array,
    b_visible: Array,
    *,
    k: int = 1,
    learning_rate: float,
    batch_size: int,
    seed: int,
    epochs: int = 1,
    shuffle: bool = True,
    first_step: int = 0,
    chains: Array | None = None,
    out: Array | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> Array:
    """Train a restricted Boltzmann machine in place by contrastive divergence.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, visible)
        Values in [0, 1]. Grey values are used as they are, not sampled.
    W, b_hidden, b_visible : ndarrays of shape (hidden, visible), (hidden,) and (visible,)
        Updated in place; all float32 or all float64.
    k : int
        Gibbs sweeps per update.
    learning_rate : float
        Multiplies the mean gradient of a batch.
    batch_size : int
        An epoch is ceil(n / batch_size) batches whose sizes differ by at most one.
    seed : int
        With the step's number, it fixes the order of the rows and every sample.
    epochs : int
    shuffle : bool
        Whether each epoch takes the rows in a new order.
    first_step : int
        The steps that earlier calls have made. Given that, two calls equal one longer call.
    chains : ndarray of shape (n_chains, visible), optional
        The visible states of persistent chains, advanced in place; of the dtype of `W`.
    out : float64 ndarray of shape (epochs,), optional
    check_input, backend, n_threads, precision
        See `fastnn.kernels`.

    Returns
    -------
    ndarray of shape (epochs,)
        The mean squared distance from a row to its first reconstruction's probabilities.
    """
    learner = _learner(
        W, b_hidden, b_visible, k, chains, check_input, Placement(backend, n_threads, precision)
    )
    return learner.train(X, learning_rate, batch_size, seed, epochs, shuffle, first_step, out)


def cd_k_gradients(
    X: Any,
    W: Array,
    b_hidden: Array,
    b_visible: Array,
    *,
    k: int = 1,
    seed: int,
    step: int = 0,
    chains: Array | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> tuple[float, tuple[Array, Array, Array]]:
    """The loss of `cd_k` on one batch, and the gradients that it would subtract.

    The parameters are as there, and only `chains` is changed. Give each call its own `step`, or it
    draws the same random numbers.
    """
    learner = _learner(
        W,
        b_hidden,
        b_visible,
        k,
        chains,
        check_input,
        Placement(backend, n_threads, precision),
        in_place=False,
    )
    loss, gradients = learner.gradients(X, seed, step)
    return loss, (gradients["weights"].T, gradients["hidden_bias"], gradients["visible_bias"])


def prepare_cd_k(
    W: Array,
    b_hidden: Array,
    b_visible: Array,
    *,
    k: int = 1,
    batch_size: int,
    seed: int,
    first_step: int = 0,
    chains: Array | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> Trainer:
    """A `Trainer` that makes the updates of `cd_k` one batch at a time.

    The parameters are as there, but `batch_size` is the most rows that a step may be given.
    """
    arrays = {"W": W, "b_hidden": b_hidden, "b_visible": b_visible, "chains": chains}
    if chains is None:
        del arrays["chains"]
    placement = Placement(backend, n_threads, precision)
    make = partial(_learner, k=k, chains=None, check_input=check_input, placement=placement)
    return Trainer(make, arrays, batch_size, seed, first_step)


def _learner(
    W: Array,
    b_hidden: Array,
    b_visible: Array,
    k: int,
    chains: Array | None,
    check_input: bool,
    placement: Placement,
    in_place: bool = True,
) -> BoundRule:
    check_settings(k=k)
    arrays = placement.parameters(in_place, W=W, b_hidden=b_hidden, b_visible=b_visible)
    model = require_layer(arrays)
    visible = len(model.b)
    if chains is not None:
        chains = placement.parameters(True, **(arrays if in_place else {}), chains=chains)["chains"]
        require_shape(chains, "chains", (matrix_shape(chains, "chains")[0], visible))
        if check_input:
            require_unit_range(*finite_range(chains, "chains"), "Start them from data.", "chains")
    rule = ContrastiveDivergence(model, k, chains)
    return BoundRule(placement, rule, arrays, visible, binary=True, check_input=check_input)


def require_layer(arrays: dict[str, Array]) -> Model:
    hidden, visible = matrix_shape(arrays["W"], "W")
    require_shape(arrays["b_hidden"], "b_hidden", (hidden,))
    require_shape(arrays["b_visible"], "b_visible", (visible,))
    return Model(arrays["W"], arrays["b_hidden"], arrays["b_visible"])
