"""Contrastive divergence on bare arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from fastnn._base.tables import require_unit_range
from fastnn._base.types import Array, Table
from fastnn._engine.engine import Rule
from fastnn._kernels.arrays import finite_range
from fastnn._rules.boltzmann.centring import Offsets
from fastnn._rules.boltzmann.divergence import ContrastiveDivergence
from fastnn._rules.boltzmann.machine import Model
from fastnn._rules.settings import check_settings
from fastnn.kernels._arguments import Placement, matrix_shape, require_shape, takes_scalars
from fastnn.kernels._epochs import Epochs, train
from fastnn.kernels._gradients import Differentiator, Gradients, Result
from fastnn.kernels._groups import edges_of, read_groups, require_one_on
from fastnn.kernels._learner import Arrays, Learner, Momentum
from fastnn.kernels._trainer import Trainer


@takes_scalars
def cd_k(
    X: Any,
    W: Array,
    b_hidden: Array,
    b_visible: Array,
    *,
    k: int = 1,
    chains: Array | None = None,
    offsets: Sequence[Array] | None = None,
    groups: Sequence[int] | None = None,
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
    seed : int, optional
        With the step's number, it fixes the order of the rows and every sample. By default each
        call has a new one.
    epochs : int
    shuffle : bool
        Whether each epoch takes the rows in a new order.
    first_step : int
        The steps that earlier calls have made. Given that, two calls equal one longer call.
    chains : ndarray of shape (n_chains, visible), optional
        The visible states of persistent chains, advanced in place; of the dtype of `W`.
    offsets : pair of ndarrays of shape (visible,) and (hidden,), optional
        Centre the units on these, which makes training much less sensitive to its settings. Give
        the data's means and 0.5. The second is updated in place, as a running mean.
    groups : sequence of int, optional
        The sizes of categorical groups, which take up the last columns. In each, one unit is on.
    momentum, weight_decay : float
        A step makes velocity = momentum * velocity + gradient + weight_decay * W, and subtracts
        that times the rate. Biases have no decay.
    velocities : tuple of ndarrays, optional
        One like each parameter, updated in place. Without them, each call starts from zeros.
    sample_weight : array-like of shape (n,), optional
        Each epoch draws its rows in proportion to these.
    out : float64 ndarray of shape (epochs,), optional
    check_input, backend, n_threads, precision
        See `fastnn.kernels`.

    Returns
    -------
    ndarray of shape (epochs,)
        The mean squared distance from a row to its first reconstruction's probabilities.
    """
    learner = _Divergence(k, read_groups(groups))
    given = _named(W, b_hidden, b_visible, chains, offsets)
    sgd = Momentum(momentum, weight_decay)
    given |= sgd.arrays(learner, velocities)
    placement = Placement(backend, n_threads, precision, (X, *given.values()))
    plan = Epochs(learning_rate, batch_size, seed, epochs, shuffle, first_step)
    return train(learner, X, given, plan, sgd, sample_weight, out, check_input, placement)


@takes_scalars
def prepare_cd_k(
    W: Array,
    b_hidden: Array,
    b_visible: Array,
    *,
    k: int = 1,
    chains: Array | None = None,
    offsets: Sequence[Array] | None = None,
    groups: Sequence[int] | None = None,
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
    """A `Trainer` that makes the updates of `cd_k` one batch at a time.

    The parameters are as there, but `batch_size` is the most rows that a step may be given.
    """
    learner = _Divergence(k, read_groups(groups))
    given = _named(W, b_hidden, b_visible, chains, offsets)
    sgd = Momentum(momentum, weight_decay)
    given |= sgd.arrays(learner, velocities)
    placement = Placement(backend, n_threads, precision, given.values())
    return Trainer(learner, given, sgd, batch_size, seed, first_step, check_input, placement)


@takes_scalars
def cd_k_gradients(
    X: Any,
    W: Array,
    b_hidden: Array,
    b_visible: Array,
    *,
    k: int = 1,
    chains: Array | None = None,
    offsets: Sequence[Array] | None = None,
    groups: Sequence[int] | None = None,
    seed: int | None = None,
    step: int = 0,
    sample_weight: Any = None,
    out: Sequence[Array] | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> Result:
    """The loss of `cd_k` on one batch, and the gradients that it would subtract.

    The parameters are as there, but `sample_weight` gives weighted means, and `out` is a tuple that
    receives the gradients. Only `chains` and the hidden units' `offsets` are changed. With a
    `seed`, give each call its own `step`, or it draws the same random numbers.
    """
    learner = _Divergence(k, read_groups(groups))
    given = _named(W, b_hidden, b_visible, chains, offsets)
    placement = Placement(backend, n_threads, precision, (X, *given.values()))
    work = Differentiator(learner, placement, check_input)
    return work(X, given, seed, step, sample_weight, out)


@takes_scalars
def prepare_cd_k_gradients(
    W: Array,
    b_hidden: Array,
    b_visible: Array,
    *,
    k: int = 1,
    chains: Array | None = None,
    offsets: Sequence[Array] | None = None,
    groups: Sequence[int] | None = None,
    seed: int | None = None,
    first_step: int = 0,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Gradients:
    """`cd_k_gradients` as a function of the batch, which reads the arrays afresh."""
    learner = _Divergence(k, read_groups(groups))
    given = _named(W, b_hidden, b_visible, chains, offsets)
    placement = Placement(backend, n_threads, "full", given.values())
    return Gradients(Differentiator(learner, placement, check_input), given, seed, first_step)


def _named(W: Any, b_hidden: Any, b_visible: Any, chains: Any, offsets: Any) -> Arrays:
    given = {"W": W, "b_hidden": b_hidden, "b_visible": b_visible}
    if chains is not None:
        given["chains"] = chains
    if offsets is not None:
        if not isinstance(offsets, tuple | list) or len(offsets) != 2:
            raise ValueError("offsets must be a pair of arrays, for the visible and hidden units.")
        given["offsets[0]"], given["offsets[1]"] = offsets
    return given


@dataclass(frozen=True)
class _Divergence(Learner):
    k: int
    groups: tuple[int, ...]

    parameters: ClassVar = {"W": "weights", "b_hidden": "hidden_bias", "b_visible": "visible_bias"}
    state: ClassVar = "chains", "offsets[1]"
    constants: ClassVar = frozenset({"offsets[0]"})

    def __post_init__(self) -> None:
        check_settings(k=self.k)

    @property
    def is_binary(self) -> bool:
        return True

    def shapes(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        hidden, visible = matrix_shape(arrays["W"], "W")
        n_chains = matrix_shape(arrays["chains"], "chains")[0] if "chains" in arrays else 0
        return {
            "W": (hidden, visible),
            "chains": (n_chains, visible),
            **dict.fromkeys(["b_hidden", "offsets[1]"], (hidden,)),
            **dict.fromkeys(["b_visible", "offsets[0]"], (visible,)),
        }

    def rule(self, arrays: Arrays, in_place: bool) -> Rule:
        is_centred = "offsets[0]" in arrays
        offsets = Offsets(arrays["offsets[0]"], arrays["offsets[1]"]) if is_centred else None
        model = require_layer(arrays, self.groups)
        return ContrastiveDivergence(model, self.k, arrays.get("chains"), offsets=offsets)

    def check_rows(self, table: Table) -> None:
        require_one_on(table, self.groups, "X")

    def check_state(self, arrays: Arrays) -> None:
        if "chains" in arrays:
            require_chains(arrays["chains"], self.groups)


def require_chains(chains: Array, groups: tuple[int, ...]) -> None:
    require_unit_range(*finite_range(chains, "chains"), "Start them from data.", "chains")
    require_one_on(chains, groups, "chains")


def require_layer(arrays: Arrays, groups: tuple[int, ...] = ()) -> Model:
    hidden, visible = matrix_shape(arrays["W"], "W")
    require_shape(arrays["b_hidden"], "b_hidden", (hidden,))
    require_shape(arrays["b_visible"], "b_visible", (visible,))
    return Model(
        arrays["W"], arrays["b_hidden"], arrays["b_visible"], edges=edges_of(groups, visible)
    )
