"""A learning rule on bare arrays, driven for whole epochs or for its gradients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnn._base.cached import cached_property
from fastnn._base.tables import require_unit_range
from fastnn._base.types import Array, Table
from fastnn._engine.engine import Engine, Rule
from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import Descent, GradientRecorder
from fastnn._engine.run import Run
from fastnn._kernels.arrays import (
    all_finite,
    clear_frames_on_memory_error,
    finite_range,
    shares_memory,
)
from fastnn._rules.settings import check_settings
from fastnn.kernels._arguments import Placement, require_features, require_representable


@dataclass(frozen=True, eq=False, repr=False)
class BoundRule:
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

    @clear_frames_on_memory_error()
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

    @clear_frames_on_memory_error()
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
