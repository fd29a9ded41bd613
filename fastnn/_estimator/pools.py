"""Keeping scikit-learn off its own thread pools."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

from threadpoolctl import ThreadpoolController


@functools.cache
def _pools(api: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=api)


class _SharedLimit:
    """BLAS has one limit for a process, so the first thread in sets it and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._n_users, self._limit = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._n_users == 0:
                self._limit.enter_context(_pools("blas").limit(limits=1))
            self._n_users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_users -= 1
            if self._n_users == 0:
                self._limit.close()


_blas = _SharedLimit()


@contextmanager
def one_thread() -> Iterator[None]:
    """OpenMP's pool hangs after a fork, and neither it nor BLAS's sums in a fixed order."""
    with _blas, _pools("openmp").limit(limits=1):
        yield
