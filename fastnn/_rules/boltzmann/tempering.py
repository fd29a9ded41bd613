"""Parallel tempering. A ladder is a chain at each temperature, and all are rows of one batch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine, not_finite
from fastnn._engine.step import Step
from fastnn._kernels.ops import Buffer, Family, Function, Noise, Program, Term
from fastnn._rules.boltzmann.gibbs import Assembled, Clamp, is_worth_keeping
from fastnn._rules.boltzmann.jumps import jump
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn._rules.boltzmann.mixture import Mixture
from fastnn._rules.boltzmann.path import Chains, Path

SWAP_RATE_PULL = 0.02  # how far each step moves the running means
CHAINS_AT_A_TIME = 512


class Ladders(NamedTuple):
    """States of shape (ladders, rungs, visible), from cold to hot, and their running swap rates."""

    states: Array
    mixture: Mixture
    swap_rates: Array | None = None


class Temperature(NamedTuple):
    """The columns of β and of 1 - β."""

    beta: Buffer
    rest: Buffer


class Tempering:
    """The rungs are at even steps of β. The hottest are drawn afresh.

    Their components' logits are those in `afresh` if it is given, which has zeros for other rungs.
    """

    def __init__(self, rbm: Machine, ladders: Ladders, afresh: Array | None = None) -> None:
        self._step, self._path, self._ladders = rbm.step, Path(rbm, ladders.mixture), ladders
        count, self._n_rungs, width = ladders.states.shape
        self.states = rbm.step.state(ladders.states.reshape(-1, width), sparse=True)
        self._rows = np.arange(count * self._n_rungs)
        self._rungs = self._rows % self._n_rungs
        self._is_hottest = self._rungs == self._n_rungs - 1
        by_share = np.outer(self._is_hottest, np.log(ladders.mixture.shares))
        self._afresh = by_share if afresh is None else afresh

    def advance(self, k: int = 1, means: Buffer | None = None, jumps: bool = True) -> None:
        """Before each of k sweeps, the odd pairs of neighbours may swap, and then the even ones."""
        step, path, here = self._step, self._path, self._at(self._rungs)
        rest = self._column(self._rungs / (self._n_rungs - 1) * ~self._is_hottest)
        with step.repeating(k):
            chains, accepted = path.look(self.states), []
            for parity in range(min(self._n_rungs - 2, 1), -1, -1):
                chains, odds = self._swap(chains, here, parity)
                accepted.append((parity, odds))
            logits = step.multiply_add(chains.logits, rest, step.constant(self._afresh))
            h = path.rbm.hidden.draw(chains.inputs, here.beta)
            if jumps and path.rbm.hidden.has_peaks:
                self._jump(h)
            path.draw_visible(h, logits, here.beta, self.states, means)
        if self._ladders.swap_rates is not None:
            terms = (self._tally(*own) for own in accepted)
            step.total(*terms, into=step.state(self._ladders.swap_rates), keep=1 - SWAP_RATE_PULL)

    def coldest(self, values: Buffer, into: Buffer | None = None) -> Buffer:
        return self._step.pick(values, self._rows[:: self._n_rungs], into)

    def _jump(self, h: Buffer) -> None:
        """In the coldest rung alone."""
        step = self._step
        cold = step.pick(h, self._rows[:: self._n_rungs], sparse=h.sparse)
        changes = step.pick(jump(self._path.rbm, cold), self._rows // self._n_rungs)
        step.multiply_add(changes, self._column(self._rungs == 0), h, into=h)

    def _column(self, values: Array) -> Buffer:
        return self._step.constant(values[:, None])

    def _at(self, rungs: Array) -> Temperature:
        rest = rungs / (self._n_rungs - 1)
        return Temperature(self._column(1 - rest), self._column(rest))

    def _offsets(self, parity: int) -> Array:
        """From each row to the other of its pair: 1 for the colder, and 0 for one that has none."""
        offsets = np.where(self._rungs % 2 == parity, 1, -1)
        return offsets * np.isin(self._rungs + offsets, range(self._n_rungs))

    def _swap(self, chains: Chains, here: Temperature, parity: int) -> tuple[Chains, Buffer]:
        """By Metropolis's rule. The colder of a pair draws for both."""
        step, rows, offsets = self._step, self._rows, self._offsets(parity)
        there = self._at(self._rungs + offsets)
        gains = self._path.rbm.hidden.gain(chains.inputs, here.beta, there.beta)
        gains = step.cumulant(chains.logits, Family.ONE_OF, there.rest, here.rest, gains)
        theirs = step.pick(gains, rows + offsets)
        odds = step.multiply_add(gains, z=theirs, bounds=(-math.inf, 0), function=Function.EXP)
        swaps = step.pick(step.corrupt(odds, Noise.BERNOULLI), rows + np.minimum(offsets, 0))
        sources = step.multiply_add(swaps, self._column(offsets), self._column(rows))
        return Chains(*(step.pick(own, sources) for own in chains)), odds

    def _tally(self, parity: int, odds: Buffer) -> Term:
        pairs = np.eye(self._n_rungs)[self._rungs, :-1] * (self._offsets(parity) > 0)[:, None]
        return Term(odds, self._step.constant(pairs), SWAP_RATE_PULL * self._n_rungs)


class Completer:
    """So many ladders with clamped entries. Its steps stay assembled, for any such rows."""

    def __init__(
        self, engine: Engine, model: Model, mixture: Mixture, shape: Sequence[int]
    ) -> None:
        self._engine, self._model, self._mixture = engine, model, mixture
        self.states, self._free, self._held = np.zeros((3, *shape), engine.dtype)
        self._afresh = np.zeros((*shape[:2], len(mixture.shares)))
        self._total = np.zeros((shape[0], shape[2]), engine.dtype)
        self._share = np.zeros(1)
        self._sweeps: dict[bool, Assembled] = {}

    def __call__(
        self, rows: Array, known: Array, n_steps: int, rng: np.random.Generator, averages: bool
    ) -> Array:
        log_shares = self._mixture.log_joint(rows, known)
        log_shares -= log_shares.max(axis=1, keepdims=True)
        components = (log_shares + rng.gumbel(size=log_shares.shape)).argmax(axis=1)
        self.states[...] = np.where(known, rows, self._mixture.draw_from(components, rng))[:, None]
        self._free[...], self._held[...] = ~known[:, None], (rows * known)[:, None]
        self._afresh[:, -1], self._total[...], self._share[...] = log_shares, 0, 1 / n_steps
        for is_averaging in (False, True)[: 1 + averages]:
            if is_averaging not in self._sweeps:
                self._sweeps[is_averaging] = Assembled(self._engine, self._record(is_averaging))
            self._sweeps[is_averaging].repeat(n_steps, int(rng.integers(2**63)))
        return self._total if averages else self.states[:, 0]

    def _record(self, is_averaging: bool) -> Program:
        step, others = (
            Step(self._engine.dtype, batch_rows=1),
            (self._afresh, self._free, self._held),
        )
        afresh, free, held = (own.reshape(-1, own.shape[2]) for own in others)
        ladders = Ladders(self.states, self._mixture)
        tempering = Tempering(Machine(step, self._model), ladders, afresh)
        means = step.like(tempering.states) if is_averaging else None
        tempering.advance(means=means, jumps=False)
        Clamp(step.constant(free), step.constant(held))(tempering.states)
        if means:
            sums = step.state(self._total)
            step.multiply_add(tempering.coldest(means), step.constant(self._share), sums, into=sums)
        return step.program()


def complete(
    engine: Engine,
    model: Model,
    mixture: Mixture,
    rows: Array,
    known: Array,
    n_steps: int,
    rng: np.random.Generator,
    averages: bool,
    kept: dict[Any, Any],
) -> Array:
    """Rows whose other entries are drawn given the `known` ones, after so many sweeps of a ladder.

    With `averages`, as many sweeps follow, and those entries are their means. A small job leaves
    its steps in `kept`, for the next that is like it.
    """
    result = np.zeros_like(rows)
    for chosen, n_rungs in _by_gaps(known):
        shape = len(chosen), n_rungs, rows.shape[1]
        key = engine, model.identity, id(mixture), shape
        old_key, completer = kept.pop((Completer, n_rungs), (None, None))  # for this thread alone
        if old_key != key:
            completer = Completer(engine, model, mixture, shape)
        result[chosen] = completer(rows[chosen], known[chosen], n_steps, rng, averages)
        if is_worth_keeping(engine, model, completer.states.reshape(-1, shape[2])):
            kept[Completer, n_rungs] = key, completer
    if not np.isfinite(result).all():
        raise not_finite(engine.dtype)
    return result


def _by_gaps(known: Array) -> Iterator[tuple[Array, int]]:
    """Some rows at a time, and their rungs. The ends of a path lie about √gaps steps apart."""
    rungs = np.minimum(2 + np.sqrt((~known).sum(axis=1)) // 4, 8).astype(int)
    for count in np.unique(rungs).tolist():
        rows, size = np.flatnonzero(rungs == count), CHAINS_AT_A_TIME // count
        yield from ((rows[start : start + size], count) for start in range(0, len(rows), size))
