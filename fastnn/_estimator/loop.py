"""The one loop that drives a fit, whatever its solver: with a progress bar, and checkpoints."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from fastnn._estimator.bars import Bar
from fastnn._estimator.checkpoints import stage

SAMPLES = " samples"


class Progress(NamedTuple):
    done: int
    total: int
    """It may fall, as it does when a fit stops early."""
    epoch: int
    loss: float


class Solver(Protocol):
    """It also names its state in `checkpointed`."""

    @property
    def is_finished(self) -> bool: ...

    @property
    def progress(self) -> Progress: ...

    def advance(self, report: Callable[[], None]) -> None:
        """Do some work, up to where a checkpoint may be made. If that is long, `report` on it."""


def drive(solver: Solver, title: str | None = None, unit: str = SAMPLES) -> None:
    """With a `title`, show a progress bar."""
    with stage(solver) as checkpoint:
        if title is None:
            return _finish(solver, lambda: None, checkpoint)
        look = {"unit": unit, "unit_scale": unit == SAMPLES}
        with Bar(desc=title, total=solver.progress.total, **look) as bar:

            def report() -> None:
                done, bar.total, epoch, loss = solver.progress
                bar.set_postfix(epoch=epoch, loss=f"{loss:.4g}", refresh=False)
                bar.update(max(done - bar.n, 0))

            return _finish(solver, report, checkpoint)


def _finish(solver: Solver, report: Callable[[], None], checkpoint: Callable[[], None]) -> None:
    while not solver.is_finished:
        solver.advance(report)
        report()
        checkpoint()
