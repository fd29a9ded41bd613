"""Digests of settings and data, by value, that come out alike in another process."""

from __future__ import annotations

import hashlib
from functools import partial
from numbers import Number
from types import FunctionType
from typing import Any

import joblib
import narwhals.stable.v2 as narwhals
import numpy as np

from fastnn._base.cells import is_frame
from fastnn._estimator.mapped import blocks

FREE_SETTINGS = {"backend", "callback", "n_jobs", "n_threads", "verbose"}


def fingerprint(*values: Any, fitted: bool = True) -> str:
    """With `fitted` off, estimators count by their settings alone."""

    def essence(value: Any) -> Any:
        if isinstance(value, str | Number | type | None):
            return value
        if isinstance(value, dict):
            return {key: essence(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [*map(essence, value)]
        if isinstance(value, np.ndarray):
            return value.shape, str(value.dtype), _digest(value)
        return essence(parts) if (parts := _parts(value, fitted)) else value

    return str(joblib.hash(essence(values)))


def _parts(value: Any, fitted: bool) -> tuple[Any, ...]:
    """What stands for an object whose pickle would hold caches, or would fail."""
    if hasattr(value, "get_params"):
        settings = {k: v for k, v in value.get_params(deep=False).items() if k not in FREE_SETTINGS}
        state = {k: v for k, v in vars(value).items() if fitted and k.endswith("_")}
        return type(value).__name__, settings, state
    if hasattr(value, "tocsr"):
        return value.shape, (rows := value.tocsr()).data, rows.indices, rows.indptr
    if hasattr(value, "iloc") and value.ndim == 2:
        return (*((str(name), str(own.dtype), own) for name, own in value.items()),)
    if is_frame(value):
        columns = narwhals.from_native(value, eager_only=True).iter_columns()
        return (*((own.name, str(own.dtype), own.to_numpy()) for own in columns),)
    if hasattr(value, "__array__"):
        return (np.asarray(value),)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, FunctionType):
        known = *value.__code__.co_consts, *(cell.cell_contents for cell in value.__closure__ or ())
        numbers = [item for item in known if isinstance(item, Number)]
        defaults = value.__defaults__, value.__kwdefaults__
        return value.__qualname__, value.__code__.co_code, numbers, defaults
    return ()


def _digest(array: Any) -> str:
    digest = hashlib.sha256()
    for block in blocks(np.atleast_1d(array)):
        is_plain = not (block.dtype.hasobject or block.dtype.kind == "T")
        digest.update(block.tobytes() if is_plain else repr(block.tolist()).encode())
    return digest.hexdigest()
