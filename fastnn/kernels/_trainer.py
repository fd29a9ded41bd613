"""A learning rule on bare arrays, driven a batch at a time."""

from __future__ import annotations

import operator
from typing import Any, Self

import numpy as np

from fastnn._base.tables import dense
from fastnn._base.types import Array
from fastnn._engine.run import NOT_MADE, DivergenceError, refuse_explosion
from fastnn._kernels.arrays import zeros_like
from fastnn._kernels.contract import Batches, Job
from fastnn._rules.settings import check_settings
from fastnn.kernels._arguments import Placement, require_shape, seed_or_random, takes_scalars
from fastnn.kernels._foreign import plain
from fastnn.kernels._learner import Arrays, BoundRule, Learner, Momentum, row_weights


class Trainer:
    """Takes one batch at a time, and keeps the weights in the back end's layout in between.

    The `prepare_*` functions make one. The caller's arrays are brought up to date by `sync`, and on
    leaving a ``with`` block. A trainer is for one thread at a time. A deep copy or a pickle goes on
    from the same step, with copies of the caller's arrays.

    Attributes
    ----------
    next_step : int
        The number of the next step, which with the seed fixes its random numbers. Steps from
        `enqueue` count from the next `sync` or `step`.
    """

    def __init__(
        self,
        learner: Learner,
        given: Arrays,
        sgd: Momentum,
        batch_size: int,
        seed: int | None,
        first_step: int,
        check_input: bool,
        placement: Placement,
    ) -> None:
        seed = seed_or_random(seed)
        check_settings(batch_size=batch_size, seed=seed, first_step=first_step)
        self._learner, self._given, self._sgd, self._placement = learner, given, sgd, placement
        self._batch_size, self._seed, self.next_step = int(batch_size), int(seed), int(first_step)
        self._check_input, self._is_weighted = check_input, False
        self._rate = self._first_loss = self._loss = 0.0
        arrays = placement.parameters(given.keys() - learner.constants, **given)
        BoundRule.of(learner, arrays, placement, check_input)
        if sgd.momentum and not any(name.startswith("velocities") for name in arrays):
            zeros = [zeros_like(arrays[name], arrays[name].dtype) for name in learner.parameters]
            arrays |= sgd.arrays(learner, zeros)
        # A tensor's memory may be freed or moved at any time, so no view of it outlives a call.
        self._own = {name: array.astype(array.dtype) for name, array in arrays.items()}
        self._assemble()

    def _assemble(self) -> None:
        self._bound = bound = BoundRule.of(self._learner, self._own, self._placement, False)
        engine, rows = bound.engine, self._batch_size
        self._queue: Any = None
        self._batch = engine.backend.empty((rows, bound.n_features), engine.dtype)
        self._weights = engine.backend.empty((rows, 1), engine.dtype) if self._is_weighted else None
        descent = self._sgd.descent(self._learner, self._own, 0.0)
        program = bound.record(self._batch, rows, descent, self._weights)
        self._machine: Any = engine.backend.assemble(program, engine.n_threads)

    def __getstate__(self) -> dict[str, Any]:
        """Without the machine, whose records hold addresses."""
        self._catch_up()
        self._machine.store()
        assembled = "_bound", "_batch", "_weights", "_machine", "_queue"
        state = {name: value for name, value in vars(self).items() if name not in assembled}
        return state | {"_own": {name: np.array(array) for name, array in self._own.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._assemble()

    @takes_scalars
    def step(self, X: Any, learning_rate: float, *, sample_weight: Any = None) -> float:
        """Make one SGD update on at most `batch_size` rows, and return their mean loss.

        With `sample_weight`, both the gradient and the loss are weighted means.
        """
        check_settings(learning_rate=learning_rate)
        table = self._bound.accept(X, self._check_input)
        rows = self._count_rows(table)
        self._catch_up()
        self._weigh(row_weights(self._placement, sample_weight, rows))
        self._batch[:rows] = dense(table)
        batches = Batches(rows, 1, self._seed, first_step=self.next_step)
        engine, losses = self._bound.engine, np.full(1, NOT_MADE)
        job = Job(self._machine, batches, self.next_step, np.full(1, float(learning_rate)), losses)
        try:
            engine.backend.run([job], engine.n_threads)
        finally:
            if losses[0] != NOT_MADE:
                self._note(self.next_step + 1, learning_rate, float(losses[0]) / rows)
        refuse_explosion(self._first_loss, self._loss, self._rate)
        return self._loss

    def enqueue(self, X: Any, learning_rate: float, *, stream: Any = None) -> Any:
        """Queue a `step` on a CUDA stream, and return without waiting for it.

        X is on the GPU, and its values are not checked. `sync` waits, and reports any divergence.
        Once a first call has been made, a graph may capture others: each replay makes a new step
        on the rows that are then at that address.

        Parameters
        ----------
        X : array on the GPU, of at most `batch_size` rows
        learning_rate : float
        stream : int or stream, optional
            Such as ``torch.cuda.current_stream().cuda_stream``. By default the legacy stream.

        Returns
        -------
        DeviceArray of shape (1,)
            The rows' mean loss in float64, for later work on that stream, or after `sync`.
            Each step overwrites it.
        """
        check_settings(learning_rate=learning_rate)
        if self._queue is None:
            if self._bound.engine.backend.on_host or self._is_weighted:
                raise ValueError('enqueue needs backend="cuda", and steps with no sample_weight.')
            self._queue = self._machine.queue([self._batch])
            self._queue.lend()
            self._queue.begin(self._seed, self.next_step)
        table = self._queue.take(plain(X, "X", is_written=False))
        self._count_rows(table)
        self._rate = learning_rate
        handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
        self._queue.step(table, learning_rate, operator.index(0 if handle is None else handle))
        return self._queue.loss

    def _count_rows(self, table: Any) -> int:
        if (rows := table.shape[0]) > self._batch_size:
            raise ValueError(f"X has {rows} rows, more than batch_size={self._batch_size}.")
        return rows

    def _weigh(self, weights: Array | None) -> None:
        if weights is not None and not self._is_weighted:
            if self._queue:
                raise ValueError("A trainer that has used enqueue takes no sample_weight.")
            self._machine.store()
            self._is_weighted = True
            self._assemble()
        if self._weights is None:
            return
        if weights is None:
            self._weights[:] = 1
        else:
            self._weights[: len(weights)] = weights

    def _note(self, next_step: int, rate: float, loss: float) -> None:
        self.next_step, self._rate, self._loss = next_step, rate, loss
        self._first_loss = self._first_loss or loss
        if self._queue:
            self._queue.begin(self._seed, next_step)

    def _catch_up(self) -> None:
        """Wait for the steps that have been queued, or replayed from a graph."""
        if self._queue and (made := self._queue.finish()):
            next_step, loss, first_loss = made
            self._first_loss = self._first_loss or first_loss
            self._note(next_step, self._rate, loss)

    def sync(self) -> None:
        """Write the weights and any other state to the caller's arrays, unless they diverged."""
        self._catch_up()
        refuse_explosion(self._first_loss, self._loss, self._rate)
        if not self._machine.is_finite():
            raise DivergenceError.at(self._rate)
        self._machine.store()
        for name, view in self._view_given().items():
            if name not in self._learner.constants:
                view[...] = self._own[name]

    def reload(self) -> None:
        """Read the caller's arrays again, after changing them or to go back to the last `sync`.

        Velocities that the caller did not give start again from zero.
        """
        self._catch_up()
        views = self._view_given()
        for name, own in self._own.items():
            own[...] = views.get(name, 0)
        self._machine.load()
        if self._queue:  # which waits for the load, as other streams would not
            self._queue.begin(self._seed, self.next_step)
        self._first_loss = self._loss = 0.0

    def _view_given(self) -> Arrays:
        """The caller's arrays where they now lie, once any work queued on them has finished."""
        views: Arrays = {}
        for name, array in self._given.items():
            views |= self._placement.parameters({name} - self._learner.constants, **{name: array})
            require_shape(views[name], name, self._own[name].shape)
        return views

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not DivergenceError:
            self.sync()
