"""Generalised EM from several starts, of which the worse half is dropped again and again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastnn._base.pools import one_thread
from fastnn._base.types import Array
from fastnn._estimator.loop import Progress, drive
from fastnn.modular._mixture.ascent import Point
from fastnn.modular._mixture.experts import Expert, ExpertTask
from fastnn.modular._mixture.gate import SoftmaxGate
from fastnn.modular._mixture.linear import normalise
from fastnn.modular._mixture.m_steps import LinearMStep
from fastnn.modular._mixture.objective import Metric, Objective
from fastnn.modular._workers import WorkerPool

HEAT = 10  # iterations between two cuts
ASCENT_STEPS = 2  # of L-BFGS, in an iteration
RENEWALS = 1, 2, 5  # the iterations at which its metric is renewed, beside the first of each heat


class EMRun:
    """EM from one start. No iteration lowers the penalised log-likelihood.

    It holds only its own state, and not its M-step's rows, so that it can travel without them.
    """

    checkpointed = "seed", "curve", "weights", "_counts", "_log_densities", "_paces", "_point"

    def __init__(self, m_step: LinearMStep, responsibilities: Array, seed: int) -> None:
        self.gate, self.seed = SoftmaxGate.even(m_step.branching, len(m_step.data.design)), seed
        self.experts = [m_step.new_expert() for _ in responsibilities]
        self.curve: list[float] = []
        self._counts = responsibilities * m_step.data.weights
        self._log_densities = np.full_like(responsibilities, np.nan)
        self._paces = np.ones(len(self.experts))
        self._point: Sequence[Any] = ()
        self._metric: Metric | None = None

    @property
    def weights(self) -> tuple[Any, Any]:
        return self.gate, self.experts

    @weights.setter
    def weights(self, fields: Sequence[Any]) -> None:
        self.gate, self.experts = SoftmaxGate(*fields[0]), [Expert(*expert) for expert in fields[1]]

    def moved_to(self, m_step: LinearMStep) -> EMRun:
        """A run that goes on from here, on another M-step's rows."""
        responsibilities = self.gate.posterior(m_step.family, self.experts, m_step.data)
        em_run = EMRun(m_step, responsibilities, self.seed + 1)
        em_run.gate, em_run.experts = self.gate, list(self.experts)
        return em_run

    def tasks(self) -> list[ExpertTask]:
        seeds = [(self.seed, len(self.curve), i) for i in range(len(self.experts))]
        return list(map(ExpertTask, self.experts, self._counts, self._paces.tolist(), seeds))

    def iterate(self, m_step: LinearMStep, proposals: Iterator[list[Array]]) -> None:
        """The M-step, which takes a proposal for each expert, and then the E-step."""
        design, _, weights = m_step.data
        for i in range(len(self.experts)):
            self._consider(m_step, i, next(proposals))
        self.gate = self.gate.improved(design, self._counts, m_step.gate_alpha)

        responsibilities, logs = normalise(self.gate.log_weights(design) + self._log_densities)
        self._counts = responsibilities * weights
        self.curve.append(float(weights @ logs) - self.penalty(m_step))

    def penalty(self, m_step: LinearMStep) -> float:
        penalties = sum(expert.penalty(m_step.alpha) for expert in self.experts)
        return penalties + self.gate.penalty(m_step.gate_alpha)

    def ascend(self, objective: Objective) -> None:
        """In place of an iteration of EM, some steps on all the weights at once."""
        if self._metric is None or len(self.curve) in RENEWALS or len(self.curve) % HEAT == 0:
            self._metric = objective.metric(*self.weights)
        if self._point:
            point = Point(*self._point)
        else:
            point = Point.at(objective.pack(*self.weights), objective)
            self._counts = self._log_densities = np.empty(0)
        for _ in range(ASCENT_STEPS):
            point = point.next(objective, self._metric)
        self._point, (self.gate, self.experts) = point, objective.unpack(point.vector)
        self.curve.append(-point.loss)

    def settle(self, m_step: LinearMStep) -> None:
        """End the last iteration with one of EM, if L-BFGS may have let a variance run away.

        That of an expert with no rows hardly counts in the objective, but would in a prediction's.
        """
        if self._point and any((expert.variances > 1).any() for expert in self.experts):
            last = self.moved_to(m_step)
            last.iterate(m_step, iter(m_step.propose(last.tasks())))
            self.gate, self.experts, self.curve[-1] = last.gate, last.experts, last.curve[-1]

    def _consider(self, m_step: LinearMStep, i: int, layers: list[Array]) -> None:
        """Take the layers unless they lower this expert's part of the expected objective."""
        family, data, alpha = m_step.family, m_step.data, m_step.alpha
        old, counts = self.experts[i], self._counts[i]
        new = family.with_best_variances(old._replace(layers=layers), data, counts)
        logs = family.log_density(new, data.design, data.y)
        gain = counts @ (logs - self._log_densities[i]) - new.penalty(alpha) + old.penalty(alpha)
        if gain >= 0 or not self.curve:
            self.experts[i], self._log_densities[i] = new, logs
            self._paces[i] = min(1.1 * self._paces[i], 1)
        else:
            self._paces[i] /= 2


@dataclass(frozen=True)
class MultiStart:
    m_step: LinearMStep
    max_iter: int
    tol: float | None
    window: int
    """The iterations over which the gain is averaged, since a network's step may be rejected."""
    title: str | None
    """That of the progress bar, if there is to be one."""

    def has_converged(self, em_run: EMRun) -> bool:
        if self.tol is None or len(em_run.curve) <= self.window:
            return False
        gain = (em_run.curve[-1] - em_run.curve[-1 - self.window]) / self.window
        return bool(gain <= self.tol * self.m_step.data.weights.sum())

    def winner(self, em_runs: list[EMRun], pool: WorkerPool) -> EMRun:
        solver = EMSolver(self, [*em_runs], pool)
        drive(solver, self.title)
        return solver.em_runs[0]

    def run(self, count: int, em_runs: Sequence[EMRun], report: Callable[[], None]) -> None:
        """So many iterations of each run, or until it converges."""
        for _ in range(count):
            if not (em_runs := [em_run for em_run in em_runs if not self.has_converged(em_run)]):
                break
            self._iterate(em_runs)
            report()

    def _iterate(self, em_runs: Sequence[EMRun]) -> None:
        if em_runs[0].curve and (objective := self.m_step.objective):
            for em_run in em_runs:
                em_run.ascend(objective)
            return
        # The networks of all the starts train in one call.
        proposals = iter(self.m_step.propose([t for em_run in em_runs for t in em_run.tasks()]))
        for em_run in em_runs:
            em_run.iterate(self.m_step, proposals)

    def run_copies(
        self, count: int, em_runs: Sequence[EMRun], n_threads: int | None
    ) -> list[EMRun]:
        """On a worker, whose arguments may be read-only."""
        multistart = replace(self, m_step=replace(self.m_step, n_threads=n_threads))
        copies = deepcopy(list(em_runs))
        with one_thread():
            multistart.run(count, copies, lambda: None)
        return copies


@dataclass
class EMSolver:
    """Between two cuts the runs owe nothing to each other, so the pool may share them out."""

    multistart: MultiStart
    em_runs: list[EMRun]
    pool: WorkerPool
    n_iterations: int = 0

    checkpointed = "em_runs", "n_iterations"

    @property
    def is_finished(self) -> bool:
        is_settled = all(map(self.multistart.has_converged, self.em_runs))
        return is_settled or self.n_iterations >= self.multistart.max_iter

    @property
    def progress(self) -> Progress:
        curves, weights = (
            [em_run.curve for em_run in self.em_runs],
            self.multistart.m_step.data.weights,
        )
        done, best = max(map(len, curves)), max((c[-1] for c in curves if c), default=np.nan)
        total = done if self.is_finished else self.multistart.max_iter
        return Progress(done * len(weights), total * len(weights), done, -best / weights.sum())

    def advance(self, report: Callable[[], None]) -> None:
        multistart, em_runs = self.multistart, self.em_runs
        moving = [em_run for em_run in em_runs if not multistart.has_converged(em_run)]
        count = min(HEAT, multistart.max_iter - self.n_iterations)
        if self.pool.spreads(moving):
            # A new M-step has none of the copies that this one has made of the rows.
            work = partial(replace(multistart, m_step=replace(multistart.m_step)).run_copies, count)
            copies = self.pool.map(work, moving, [multistart.m_step.shared])
            moved = dict(zip(moving, copies, strict=True))
            em_runs[:] = [moved.get(em_run, em_run) for em_run in em_runs]
        else:
            multistart.run(count, moving, report)
        em_runs.sort(key=lambda em_run: -em_run.curve[-1])
        del em_runs[-(-len(em_runs) // 2) :]
        self.n_iterations += count
