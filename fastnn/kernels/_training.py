"""The three ways to drive a learning rule: whole epochs, a batch at a time, or gradients only."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastnn._kernels.arrays import all_finite, letting_go, shares_memory
from fastnn._kernels.contract import Batches, Job
from fastnn._kernels.ops import Array, Table
from fastnn._settings import check_settings
from fastnn._steps.engine import Engine, Rule
from fastnn._steps.feed import Feed
from fastnn._steps.optimizers import Descent, GradientRecorder
from fastnn._steps.run import NOT_MADE, DivergenceError, Run, refuse_explosion
from fastnn._tables import dense, finite_range, require_unit_range
from fastnn.kernels._arguments import Placement, require_features, require_representable


@dataclass(frozen=True, eq=False, repr=False)
class Learner:
    """A rule on checked arrays, and what it asks of its data."""

    placement: Placement
    rule: Rule
    arrays: dict[str, Array]
    n_features: int
    binary: bool
    check_input: bool

    def __post_init__(self) -> None:
        for name, array in self.arrays.items():
            if self.check_input and not all_finite(array, self.engine.n_threads):
                raise ValueError(f"{name} contains NaN or infinity.")

    @cached_property
    def engine(self) -> Engine:
        return self.placement.engine(next(iter(self.arrays.values())).dtype)

    def accept(self, X: Any) -> Table:
        table = self.placement.table(X)
        require_features(table, self.n_features)
        if self.check_input:
            low, high = finite_range(table, n_threads=self.engine.n_threads)
            require_representable(low, high, self.engine.dtype)
            if self.binary:
                require_unit_range(low, high, "Scale it first, for example by its maximum.")
        return table

    @letting_go()
    def train(
        self,
        X: Any,
        learning_rate: float,
        batch_size: int,
        seed: int,
        epochs: int,
        shuffle: bool,
        first_step: int,
        out: Array | None,
    ) -> Array:
        check_settings(learning_rate=learning_rate, batch_size=batch_size, seed=seed)
        check_settings(epochs=epochs, shuffle=shuffle, first_step=first_step)
        result = self.placement.out(out, (epochs,), np.float64)
        if out is not None and any(shares_memory(result.array, a) for a in self.arrays.values()):
            raise ValueError("out must not share memory with the weights.")
        feed, descent = Feed.of(self.accept(X)), Descent(learning_rate)
        batches = feed.batches(batch_size, seed, shuffle, first_step)
        program = self.engine.record(feed, self.rule, batches.largest, descent)
        run = Run(self.engine, program, batches, epochs, descent)
        run.finish()
        return result.deliver(np.array(run.losses))

    @letting_go()
    def gradients(self, X: Any, seed: int, step: int) -> tuple[float, dict[str, Array]]:
        check_settings(seed=seed, step=step)
        feed, recorder = Feed.of(self.accept(X)), GradientRecorder()
        program = self.engine.record(feed, self.rule, feed.n_rows, recorder)
        machine = self.engine.backend.assemble(program)
        loss = self.engine.run_once(machine, feed.batches(feed.n_rows, seed, first_step=step))
        if not (np.isfinite(loss) and machine.is_finite()):
            raise ValueError("The loss or its gradient is not finite.")
        machine.store()
        return loss, recorder.gradients


class Trainer:
    """Takes one batch at a time, and keeps the weights in the back end's layout in between.

    The `prepare_*` functions make one. The caller's arrays are brought up to date by `sync`, and on
    leaving a ``with`` block. A trainer is for one thread at a time.

    Attributes
    ----------
    next_step : int
        The number of the next step, which with the seed fixes its random numbers.
    """

    def __init__(self, learner: Learner, batch_size: int, seed: int, first_step: int) -> None:
        check_settings(batch_size=batch_size, seed=seed, first_step=first_step)
        self.next_step = int(first_step)
        self._learner, self._seed, self._rate = learner, int(seed), 0.0
        self._first_loss = self._loss = 0.0
        engine = learner.engine
        self._batch = engine.backend.empty((int(batch_size), learner.n_features), engine.dtype)
        program = engine.record(Feed.of(self._batch), learner.rule, int(batch_size), Descent(0.0))
        self._machine = engine.backend.assemble(program, engine.n_threads)

    def step(self, X: Any, learning_rate: float) -> float:
        """Make one SGD update on at most `batch_size` rows, and return their mean loss."""
        check_settings(learning_rate=learning_rate)
        table = self._learner.accept(X)
        rows = table.shape[0]
        if rows > len(self._batch):
            raise ValueError(f"X has {rows} rows, more than batch_size={len(self._batch)}.")
        self._batch[:rows] = dense(table)
        batches = Batches(rows, 1, self._seed, first_step=self.next_step)
        engine, losses = self._learner.engine, np.full(1, NOT_MADE)
        job = Job(self._machine, batches, self.next_step, np.full(1, float(learning_rate)), losses)
        try:
            engine.backend.run([job], engine.n_threads)
        finally:
            if losses[0] != NOT_MADE:
                self.next_step += 1
                self._rate, self._loss = learning_rate, float(losses[0]) / rows
                self._first_loss = self._first_loss or self._loss
        refuse_explosion(self._first_loss, self._loss, self._rate)
        return self._loss

    def sync(self) -> None:
        """Write the weights, and any chains, to the caller's arrays, unless they have diverged."""
        refuse_explosion(self._first_loss, self._loss, self._rate)
        if not self._machine.is_finite():
            raise DivergenceError.at(self._rate)
        self._learner.placement.wait_for_parameters()
        self._machine.store()

    def reload(self) -> None:
        """Read the caller's arrays again, after changing them or to go back to the last `sync`."""
        self._learner.placement.wait_for_parameters()
        self._machine.load()
        self._first_loss = self._loss = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not DivergenceError:
            self.sync()
