"""A binary RBM's samples and likelihood, on bare arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastnn._base.checks import FLAG, POSITIVE, check
from fastnn._base.tables import require_unit_range
from fastnn._base.types import Array, Table
from fastnn._engine.feed import Feed
from fastnn._engine.forward import evaluate_formula
from fastnn._kernels.arrays import (
    clear_frames_on_memory_error,
    finite_range,
    shares_memory,
    to_host,
)
from fastnn._rules.boltzmann.annealing import Route
from fastnn._rules.boltzmann.gibbs import advance_chains
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn._rules.settings import check_settings
from fastnn.kernels._arguments import (
    UNIT_REMEDY,
    Placement,
    matrix_shape,
    require_features,
    require_finite,
    require_shape,
    require_writable,
    seed_or_random,
    takes_scalars,
)
from fastnn.kernels._boltzmann import require_chains, require_layer
from fastnn.kernels._groups import read_groups, require_one_on

if TYPE_CHECKING:
    from fastnn._rules.boltzmann.partition import LogPartition


@takes_scalars
@clear_frames_on_memory_error()
def gibbs(
    chains: Array,
    W: Array,
    b_hidden: Array,
    b_visible: Array,
    *,
    n_steps: int = 1,
    seed: int | None = None,
    first_step: int = 0,
    temperature: float = 1.0,
    groups: Sequence[int] | None = None,
    clamped: Any = None,
    record: Array | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> Array:
    """Advance a restricted Boltzmann machine's chains in place by Gibbs sweeps, and return them.

    Parameters
    ----------
    chains : ndarray of shape (n_chains, visible)
        Visible states in [0, 1], float32 or float64. The sweeps are made in this dtype.
    W, b_hidden, b_visible : array-likes of shape (hidden, visible), (hidden,) and (visible,)
    n_steps : int
        Sweeps, each of the hidden units and then the visible ones.
    seed : int, optional
        With the sweep's number, it fixes every draw. By default each call has a new one.
    first_step : int
        The sweeps that earlier calls have made. Given that, two calls equal one longer call.
    temperature : float
        It divides the energy.
    groups : sequence of int, optional
        As in `cd_k`. A group is clamped whole, or not at all.
    clamped : booleans of shape (visible,) or (n_chains, visible), optional
        The entries that keep their values.
    record : ndarray of shape (n_records, n_chains, visible), optional
        Receives the states after every n_steps / n_records sweeps, which must be a whole number.
        It is on the host, and of booleans or any kind of number.
    check_input, backend, n_threads, precision
        See `fastnn.kernels`.
    """
    seed, sizes = seed_or_random(seed), read_groups(groups)
    check_settings(n_steps=n_steps, seed=seed, first_step=first_step)
    check("temperature", temperature, POSITIVE)
    placement = Placement(backend, n_threads, precision, (chains, W, b_hidden, b_visible))
    states = placement.parameters(["chains"], chains=chains)["chains"]
    model = _model(placement, W, b_hidden, b_visible, check_input, sizes)
    require_shape(states, "chains", (matrix_shape(states, "chains")[0], len(model.b)))
    if check_input:
        require_chains(states, sizes)
    if temperature != 1:
        model = _on_host(model, temperature)
    flags = None if clamped is None else _flags(placement.take(clamped, "clamped"), states.shape)
    if flags is not None and (edges := model.edges) is not None:
        n_clamped = np.add.reduceat(flags, edges[:-1], axis=1, dtype=int)
        if (n_clamped % sizes).any():
            raise ValueError("clamped must hold all of a group's units, or none.")
    if record is not None:
        record = _recorder(placement.take(record, "record", True), states, int(n_steps))
    steps = range(int(first_step), int(first_step) + int(n_steps))
    advance_chains(placement.engine(states.dtype), model, states, steps, int(seed), flags, record)
    return chains


@takes_scalars
def free_energy(
    X: Any,
    W: Array,
    b_hidden: Array,
    b_visible: Array,
    *,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Array:
    """F(v) = -b_visible · v - Σ softplus(W v + b_hidden) for each row of X. It is never rounded.

    The log-likelihood of a binary row is -F(v) - log Z. The parameters are as for `cd_k`, and none
    is changed.
    """
    placement = Placement(backend, n_threads, arrays=(X, W, b_hidden, b_visible))
    model = _model(placement, W, b_hidden, b_visible, check_input)
    engine, table = placement.engine(model.W.dtype), _rows(placement, X, model, check_input)
    return evaluate_formula(engine, _free_energies, table, (model.W, model.c, model.b))[:, 0]


def _free_energies(rows: Feed, W: Array, c: Array, b: Array) -> Feed:
    return rows.through(lambda step, v: -Machine(step, Model(W, c, b)).log_marginal(v), 1)


@takes_scalars
def log_partition(
    W: Array,
    b_hidden: Array,
    b_visible: Array,
    *,
    method: str = "auto",
    X: Any = None,
    groups: Sequence[int] | None = None,
    n_chains: int = 100,
    n_steps: int = 10_000,
    seed: int = 0,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
    precision: str = "auto",
) -> LogPartition:
    """log Z, as the named pair (value, error). The error is one standard error.

    Parameters
    ----------
    W, b_hidden, b_visible : array-likes of shape (hidden, visible), (hidden,) and (visible,)
    method, n_chains, n_steps
        As for `fastnn.RBM.log_partition`.
    X : array-like or sparse matrix of shape (n, visible), optional
        Rows of the data, which show the annealing where the modes are. Without them, chains from
        random starts must find those. "reverse_ais" needs them, and starts from them.
    groups : sequence of int, optional
        As in `cd_k`.
    seed : int
    check_input, backend, n_threads, precision
        See `fastnn.kernels`.
    """
    # These load SciPy, which the other kernels do without.
    from fastnn._rules.boltzmann import partition
    from fastnn._rules.boltzmann.exploring import explore
    from fastnn._rules.boltzmann.mixture_fit import ROWS, MixtureFit

    check_settings(seed=seed)
    if X is None and method == "reverse_ais":
        raise ValueError('X must be given for method="reverse_ais".')
    placement = Placement(backend, n_threads, precision, (W, b_hidden, b_visible, X))
    sizes, rng = read_groups(groups), np.random.default_rng(int(seed))
    model = _on_host(_model(placement, W, b_hidden, b_visible, check_input, sizes))
    engine = placement.engine(model.W.dtype)
    feed = None if X is None else Feed.of(to_host(_rows(placement, X, model, check_input)))
    if feed and check_input:
        require_one_on(feed.tables[0], sizes, "X")

    def find_route() -> Route:
        if feed is None:
            return explore(engine, model, None, rng)
        rows = engine.evaluate(feed.only(rng.permutation(feed.n_rows)[:ROWS]))
        fit = MixtureFit(rows, model.edges)
        coarse = fit.mixture(rng)
        return explore(engine, model, fit.refined(coarse, fit.separation(coarse).overlap, rng), rng)

    return partition.estimate(engine, model, find_route, method, feed, n_chains, n_steps, rng)


def _on_host(model: Model, temperature: float = 1.0) -> Model:
    W, c, b = (to_host(own) / temperature for own in (model.W, model.c, model.b))
    return replace(model, W=W, c=c, b=b)


def _model(
    placement: Placement,
    W: Any,
    b_hidden: Any,
    b_visible: Any,
    check_input: bool,
    groups: tuple[int, ...] = (),
) -> Model:
    check("check_input", check_input, FLAG)
    arrays = placement.parameters(W=W, b_hidden=b_hidden, b_visible=b_visible)
    model = require_layer(arrays, groups)
    if check_input:
        require_finite(arrays, 1)
    return model


def _rows(placement: Placement, X: Any, model: Model, check_input: bool) -> Table:
    table = placement.table(X)
    require_features(table, len(model.b))
    if check_input:
        require_unit_range(*finite_range(table), UNIT_REMEDY)
    return table


def _flags(clamped: Any, shape: tuple[int, ...]) -> Array:
    flags = np.asarray(to_host(clamped))
    if flags.dtype != bool or flags.shape not in (shape, shape[1:]):
        raise ValueError(
            f"clamped must be booleans of shape {shape[1:]} or {shape}, "
            f"not {flags.dtype} of shape {flags.shape}."
        )
    return np.broadcast_to(flags, shape)


def _recorder(record: Any, states: Array, n_steps: int) -> Array:
    if not isinstance(record, np.ndarray):
        raise TypeError("record is written in place, and must be an array on the host.")
    require_writable(record, "record")
    if record.shape[1:] != states.shape or not len(record) or n_steps % len(record):
        raise ValueError(
            f"record must have the shape (n_records, {states.shape[0]}, {states.shape[1]}), where "
            f"n_records divides n_steps={n_steps}, but has shape {record.shape}."
        )
    if record.dtype.kind not in "biuf" or shares_memory(record, states):
        raise ValueError("record must hold numbers or booleans, and share no memory with chains.")
    return record
