"""Generalised EM from several starts, of which the worse half is dropped again and again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastnn._estimator.bars import Bar
from fastnn._estimator.checkpoints import stage
from fastnn._estimator.pools import one_thread
from fastnn._kernels.ops import Array
from fastnn.modular._crew import Crew
from fastnn.modular._mixture.experts import Expert, Task
from fastnn.modular._mixture.gate import Gate
from fastnn.modular._mixture.linear import normalise
from fastnn.modular._mixture.teachers import LinearTeacher

HEAT = 10  # iterations between two cuts


class Climb:
    """EM from one start. No iteration lowers the penalised log-likelihood.

    It holds only its own state, and not its teacher's rows, so that it can travel without them.
    """

    checkpointed = "seed", "curve", "weights", "_counts", "_log_densities", "_paces"

    def __init__(
        self,
        teacher: LinearTeacher,
        gate: Gate,
        gate_alpha: float,
        responsibilities: Array,
        seed: int,
    ) -> None:
        self.gate, self.gate_alpha, self.seed = gate, gate_alpha, seed
        self.experts = [teacher.new_expert() for _ in responsibilities]
        self.curve: list[float] = []
        self._counts = responsibilities * teacher.data.weights
        self._log_densities = np.full_like(responsibilities, np.nan)
        self._paces = np.ones(len(self.experts))

    @property
    def weights(self) -> tuple[Any, Any]:
        return self.gate, self.experts

    @weights.setter
    def weights(self, fields: Sequence[Any]) -> None:
        self.gate, self.experts = Gate(*fields[0]), [Expert(*expert) for expert in fields[1]]

    def moved_to(self, teacher: LinearTeacher) -> Climb:
        """A climb that goes on from here, on another teacher's rows."""
        design, y, _ = teacher.data
        logs = [teacher.family.log_density(expert, design, y) for expert in self.experts]
        responsibilities, _ = normalise(self.gate.log_weights(design) + np.stack(logs))
        climb = Climb(teacher, self.gate, self.gate_alpha, responsibilities, self.seed + 1)
        climb.experts = list(self.experts)
        return climb

    def tasks(self) -> list[Task]:
        seeds = [(self.seed, len(self.curve), i) for i in range(len(self.experts))]
        return list(map(Task, self.experts, self._counts, self._paces.tolist(), seeds))

    def iterate(self, teacher: LinearTeacher, proposals: Iterator[list[Array]]) -> None:
        """The M-step, which takes a proposal for each expert, and then the E-step."""
        design, _, weights = teacher.data
        for i in range(len(self.experts)):
            self._consider(teacher, i, next(proposals))
        self.gate = self.gate.improved(design, self._counts, self.gate_alpha)

        responsibilities, logs = normalise(self.gate.log_weights(design) + self._log_densities)
        self._counts = responsibilities * weights
        penalties = sum(expert.penalty(teacher.alpha) for expert in self.experts)
        self.curve.append(float(weights @ logs) - penalties - self.gate.penalty(self.gate_alpha))

    def _consider(self, teacher: LinearTeacher, i: int, layers: list[Array]) -> None:
        """Take the layers unless they lower this expert's part of the expected objective."""
        family, data, alpha = teacher.family, teacher.data, teacher.alpha
        old, counts = self.experts[i], self._counts[i]
        new = family.with_best_variances(old._replace(layers=layers), data, counts)
        logs = family.log_density(new, data.design, data.y)
        gain = counts @ (logs - self._log_densities[i]) - new.penalty(alpha) + old.penalty(alpha)
        if gain >= 0 or not self.curve:
            self.experts[i], self._log_densities[i] = new, logs
            self._paces[i] = min(1.1 * self._paces[i], 1)
        else:
            self._paces[i] /= 2


@dataclass
class Standings:
    climbs: list[Climb]
    n_iterations: int = 0

    checkpointed = "climbs", "n_iterations"


@dataclass(frozen=True)
class Race:
    teacher: LinearTeacher
    max_iter: int
    tol: float | None
    window: int
    """The iterations over which the gain is averaged, since a network's step may be rejected."""
    title: str | None
    """That of the progress bar, if there is to be one."""

    def has_converged(self, climb: Climb) -> bool:
        if self.tol is None or len(climb.curve) <= self.window:
            return False
        gain = (climb.curve[-1] - climb.curve[-1 - self.window]) / self.window
        return bool(gain <= self.tol * self.teacher.data.weights.sum())

    def winner(self, climbs: list[Climb], crew: Crew) -> Climb:
        """Between two cuts the climbs owe nothing to each other, so the crew may share them out."""
        weights, standings = self.teacher.data.weights, Standings(climbs := list(climbs))
        look = {"unit": " samples", "unit_scale": True, "disable": self.title is None}
        total = self.max_iter * len(weights)
        with stage(standings) as checkpoint, Bar(desc=self.title, total=total, **look) as bar:

            def report() -> None:
                best = max(climb.curve[-1] for climb in climbs)
                bar.set_postfix(loss=f"{-best / weights.sum():.4g}", refresh=False)
                bar.update(max(max(len(climb.curve) for climb in climbs) * len(weights) - bar.n, 0))

            for done in range(standings.n_iterations, self.max_iter, HEAT):
                if not (moving := [c for c in climbs if not self.has_converged(c)]):
                    break
                count = min(HEAT, self.max_iter - done)
                if crew.spreads(moving):
                    # A new teacher has none of the copies that this one has made of the rows.
                    work = partial(replace(self, teacher=replace(self.teacher))._run_copies, count)
                    copies = crew.map(work, moving, [self.teacher.shared])
                    moved = dict(zip(moving, copies, strict=True))
                    climbs[:] = [moved.get(climb, climb) for climb in climbs]
                    report()
                else:
                    self._run(count, moving, report)
                climbs.sort(key=lambda climb: -climb.curve[-1])
                del climbs[-(-len(climbs) // 2) :]
                standings.n_iterations = done + count
                checkpoint()
            bar.total = bar.n
        return climbs[0]

    def _run(self, count: int, climbs: Sequence[Climb], report: Callable[[], None]) -> None:
        """So many iterations of each climb, or until it converges."""
        for _ in range(count):
            if not (climbs := [climb for climb in climbs if not self.has_converged(climb)]):
                break
            # The networks of all the starts train in one call.
            proposals = iter(self.teacher.propose([t for climb in climbs for t in climb.tasks()]))
            for climb in climbs:
                climb.iterate(self.teacher, proposals)
            report()

    def _run_copies(
        self, count: int, climbs: Sequence[Climb], n_threads: int | None
    ) -> list[Climb]:
        """On a worker, whose arguments may be read-only."""
        race = replace(self, teacher=replace(self.teacher, n_threads=n_threads))
        copies = deepcopy(list(climbs))
        with one_thread():
            race._run(count, copies, lambda: None)
        return copies
