"""Keeping scikit-learn off its own thread pools."""

from __future__ import annotations

import functools
from typing import Any

from threadpoolctl import ThreadpoolController


@functools.cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> Any:
    """A context for this thread. OpenMP's pool hangs after a fork, and sums in no fixed order."""
    return _pools().limit(limits=1)
