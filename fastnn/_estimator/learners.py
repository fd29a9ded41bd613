"""Mini-batch descent, for many models in one call. A lone model is the case of one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import fmean

from fastnn._base.types import Array
from fastnn._engine.run import DivergenceError, Run, advance_together, refuse_explosion
from fastnn._estimator.loop import Progress, drive
from fastnn._estimator.stopping import StoppingRules

# Estimators scale their data, so healthy weights are near 1 and the loss ends below its start.
EXPLODED_WEIGHT = 1e6
EXPLODED_LOSS_RATIO = 1e4


@dataclass(eq=False)
class Learner:
    run: Run
    parameters: Sequence[Array]
    stopping: StoppingRules
    catch_up: Callable[[Run], None] = lambda _: None
    """Brings its owner's history up to date."""

    checkpointed = "run", "stopping"

    def review(self) -> None:
        """After each slice."""
        run = self.run
        if self.stopping.needs_epochs and run.done % run.batches.per_epoch == 0:
            if self.stopping.reads_weights:
                run.machine.store()
            run.is_stopped = self.stopping.says_stop(run.losses[-1])

    def refuse_exploded(self) -> None:
        run, largest = self.run, max(max(own.max(), -own.min()) for own in self.parameters)
        rate = run.descent.learning_rate if run.descent else 0.0
        refuse_explosion(run.first_loss, run.losses[-1], rate, EXPLODED_LOSS_RATIO)
        if largest > EXPLODED_WEIGHT:
            raise DivergenceError.at(rate)


@dataclass
class MiniBatchSolver:
    learners: list[Learner]

    checkpointed = ("learners",)

    @property
    def is_finished(self) -> bool:
        return not any(learner.run.remaining for learner in self.learners)

    @property
    def progress(self) -> Progress:
        runs = [learner.run for learner in self.learners]

        def samples(steps: Callable[[Run], int]) -> int:
            return sum(steps(run) * run.batches.n_rows // run.batches.per_epoch for run in runs)

        done, total = samples(lambda run: run.done), samples(lambda run: run.done + run.remaining)
        epoch, loss = max(len(run.losses) for run in runs), fmean(run.recent_loss for run in runs)
        return Progress(done, total, epoch, loss)

    def advance(self, report: Callable[[], None]) -> None:
        learning = [learner for learner in self.learners if learner.run.remaining]
        by_epochs = any(learner.stopping.needs_epochs for learner in learning)
        try:
            advance_together([learner.run for learner in learning], by_epochs)
        finally:
            for learner in learning:
                learner.catch_up(learner.run)
        for learner in learning:
            learner.review()


def train(learners: Sequence[Learner], title: str | None = None) -> None:
    """To their ends. After Ctrl-C, they keep the steps that they have made."""
    with ExitStack() as stack:
        for learner in learners:
            stack.enter_context(learner.run.storing())
        drive(MiniBatchSolver([*learners]), title if learners else None)
    for learner in learners:
        learner.catch_up(learner.run)  # a checkpoint may have had all the steps
        learner.refuse_exploded()
