"""A learning rule on bare arrays, driven a batch at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastnn._base.tables import dense
from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import Descent
from fastnn._engine.run import NOT_MADE, DivergenceError, refuse_explosion
from fastnn._kernels.contract import Batches, Job
from fastnn._rules.settings import check_settings
from fastnn.kernels._arguments import require_shape
from fastnn.kernels._training import BoundRule


class Trainer:
    """Takes one batch at a time, and keeps the weights in the back end's layout in between.

    The `prepare_*` functions make one. The caller's arrays are brought up to date by `sync`, and on
    leaving a ``with`` block. A trainer is for one thread at a time. A deep copy or a pickle goes on
    from the same step, with copies of the caller's arrays.

    Attributes
    ----------
    next_step : int
        The number of the next step, which with the seed fixes its random numbers.
    """

    def __init__(
        self,
        make_learner: Callable[..., BoundRule],
        arrays: dict[str, Any],
        batch_size: int,
        seed: int,
        first_step: int,
    ) -> None:
        check_settings(batch_size=batch_size, seed=seed, first_step=first_step)
        self._make_learner, self._given = make_learner, arrays
        self._batch_size, self._seed, self.next_step = int(batch_size), int(seed), int(first_step)
        self._rate = self._first_loss = self._loss = 0.0
        self._assemble(make_learner(**arrays).placement.parameters(True, **arrays))

    def _assemble(self, arrays: dict[str, Array]) -> None:
        # A tensor's memory may be freed or moved at any time, so no view of it outlives a call.
        self._own = {name: array.astype(array.dtype) for name, array in arrays.items()}
        self._learner = self._make_learner(**self._own)
        engine, rule = self._learner.engine, self._learner.rule
        shape = self._batch_size, self._learner.n_features
        self._batch = engine.backend.empty(shape, engine.dtype)
        program = engine.record(Feed.of(self._batch), rule, self._batch_size, Descent(0.0))
        self._machine = engine.backend.assemble(program, engine.n_threads)

    def __getstate__(self) -> dict[str, Any]:
        """Without the machine, whose records hold addresses."""
        self._machine.store()
        assembled = "_learner", "_batch", "_machine"
        state = {name: value for name, value in vars(self).items() if name not in assembled}
        return state | {"_own": {name: np.asarray(array) for name, array in self._own.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._assemble(self._own)

    def step(self, X: Any, learning_rate: float) -> float:
        """Make one SGD update on at most `batch_size` rows, and return their mean loss."""
        check_settings(learning_rate=learning_rate)
        table = self._learner.accept(X)
        rows = table.shape[0]
        if rows > self._batch_size:
            raise ValueError(f"X has {rows} rows, more than batch_size={self._batch_size}.")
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
        self._machine.store()
        for name, view in self._view_given().items():
            view[...] = self._own[name]

    def reload(self) -> None:
        """Read the caller's arrays again, after changing them or to go back to the last `sync`."""
        for name, view in self._view_given().items():
            self._own[name][...] = view
        self._machine.load()
        self._first_loss = self._loss = 0.0

    def _view_given(self) -> dict[str, Array]:
        """The caller's arrays where they now lie, once any work queued on them has finished."""
        views: dict[str, Array] = {}
        for name, array in self._given.items():
            views |= self._learner.placement.parameters(True, **{name: array})
            require_shape(views[name], name, self._own[name].shape)
        return views

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not DivergenceError:
            self.sync()
