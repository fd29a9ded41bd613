"""Markov chains on a free energy: to train it, to sample from it, and to find its Z."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import apply
from fastnn._engine.engine import Engine
from fastnn._engine.run import Run, finish_together
from fastnn._engine.step import Step
from fastnn._kernels.contract import Batches
from fastnn._kernels.ops import Buffer, Function, Noise, Source
from fastnn._rules.boltzmann.annealing import Annealed
from fastnn._rules.boltzmann.gibbs import parts_of
from fastnn._rules.covariance.energies import Energy, ScaleMixture, SpikeSlab

LEAPS, ACCEPTED, ADAPTATION = 8, 0.5, 0.05
JITTER = 4.0  # a chain's step is shortened by up to e to this power, for the narrow regions
FARTHEST = 1e4  # so that a path that has blown up is refused, and gives no NaN
RESCALINGS = 2


class Chains:
    """Each move leaves exp(-F) as it is, and changes `v` in place."""

    def __init__(self, energy: Energy, v: Buffer) -> None:
        self._energy, self._v, self._step = energy, v, v.step
        self._here = energy.free_energy(v)

    def leap(self, log_step: Buffer) -> Buffer:
        """Hamiltonian Monte Carlo. Returns each chain's chance of having moved."""
        step, slope = self._step, self._energy.slope
        jitter = step.corrupt(self._here, Noise.UNIFORM)
        size = apply(Function.EXP, log_step - JITTER * jitter)
        x, p = step.multiply_add(self._v), step.corrupt(step.like(self._v), Noise.GAUSSIAN, 1)
        kinetic, bounds = step.dot(0.5 * p * p), (-FARTHEST, FARTHEST)
        force = slope(x)
        step.multiply_add(force, size, p, -0.5, into=p)
        with step.repeating(LEAPS):
            step.multiply_add(p, size, x, bounds=bounds, into=x)
            force = slope(x)
            step.multiply_add(force, size, p, -1, bounds, into=p)
        step.multiply_add(force, size, p, 0.5, into=p)
        return self._accept(x, kinetic - step.dot(0.5 * p * p))

    def rescale(self) -> None:
        """These models have rows of very different lengths, which paths would seldom join."""
        width = self._v.columns
        for _ in range(RESCALINGS):
            logs = self._step.corrupt(
                self._step.like(self._here), Noise.GAUSSIAN, 2 / math.sqrt(width)
            )
            self._accept(self._v * apply(Function.EXP, logs), width * logs)

    def _accept(self, x: Buffer, gain: Buffer) -> Buffer:
        step, there = self._step, self._energy.free_energy(x)
        chance = apply(Function.EXP, self._here - there + gain, high=0)
        moves = step.corrupt(chance, Noise.BERNOULLI)
        step.multiply_add(x - self._v, moves, self._v, into=self._v)
        self._here = moves * there + (1 - moves) * self._here
        return chance


def adapt(log_step: Buffer, chance: Buffer) -> None:
    step = log_step.step
    step.multiply_add(
        step.total(step.mean(chance)) - ACCEPTED, z=log_step, scale=ADAPTATION, into=log_step
    )


@dataclass(frozen=True)
class PersistentDivergence:
    """Its loss is the size of the gap between the data's mean free energy and the chains'."""

    energy: Callable[[Step, bool], Energy]
    chains: Array
    log_step: Array

    def __call__(self, step: Step, x: Buffer) -> None:
        energy, v = self.energy(step, True), step.state(self.chains)
        if isinstance(energy, SpikeSlab):
            energy.sweep(v)
            step.multiply_add(v, bounds=(-FARTHEST, FARTHEST), into=v)
        chains = Chains(energy, v)
        if not isinstance(energy, SpikeSlab):
            adapt(log_step := step.state(self.log_step), chains.leap(log_step))
        chains.rescale()
        phases = (x, 1), (v, -1)
        gap = step.total(*(step.mean(energy.free_energy(own), sign) for own, sign in phases))
        step.count(step.zeros(1) + apply(Function.ABS, gap))
        energy.descend([energy.slopes(own, sign) for own, sign in phases])


class Start(NamedTuple):
    """A mixture of round normal distributions."""

    scales: Array
    shares: Array

    @classmethod
    def like(cls, rows: Array) -> Start:
        """With the lengths of these rows, in even steps of their logarithm."""
        logs = np.log(np.sqrt(np.square(rows, dtype=np.float64).mean(axis=1)).clip(1e-3))
        width = max(1 / math.sqrt(rows.shape[1]), 0.25)
        places = np.rint(logs / width).astype(int)
        counts = np.bincount(places - places.min() + 1, minlength=np.ptp(places) + 3) + 0.5
        return cls(
            np.exp(width * (places.min() - 1 + np.arange(len(counts)))), counts / counts.sum()
        )

    def draw(self, count: int, width: int, rng: np.random.Generator) -> Array:
        scales = rng.choice(self.scales, (count, 1), p=self.shares / self.shares.sum())
        return scales * rng.standard_normal((count, width))


class _Between(Energy):
    def __init__(self, start: Energy, end: Energy, beta: Buffer) -> None:
        self._ends, self._beta = (start, end), beta

    def free_energy(self, v: Buffer) -> Buffer:
        start, end = (own.free_energy(v) for own in self._ends)
        return (end - start) * self._beta + start

    def slope(self, v: Buffer) -> Buffer:
        start, end = (own.slope(v) for own in self._ends)
        return (end - start) * self._beta + start


def anneal(
    engine: Engine,
    energy: Callable[[Step], Energy],
    start: Start,
    states: Array,
    betas: Array,
    rng: np.random.Generator,
) -> Annealed:
    """Take the states through these β, on the path from the start at 0 to the model at 1."""
    gains, count = np.zeros((len(states), 1), engine.dtype), len(betas) - 1

    def begin(rows: slice) -> Run:
        step = Step(engine.dtype, batch_rows=1)
        hot, cold = ScaleMixture(step, *start, states.shape[1]), energy(step)
        before, after = (step.batch(Source(own[:, None])) for own in (betas[:-1], betas[1:]))
        v, total = step.state(states[rows]), step.state(gains[rows])
        step.multiply_add(
            hot.free_energy(v) - cold.free_energy(v), after - before, total, into=total
        )
        chains = Chains(_Between(hot, cold, after), v)
        log_step = step.state(np.full(1, math.log(0.3), engine.dtype))
        adapt(log_step, chains.leap(log_step))
        chains.rescale()
        return Run(
            engine, step.program(), Batches(count, count, int(rng.integers(2**63))), epochs=1
        )

    for parts in parts_of(states):
        finish_together([*map(begin, parts)])
    return Annealed(states, gains[:, 0].astype(np.float64))
