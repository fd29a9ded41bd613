"""Networks that are described here, and made and trained wherever the pool works."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastnn._estimator.penalty import choose_penalty
from fastnn.modular._members import Member, NetworkSettings, train_together
from fastnn.modular._training_set import TrainingSet
from fastnn.modular._workers import EngineSpec, WorkerPool


class MemberTask(NamedTuple):
    training_set: TrainingSet
    network_settings: NetworkSettings
    seed: int
    result: Callable[[Member], Any]
    """What is wanted of the trained member, which cannot itself leave its process."""


class MemberTrainer(NamedTuple):
    pool: WorkerPool
    engine_spec: EngineSpec
    title: str | None

    def choose_penalty(self, judges: Iterable[TrainingSet], rng: np.random.Generator) -> float:
        engine = self.engine_spec.engine(self.pool.n_threads)
        return choose_penalty(engine, [judge.problem for judge in judges], rng)

    def train(self, tasks: Sequence[MemberTask]) -> list[Any]:
        """Each task's result. No member's bits depend on its company."""
        work = partial(_fill, self.engine_spec, None if self.pool.spreads(tasks) else self.title)
        tables = (task.training_set.table.whole for task in tasks)
        return self.pool.map(work, tasks, tables, self.title)


def _fill(
    engine_spec: EngineSpec, title: str | None, tasks: Sequence[MemberTask], n_threads: int | None
) -> list[Any]:
    engine = engine_spec.engine(n_threads)
    members = [
        Member(engine, task.training_set, task.network_settings, task.seed) for task in tasks
    ]
    train_together(members, title)
    return [task.result(member) for task, member in zip(tasks, members, strict=True)]
