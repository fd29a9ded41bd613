"""A learning rule's gradients on bare arrays, from steps that stay assembled between calls."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.types import Array, Table
from fastnn._engine.optimizers import GradientRecorder
from fastnn._kernels.arrays import clear_frames_on_memory_error, empty_like, shares_memory
from fastnn._kernels.contract import Batches, Domain, KeptStep, Routine
from fastnn._rules.settings import check_settings
from fastnn.kernels._arguments import Placement, require_dtype, require_writable, seed_or_random
from fastnn.kernels._foreign import is_view_of, whereabouts
from fastnn.kernels._learner import Arrays, BoundRule, Learner, one_for_each, row_weights

KEPT_STEPS = 8
Result = tuple[float, tuple[Any, ...]]
Layout = tuple[tuple[int, ...], Any, Any]
"""An array's shape, its dtype and, on the host, its order."""


class Request(NamedTuple):
    """The arrays of a call, checked and in place."""

    arrays: Arrays
    found: list[Array]
    """Those that receive the gradients."""
    layouts: tuple[Layout | None, ...]


class Differentiator(NamedTuple):
    learner: Learner
    placement: Placement
    check_input: bool

    def __call__(
        self, X: Any, given: Arrays, seed: int | None, step: int, sample_weight: Any, out: Any
    ) -> Result:
        check_settings(seed=(seed := seed_or_random(seed)), step=step)
        request = self.request(given, out)
        loss = self.derive(request, X, sample_weight, seed, step)
        return loss, tuple(request.found if out is None else out)

    def request(self, given: Arrays, out: Any) -> Request:
        arrays = self.placement.parameters(self.learner.state, **given)
        found = self.new_room(arrays) if out is None else self._writable(out, arrays)
        return Request(arrays, found, tuple(map(layout_of, (*arrays.values(), *found))))

    def new_room(self, arrays: Arrays) -> list[Array]:
        return [empty_like(arrays[name]) for name in self.learner.parameters]

    def _writable(self, out: Any, arrays: Arrays) -> list[Array]:
        found: list[Array] = []
        named = one_for_each(self.learner, out, "out").items()
        for (name, given), parameter in zip(named, arrays.values(), strict=False):
            require_writable(array := self.placement.take(given, name, is_written=True), name)
            require_dtype(array, name, parameter.shape, parameter.dtype)
            if any(shares_memory(array, other) for other in (*found, *arrays.values())):
                raise ValueError(f"{name} shares memory with another of the arrays.")
            found.append(array)
        return found

    def derive(self, request: Request, X: Any, sample_weight: Any, seed: int, step: int) -> float:
        table = self.placement.table(X)
        weights = row_weights(self.placement, sample_weight, table.shape[0])
        loss = self._by_kept_step(request, table, weights, seed, step)
        if loss is None:
            loss = self._afresh(request, table, weights, seed, step)
        if not math.isfinite(loss):
            raise ValueError("The loss or its gradient is not finite.")
        return loss

    def _by_kept_step(
        self, request: Request, table: Table, weights: Array | None, seed: int, step: int
    ) -> float | None:
        """None for whatever needs a closer look."""
        arrays, found, layouts = request
        if hasattr(table, "nnz") or not all(layouts) or table.shape[1:] != found[0].shape[1:]:
            return None
        kept = _kept_step(self, tuple(arrays), layouts, len(table), weights is not None)
        if kept is None:
            return None
        if self.check_input:
            self.learner.check_state(arrays)
            self.learner.check_rows(table)
        tables = (table,) if weights is None else (table, weights)
        n_checked = len(arrays) if self.check_input else 0
        return kept.derive([*arrays.values(), *found], n_checked, tables, seed, step)

    @clear_frames_on_memory_error()
    def _afresh(
        self, request: Request, table: Table, weights: Array | None, seed: int, step: int
    ) -> float:
        bound = BoundRule.of(self.learner, request.arrays, self.placement, self.check_input)
        recorder, n_rows = GradientRecorder(self.learner.as_held(request.found)), table.shape[0]
        program = bound.record(bound.accept(table, self.check_input), n_rows, recorder, weights)
        machine = bound.engine.backend.assemble(program)
        loss = bound.engine.run_once(machine, Batches(n_rows, 1, seed, first_step=step))
        if not (math.isfinite(loss) and machine.is_finite()):
            return math.nan
        machine.store()
        return loss


class Gradients:
    """Call it on a batch, for the loss and its gradients at the weights as they are then.

    The `prepare_*_gradients` functions make one. It is for one thread at a time.

    Attributes
    ----------
    next_step : int
        The number of the next call, which with the seed fixes its random numbers.
    """

    def __init__(
        self, work: Differentiator, given: Arrays, seed: int | None, first_step: int
    ) -> None:
        self._work, self._given = work, given
        self._seed, self.next_step = seed_or_random(seed), first_step
        check_settings(seed=self._seed, first_step=first_step)
        BoundRule.of(work.learner, work.request(given, None).arrays, *work[1:])
        self._last: tuple[list[Any], Request] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def __call__(self, X: Any, *, sample_weight: Any = None, out: Any = None) -> Result:
        """The mean loss of X's rows, and the arrays to subtract from the parameters.

        `out` is a tuple that receives those, with the parameters' shapes and dtype. If the result
        is not finite, a ValueError is raised and `out` may hold NaN.
        """
        request = self._request(out)
        loss = self._work.derive(request, X, sample_weight, self._seed, self.next_step)
        self.next_step += 1
        return loss, tuple(request.found if out is None else out)

    def _request(self, out: Any) -> Request:
        """Viewing and checking the arrays takes longer than a small step."""
        outs = [] if out is None else one_for_each(self._work.learner, out, "out").values()
        values = [*self._given.values(), *outs]
        places = [*map(whereabouts, values)]
        if self._last and self._last[0] == places:
            request = self._last[1]
            if out is None:
                return Request(request.arrays, self._work.new_room(request.arrays), request.layouts)
            return request
        request, self._last = self._work.request(self._given, out), None
        if all(places) and all(map(is_view_of, (*request.arrays.values(), *request.found), values)):
            self._last = places, request if out else request._replace(found=[])
        return request


def layout_of(array: Any) -> Layout | None:
    """None for an array on the host that has gaps. A card reads any layout."""
    if not isinstance(array, np.ndarray):
        return array.shape, array.dtype, None
    flags = array.flags
    order = "C" if flags.c_contiguous else "F"
    return (array.shape, array.dtype, order) if flags.forc and flags.aligned else None


@functools.lru_cache(KEPT_STEPS)
def _kept_step(
    work: Differentiator,
    names: tuple[str, ...],
    layouts: tuple[Layout, ...],
    n_rows: int,
    is_weighted: bool,
) -> KeptStep | None:
    """It is recorded on blank arrays, so that it holds none of a caller's."""
    learner, placement, check_input = work
    engine = placement.engine(layouts[0][1])
    blanks = [np.zeros(*own) if own[2] else engine.backend.empty(*own[:2]) for own in layouts]
    bound = BoundRule.of(learner, dict(zip(names, blanks, strict=False)), placement, False)
    rows = 0 if engine.backend.on_host else n_rows
    tables = [engine.backend.empty((rows, bound.n_features), engine.dtype)]
    tables += [engine.backend.empty((rows, 1), engine.dtype)] * is_weighted
    recorder = GradientRecorder(learner.as_held(blanks[len(names) :]))
    program = bound.record(tables[0], n_rows, recorder, *tables[1:])
    domain = Domain.UNIT if learner.is_binary else Domain.FINITE
    routine = Routine([program], tables, (), domain if check_input else Domain.GAPS, True)
    return engine.backend.keep(routine, blanks, engine.n_threads)
