"""Keeping NumPy and scikit-learn off their own thread pools."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock, get_ident

from threadpoolctl import ThreadpoolController


def _pools(api: str) -> ThreadpoolController:
    return _loaded_pools(api, "sklearn" in sys.modules)


@functools.cache
def _loaded_pools(api: str, has_sklearn: bool) -> ThreadpoolController:
    """A kernel may ask before scikit-learn has brought its own."""
    return ThreadpoolController().select(user_api=api)


class _SharedLimit:
    """BLAS has one limit for a process, so the first thread in sets it and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._limit = RLock(), ExitStack()
        self._users: list[int] = []
        os.register_at_fork(
            before=self._lock.acquire,
            after_in_parent=self._lock.release,
            after_in_child=self._forget_other_threads,
        )

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                _pools("openmp")  # the search takes the loader's lock, which a fork must not split
                self._limit.enter_context(_pools("blas").limit(limits=1))
            self._users.append(get_ident())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users.remove(get_ident())
            if not self._users:
                self._limit.close()

    def _forget_other_threads(self) -> None:
        self._lock.release()
        self._users = [user for user in self._users if user == get_ident()]
        if not self._users:
            self._limit.close()


_blas = _SharedLimit()


@contextmanager
def one_thread() -> Iterator[None]:
    """OpenMP's pool hangs after a fork, and neither it nor BLAS's sums in a fixed order."""
    with _blas, _pools("openmp").limit(limits=1):
        yield
