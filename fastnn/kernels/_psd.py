"""Predictive sparse decomposition on bare arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from fastnn._base.types import Array
from fastnn._engine.engine import Rule
from fastnn._rules.settings import check_settings
from fastnn._rules.sparse.coding import Objective
from fastnn._rules.sparse.encoders import Encoder
from fastnn._rules.sparse.learning import PredictiveSparseDecomposition
from fastnn.kernels._arguments import Placement, matrix_shape, takes_scalars
from fastnn.kernels._epochs import Epochs, train
from fastnn.kernels._gradients import Differentiator, Gradients, Result
from fastnn.kernels._learner import Arrays, Learner, Momentum
from fastnn.kernels._trainer import Trainer


@takes_scalars
def psd_train(
    X: Any,
    dictionary: Array,
    W: Array,
    bias: Array,
    gain: Array,
    *,
    alpha: float,
    beta: float = 0.0,
    positive: bool = False,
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
) -> Array:
    """Train a predictive sparse decomposition in place, by SGD.

    Each step finds the batch's `sparse_code`, moves the dictionary toward the data and its atoms
    back to unit length, and moves the encoder ``gain * tanh(x @ W.T + bias)`` toward the codes.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, features)
    dictionary, W : ndarrays of shape (atoms, features)
    bias, gain : ndarrays of shape (atoms,)
        All four are updated in place; all float32 or all float64.
    alpha, beta, positive
        As in `sparse_code`.
    learning_rate, batch_size, seed, epochs, shuffle, first_step, out
        As in `cd_k`.
    momentum, weight_decay, velocities, sample_weight
        As in `cd_k`.
    check_input, backend, n_threads
        See `fastnn.kernels`.

    Returns
    -------
    ndarray of shape (epochs,)
        The mean of the cost that `sparse_code` minimises.
    """
    learner = _Decomposition(alpha, beta, positive)
    given = {"dictionary": dictionary, "W": W, "bias": bias, "gain": gain}
    sgd = Momentum(momentum, weight_decay)
    given |= sgd.arrays(learner, velocities)
    placement = Placement(backend, n_threads, "full", (X, *given.values()))
    plan = Epochs(learning_rate, batch_size, seed, epochs, shuffle, first_step)
    return train(learner, X, given, plan, sgd, sample_weight, out, check_input, placement)


@takes_scalars
def prepare_psd(
    dictionary: Array,
    W: Array,
    bias: Array,
    gain: Array,
    *,
    alpha: float,
    beta: float = 0.0,
    positive: bool = False,
    batch_size: int,
    momentum: float = 0.0,
    weight_decay: float = 0.0,
    velocities: Sequence[Array] | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Trainer:
    """A `Trainer` that makes the updates of `psd_train` one batch at a time.

    The parameters are as there, but `batch_size` is the most rows that a step may be given.
    """
    learner = _Decomposition(alpha, beta, positive)
    given = {"dictionary": dictionary, "W": W, "bias": bias, "gain": gain}
    sgd = Momentum(momentum, weight_decay)
    given |= sgd.arrays(learner, velocities)
    placement = Placement(backend, n_threads, "full", given.values())
    return Trainer(learner, given, sgd, batch_size, 0, 0, check_input, placement)


@takes_scalars
def psd_gradients(
    X: Any,
    dictionary: Array,
    W: Array,
    bias: Array,
    gain: Array,
    *,
    alpha: float,
    beta: float = 0.0,
    positive: bool = False,
    sample_weight: Any = None,
    out: Sequence[Array] | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Result:
    """The loss of `psd_train` on one batch, and the gradients that it would subtract.

    The parameters are as there, but `sample_weight` gives weighted means, and `out` is a tuple that
    receives the gradients. The encoder's three are those of the cost divided by `beta`.
    After your update, scale each atom back to unit length.
    """
    learner = _Decomposition(alpha, beta, positive)
    given = {"dictionary": dictionary, "W": W, "bias": bias, "gain": gain}
    placement = Placement(backend, n_threads, "full", (X, *given.values()))
    work = Differentiator(learner, placement, check_input)
    return work(X, given, 0, 0, sample_weight, out)


@takes_scalars
def prepare_psd_gradients(
    dictionary: Array,
    W: Array,
    bias: Array,
    gain: Array,
    *,
    alpha: float,
    beta: float = 0.0,
    positive: bool = False,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Gradients:
    """`psd_gradients` as a function of the batch, which reads the arrays afresh."""
    learner = _Decomposition(alpha, beta, positive)
    given = {"dictionary": dictionary, "W": W, "bias": bias, "gain": gain}
    placement = Placement(backend, n_threads, "full", given.values())
    return Gradients(Differentiator(learner, placement, check_input), given, 0, 0)


@dataclass(frozen=True)
class _Decomposition(Learner):
    alpha: float
    beta: float
    positive: bool

    parameters: ClassVar = {
        "dictionary": "dictionary",
        "W": "weights",
        "bias": "bias",
        "gain": "gain",
    }

    def __post_init__(self) -> None:
        check_settings(alpha=self.alpha, beta=self.beta, positive=self.positive)

    def shapes(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        shape = matrix_shape(arrays["dictionary"], "dictionary")
        return {"dictionary": shape, "W": shape, "bias": shape[:1], "gain": shape[:1]}

    def rule(self, arrays: Arrays, in_place: bool) -> Rule:
        encoder = Encoder(arrays["W"], arrays["bias"], arrays["gain"])
        objective = Objective(self.alpha, self.beta, self.positive)
        return PredictiveSparseDecomposition(
            arrays["dictionary"], encoder, objective, None, in_place
        )
