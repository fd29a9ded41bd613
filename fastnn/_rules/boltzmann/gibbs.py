"""Gibbs sampling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.run import FIRST_SLICE_WORK, STEP_OVERHEAD, Run, finish_together
from fastnn._engine.step import Step
from fastnn._kernels.arrays import to_host
from fastnn._kernels.contract import Batches
from fastnn._kernels.ops import Buffer, Program
from fastnn._rules.boltzmann.machine import Machine, Model

PART_ENTRIES, PART_ROWS, PARTS_AT_A_TIME = 2**18, (256, 512), 16
FEW_CHAINS, FEW_WEIGHTS, KEPT_WEIGHTS = 4, 2**12, 2**20
SEED_STRIDE = 0x9E3779B97F4A7C15


class Clamp(NamedTuple):
    """Flags of the entries that are free, and the values of the others, with zeros between."""

    free: Buffer
    held: Buffer

    @classmethod
    def of(cls, step: Step, states: Array, clamped: Array) -> Clamp:
        return cls(step.constant(~clamped), step.constant(to_host(states) * clamped))

    def __call__(self, v: Buffer) -> None:
        v.step.multiply_add(v, self.free, self.held, into=v)


def gibbs(rbm: Machine, v: Buffer, k: int, clamp: Clamp | None = None) -> None:
    """Advance the chains in `v` by k sweeps, in place."""
    if k == 0:
        return
    with rbm.step.repeating(k):
        rbm.sweep(v, into=v)
        if clamp:
            clamp(v)


def parts_of(states: Array) -> Iterator[list[slice]]:
    """Chains in parts that fit a core's cache, some at a time. A thread runs each on its own.

    The parts follow from the shape alone, and so do their draws.
    """
    count, width = states.shape
    most = min(max(PART_ENTRIES // width, PART_ROWS[0]), PART_ROWS[1])
    n_parts = -(-count // most)
    n_parts = 1 << (n_parts - 1).bit_length() if n_parts < 4 else -(-n_parts // 4) * 4
    parts = [
        slice(*ends) for ends in pairwise(count * part // n_parts for part in range(n_parts + 1))
    ]
    return (parts[first : first + PARTS_AT_A_TIME] for first in range(0, n_parts, PARTS_AT_A_TIME))


def repeat(engine: Engine, step: Step, n_steps: int, rng: np.random.Generator) -> None:
    """Run a step that reads no batch."""
    Run(engine, step.program(), Batches(1, 1, int(rng.integers(2**63))), n_steps).finish()


def _record_sweep(
    engine: Engine, model: Model, states: Array, means: Array | None, clamped: Array | None = None
) -> Program:
    step = Step(engine.dtype, batch_rows=1)
    v = step.state(states, sparse=True)
    if len(states) <= FEW_CHAINS and math.prod(model.W.shape) <= FEW_WEIGHTS and not model.windows:
        # Plain products are then the quickest, with a copy of the weights for each direction.
        rbm = Machine(step, model.exactly)
        down = step.constant(model.W)
        rbm.visible.layer = replace(rbm.visible.layer, weights=down, transposed=False)
    else:
        rbm = Machine(step, model)
    rbm.sweep(v, None if means is None else step.state(means), into=v)
    if clamped is not None:
        Clamp.of(step, states, clamped)(v)
    return step.program()


def advance_chains(
    engine: Engine,
    model: Model,
    states: Array,
    steps: range,
    seed: int,
    clamped: Array | None = None,
    record: Array | None = None,
    means: Array | None = None,
) -> None:
    """Advance the states in place by the sweeps of these numbers, but for the `clamped` ones.

    `record` gets them at even intervals, and `means` the last sweep's conditional means.
    """
    gap = len(steps) // (1 if record is None else len(record))

    def start(rows: slice) -> Run:
        own = (None if array is None else array[rows] for array in (means, clamped))
        program = _record_sweep(engine, model, states[rows], *own)
        batches = Batches(
            gap, gap, (seed + rows.start * SEED_STRIDE) % 2**64, first_step=steps.start
        )
        return Run(engine, program, batches, len(steps) // gap)

    def note(parts: list[slice], runs: list[Run]) -> None:
        for rows, run in zip(parts, runs, strict=True):
            if record is not None and run.done % gap == 0:
                record[run.done // gap - 1, rows] = to_host(run.state[0])

    for parts in parts_of(states):
        runs = [*map(start, parts)]
        finish_together(runs, None if record is None else partial(note, parts, runs))


class Assembled:
    """A step that reads no batch, for running again and again on what its arrays then hold."""

    def __init__(self, engine: Engine, program: Program) -> None:
        self._engine, self._machine = engine, engine.backend.assemble(program)
        self._slice_steps = max(FIRST_SLICE_WORK // (program.work + STEP_OVERHEAD), 1)

    def repeat(self, n_steps: int, seed: int) -> None:
        self._machine.load()  # the weights too, which may have been edited
        for first in range(0, n_steps, self._slice_steps):
            count = min(self._slice_steps, n_steps - first)
            self._engine.run_once(self._machine, Batches(count, count, seed, first_step=first))
        self._machine.store()


class Sweeper:
    """A few chains' sweep, kept assembled. It gives the bits that `advance_chains` does."""

    def __init__(self, engine: Engine, model: Model, states: Array, has_means: bool) -> None:
        self._model, self._states = model, np.zeros_like(states)
        self._means = np.zeros_like(states) if has_means else None
        self._sweep = Assembled(engine, _record_sweep(engine, model, self._states, self._means))

    def advance(self, states: Array, n_steps: int, seed: int, means: Array | None) -> None:
        self._states[...] = states
        self._sweep.repeat(n_steps, seed)
        states[...] = self._states
        if means is not None:
            means[...] = self._means


def is_worth_keeping(engine: Engine, model: Model, states: Array) -> bool:
    is_small = len(states) <= PART_ROWS[0] and model.W.size + states.size <= KEPT_WEIGHTS
    return is_small and engine.backend.on_host


def run_chains(
    engine: Engine,
    model: Model,
    states: Array,
    n_steps: int,
    seed: int,
    clamped: Array | None = None,
    means: Array | None = None,
    kept: dict[Any, Any] | None = None,
) -> None:
    """A small job leaves its assembled sweep in `kept`, for the next that is like it."""
    if kept is None or clamped is not None or not is_worth_keeping(engine, model, states):
        advance_chains(engine, model, states, range(n_steps), seed, clamped, None, means)
        return
    key = engine, model.identity, states.shape, means is None
    old_key, sweeper = kept.pop(Sweeper, (None, None))  # so no other thread has it meanwhile
    if old_key != key:
        sweeper = Sweeper(engine, model, states, means is not None)
    sweeper.advance(states, n_steps, seed, means)
    kept[Sweeper] = key, sweeper
