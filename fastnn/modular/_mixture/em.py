"""Generalised EM from several starts, of which the worse half is dropped again and again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tqdm.auto import tqdm

from fastnn._kernels.ops import Array
from fastnn.modular._mixture.experts import Task
from fastnn.modular._mixture.gate import Gate
from fastnn.modular._mixture.linear import normalise
from fastnn.modular._mixture.teachers import LinearTeacher

HEAT = 10  # iterations between two cuts


class Climb:
    """EM from one start. No iteration lowers the penalised log-likelihood."""

    def __init__(
        self, teacher: LinearTeacher, gate: Gate, gate_alpha: float, responsibilities: Array
    ) -> None:
        self.teacher, self.gate, self.gate_alpha = teacher, gate, gate_alpha
        self.experts = [teacher.new_expert() for _ in responsibilities]
        self.curve: list[float] = []
        self._counts = responsibilities * teacher.data.weights
        self._log_densities = np.full_like(responsibilities, np.nan)
        self._paces = np.ones(len(self.experts))

    def moved_to(self, teacher: LinearTeacher) -> Climb:
        """A climb that goes on from here, on another teacher's rows."""
        design, y, _ = teacher.data
        logs = [teacher.family.log_density(expert, design, y) for expert in self.experts]
        responsibilities, _ = normalise(self.gate.log_weights(design) + np.stack(logs))
        climb = Climb(teacher, self.gate, self.gate_alpha, responsibilities)
        climb.experts = list(self.experts)
        return climb

    def tasks(self) -> list[Task]:
        return list(map(Task, self.experts, self._counts, self._paces.tolist()))

    def iterate(self, proposals: Iterator[list[Array]]) -> None:
        """The M-step, which takes a proposal for each expert, and then the E-step."""
        design, _, weights = self.teacher.data
        for i in range(len(self.experts)):
            self._consider(i, next(proposals))
        self.gate = self.gate.improved(design, self._counts, self.gate_alpha)

        responsibilities, logs = normalise(self.gate.log_weights(design) + self._log_densities)
        self._counts = responsibilities * weights
        penalties = sum(expert.penalty(self.teacher.alpha) for expert in self.experts)
        self.curve.append(float(weights @ logs) - penalties - self.gate.penalty(self.gate_alpha))

    def _consider(self, i: int, layers: list[Array]) -> None:
        """Take the layers unless they lower this expert's part of the expected objective."""
        family, data, alpha = self.teacher.family, self.teacher.data, self.teacher.alpha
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
class Race:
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
        return bool(gain <= self.tol * climb.teacher.data.weights.sum())

    def winner(self, climbs: Sequence[Climb]) -> Climb:
        teacher, weights = climbs[0].teacher, climbs[0].teacher.data.weights
        look = {"unit": " samples", "unit_scale": True, "disable": self.title is None}
        with tqdm(desc=self.title, total=self.max_iter * len(weights), **look) as bar:
            for iteration in range(1, self.max_iter + 1):
                if not (moving := [c for c in climbs if not self.has_converged(c)]):
                    break
                # The networks of all the starts train in one call.
                proposals = iter(teacher.propose([t for climb in moving for t in climb.tasks()]))
                for climb in moving:
                    climb.iterate(proposals)
                climbs = sorted(climbs, key=lambda climb: -climb.curve[-1])
                if iteration % HEAT == 0:
                    climbs = climbs[: -(-len(climbs) // 2)]
                bar.set_postfix(loss=f"{-climbs[0].curve[-1] / weights.sum():.4g}", refresh=False)
                bar.update(len(weights))
            bar.total = bar.n
        return climbs[0]
