"""Parallel tempering. A ladder is a chain at each temperature, and all are rows of one batch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.step import Step
from fastnn._kernels.ops import Buffer, Family, Function, Noise, Term
from fastnn._rules.boltzmann.gibbs import Clamp, repeat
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
    """The rungs are at even steps of β. The hottest are drawn afresh, by `log_shares` if given."""

    def __init__(self, rbm: Machine, ladders: Ladders, log_shares: Array | None = None) -> None:
        self._step, self._path, self._ladders = rbm.step, Path(rbm, ladders.mixture), ladders
        count, self._n_rungs, width = ladders.states.shape
        self.states = rbm.step.state(ladders.states.reshape(-1, width), sparse=True)
        self._rows = np.arange(count * self._n_rungs)
        self._rungs = self._rows % self._n_rungs
        self._log_shares = np.log(ladders.mixture.shares) if log_shares is None else log_shares

    def advance(self, k: int = 1, means: Buffer | None = None, jumps: bool = True) -> None:
        """Before each of k sweeps, the odd pairs of neighbours may swap, and then the even ones."""
        step, path, here = self._step, self._path, self._at(self._rungs)
        is_hottest = (self._rungs == self._n_rungs - 1)[:, None]
        afresh = np.repeat(np.atleast_2d(self._log_shares), self._n_rungs, axis=0)
        afresh = np.resize(afresh, (len(self._rows), afresh.shape[1])) * is_hottest
        rest = self._column(self._rungs / (self._n_rungs - 1) * ~is_hottest[:, 0])
        with step.repeating(k):
            chains, accepted = path.look(self.states), []
            for parity in range(min(self._n_rungs - 2, 1), -1, -1):
                chains, odds = self._swap(chains, here, parity)
                accepted.append((parity, odds))
            logits = step.multiply_add(chains.logits, rest, step.constant(afresh))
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


def complete(
    engine: Engine,
    model: Model,
    mixture: Mixture,
    rows: Array,
    known: Array,
    n_steps: int,
    rng: np.random.Generator,
    averages: bool,
) -> Array:
    """Rows whose other entries are drawn given the `known` ones, after so many sweeps of a ladder.

    With `averages`, as many sweeps follow, and those entries are their means.
    """
    result = np.zeros_like(rows)
    for chosen, n_rungs in _by_gaps(known):
        own, held = rows[chosen], known[chosen]
        log_shares = mixture.log_joint(own, held)
        log_shares -= log_shares.max(axis=1, keepdims=True)
        components = (log_shares + rng.gumbel(size=log_shares.shape)).argmax(axis=1)
        start = np.where(held, own, mixture.draw_from(components, rng)).astype(engine.dtype)
        ladders = Ladders(start[:, None].repeat(n_rungs, axis=1), mixture)
        total = np.zeros_like(own)
        for is_averaging in range(1 + averages):
            step = Step(engine.dtype, batch_rows=1)
            tempering = Tempering(Machine(step, model), ladders, log_shares)
            means = step.like(tempering.states) if is_averaging else None
            tempering.advance(means=means, jumps=False)
            Clamp.of(step, own.repeat(n_rungs, axis=0), held.repeat(n_rungs, axis=0))(
                tempering.states
            )
            if means:
                sums = step.state(total)
                step.multiply_add(tempering.coldest(means), z=sums, scale=1 / n_steps, into=sums)
            repeat(engine, step, n_steps, rng)
        result[chosen] = total if averages else ladders.states[:, 0]
    return result


def _by_gaps(known: Array) -> Iterator[tuple[Array, int]]:
    """Some rows at a time, and their rungs. The ends of a path lie about √gaps steps apart."""
    rungs = np.minimum(2 + np.sqrt((~known).sum(axis=1)) // 4, 8).astype(int)
    for count in np.unique(rungs).tolist():
        rows, size = np.flatnonzero(rungs == count), CHAINS_AT_A_TIME // count
        yield from ((rows[start : start + size], count) for start in range(0, len(rows), size))
