"""Dealing the parts of a fit out to joblib's workers, in groups."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import joblib
import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from fastnn._base.cached import cached_property
from fastnn._base.pools import one_thread
from fastnn._base.threads import default_threads
from fastnn._engine.engine import Engine
from fastnn._estimator.bars import Bar
from fastnn._estimator.mapped import can_be_reopened, copy_to, map_behind
from fastnn._kernels import get_backend
from fastnn._kernels.arrays import clear_frames_on_memory_error

Item = TypeVar("Item")
Result = TypeVar("Result")

GROUPS_PER_JOB = 4  # so that loads even out, the bar moves, and a lost worker loses little


class EngineSpec(NamedTuple):
    """An engine's description, from which another process makes one that gives the same bits."""

    backend: str
    instruction_set: str | None
    precision: str
    dtype: np.dtype[Any]
    card: int | None = None

    @classmethod
    def of(cls, engine: Engine) -> EngineSpec:
        backend = engine.backend
        settings = backend.name, backend.instruction_set, backend.precision
        return cls(*settings, engine.dtype, backend.card)

    def engine(self, n_threads: int | None) -> Engine:
        if self.backend != "native":
            return Engine(
                get_backend(self.backend, self.precision, self.card), n_threads, self.dtype
            )
        from fastnn._kernels.native import NativeBackend

        return Engine(NativeBackend(self.instruction_set, self.precision), n_threads, self.dtype)


class Shared(Generic[Item]):
    """Data that many tasks read. Once a cluster has it, only its address is pickled."""

    def __init__(self, value: Item) -> None:
        self._value: Item | None = value
        self.address: Sequence[str] = ()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"_value": None} if self.address else {})

    @property
    def value(self) -> Item:
        if self._value is not None:
            return self._value
        from fastnn.modular._dask import fetch

        return fetch(self.address)


class WorkerPool(ExitStack):
    """The workers of one fit. With one job there are none, and the work is called directly."""

    def __init__(self, n_jobs: int | None, n_threads: int | None) -> None:
        super().__init__()
        self._asked, self.n_threads = n_jobs and int(n_jobs), n_threads and int(n_threads)
        self.n_jobs: int = joblib.effective_n_jobs(self._asked)
        self._backend, _ = joblib.parallel.get_active_backend()
        is_dask = type(self._backend).__module__ == "joblib._dask"  # which would import Dask
        self._client: Any = self._backend.client if is_dask else None

    @cached_property
    def _parallel(self) -> Parallel:
        """One for the whole fit, so that loky maps an array once."""
        backend = self._backend
        if self._client is not None:
            from fastnn.modular._dask import ReportingBackend

            backend = ReportingBackend.like(backend)
        return_as = "generator" if backend.supports_return_generator else "list"
        return self.enter_context(Parallel(self._asked, backend, return_as, batch_size=1))

    def spreads(self, items: Sequence[Any]) -> bool:
        return min(self.n_jobs, len(items)) > 1

    def map(
        self,
        work: Callable[[Sequence[Item], int | None], list[Result]],
        items: Sequence[Item],
        shared: Iterable[Shared[Any]],
        title: str | None = None,
    ) -> list[Result]:
        """A result for each item, from `work(group, n_threads)`. The items may read `shared`."""
        if not self.spreads(items):
            return work(items, self.n_threads)
        if self._client is None:
            for data in shared:
                self._make_reopenable(data)
            n_threads = (self.n_threads or default_threads()) // min(self.n_jobs, len(items)) or 1
        else:
            self._post(shared)
            n_threads = 1  # a Dask worker runs a task on each of its threads

        count = min(GROUPS_PER_JOB * self.n_jobs, len(items))
        # Inside a partial, Dask does not scatter a group to one worker, to be lost with it.
        tasks = [partial(work, items[i::count], n_threads) for i in range(count)]
        results: list[Any] = [None] * len(items)
        bar = Bar(desc=title, total=len(items), unit=" models", disable=title is None)
        with bar, one_thread():  # BLAS has one limit for a process, which threads would undo
            for i, group in enumerate(self._parallel(map(delayed(_perform), tasks))):
                results[i::count] = group
                bar.update(len(group))
        return results

    def call(
        self,
        functions: Sequence[Callable[[], Result]],
        shared: Iterable[Shared[Any]],
        title: str | None = None,
    ) -> list[Result]:
        """Anyone's fits, each on one thread, since the number of threads may change their bits."""
        return self.map(_call_each, functions, shared, title)

    def _make_reopenable(self, data: Shared[Any]) -> None:
        value = data.value
        if hasattr(value, "iloc"):  # a frame holds its array transposed
            if any(map_behind(column.values) is not None for _, column in value.items()):
                data._value = value.copy()
        elif map_behind(value) is not None and not can_be_reopened(value):
            file = self.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
            data._value = copy_to(file, value, value.dtype)

    def _post(self, shared: Iterable[Shared[Any]]) -> None:
        from fastnn.modular._dask import posted

        for data in shared:
            if not data.address:
                data.address = self.enter_context(posted(self._client, data.value))


def _perform(task: Callable[[], Result]) -> Result:
    # The cores are all taken, so a task starts no workers of its own.
    with joblib.parallel_config(backend="sequential"), clear_frames_on_memory_error():
        return task()


def _call_each(functions: Sequence[Callable[[], Result]], n_threads: int | None) -> list[Result]:
    results = []
    for function in functions:
        with one_thread():
            results.append(function())
    return results
