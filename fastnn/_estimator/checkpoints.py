"""Checkpoints. A fit is a fixed sequence of stages. A resumed one starts again and skips ahead."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import joblib
import numpy as np

import fastnn
from fastnn._estimator.base import Estimator
from fastnn._files import container
from fastnn._settings import NON_NEGATIVE, check

Model = TypeVar("Model")

KIND, SUFFIX = "checkpoint", ".fastnn-checkpoint"
BRIEF_SECONDS = 1.0  # a stage that ends sooner is simply done again
FREE_SETTINGS = {"backend", "callback", "n_jobs", "n_threads", "verbose"}


@dataclass
class _Journal:
    folder: Path
    every: float
    saved_at: float
    n_stages: int = 0


_journal: ContextVar[_Journal | None] = ContextVar("journal", default=None)


def fit_with_checkpoints(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    folder: str | os.PathLike[str],
    every: float = 600.0,
    **fit_params: Any,
) -> Model:
    """`model.fit(X, y, **fit_params)`, saving its progress in `folder` every so many seconds.

    If the process dies, the same call goes on from there, and ends with the same bits as a fit that
    never stopped. The files are removed once the fit succeeds. `model` may be a pipeline.
    """
    check("every", every, NON_NEGATIVE)
    estimator: Any = model
    folder = Path(folder).absolute()
    unset = [*_unset_seeds(estimator)]
    seed = _open(folder, joblib.hash(_essence([model, X, y, fit_params]), coerce_mmap=True))
    seeds = np.random.default_rng(seed).integers(2**32, size=len(unset)).tolist()
    estimator.set_params(**dict(zip(unset, seeds, strict=True)))
    try:
        with _keeping(_Journal(folder, every, time.monotonic())):
            estimator.fit(X, y, **fit_params)
    finally:
        estimator.set_params(**dict.fromkeys(unset))
    for file in sorted(folder.glob(f"*{SUFFIX}")):  # the stages, and last what they belong to
        file.unlink()
    return model


@contextmanager
def stage(*parts: Any) -> Iterator[Callable[[], None]]:
    """Bring the parts to where they were last saved, and give a function that saves when it is due.

    A part names its state in `checkpointed`: plain values, arrays, and other parts.
    """
    journal = _journal.get()
    if journal is None:
        yield lambda: None
        return
    journal.n_stages += 1
    # Named after its start too, so that no other stage can take up its file.
    file = journal.folder / f"{journal.n_stages}-{joblib.hash(_snapshot(parts))}{SUFFIX}"
    if file.exists():
        _restore(list(parts), container.read(file, KIND))
    unsaved_since = time.monotonic()

    def save() -> None:
        nonlocal unsaved_since
        container.write(file, KIND, _snapshot(parts))
        journal.saved_at = unsaved_since = time.monotonic()

    with _keeping(None):  # what a stage runs within itself is skipped along with it
        yield lambda: save() if time.monotonic() - journal.saved_at >= journal.every else None
    if time.monotonic() - unsaved_since >= min(journal.every, BRIEF_SECONDS):
        save()


@contextmanager
def _keeping(journal: _Journal | None) -> Iterator[None]:
    token = _journal.set(journal)
    try:
        yield
    finally:
        _journal.reset(token)


def _open(folder: Path, fit: str) -> int:
    """Claim the folder for this fit, and return the seed for whatever has none."""
    file = folder / f"fit{SUFFIX}"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        seed = int(np.random.default_rng().integers(2**32))
        container.write(file, KIND, {"fit": fit, "version": fastnn.__version__, "seed": seed})
    found = container.read(file, KIND)
    remedy = "Repeat that call to resume it, or use another folder."
    if found["version"] != fastnn.__version__:
        raise ValueError(f"{folder} holds a checkpoint of fastnn {found['version']}. {remedy}")
    if found["fit"] != fit:
        raise ValueError(f"{folder} holds a checkpoint of other settings or data. {remedy}")
    return int(found["seed"])


def _unset_seeds(estimator: Any) -> Iterator[str]:
    """Their names, but for those within one of our estimators, which seeds its own parts."""
    settings = {"": estimator, **{f"{k}__": v for k, v in estimator.get_params().items()}}
    ours = [prefix for prefix, value in settings.items() if isinstance(value, Estimator)]
    for key, value in settings.items():
        owner = key.removesuffix("random_state__")
        is_inherited = any(owner != prefix and owner.startswith(prefix) for prefix in ours)
        if value is None and owner != key and not is_inherited:
            yield key.removesuffix("__")


def _essence(value: Any) -> Any:
    """What decides a fit's result, in a form that hashes alike in another process."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        settings = value.get_params(deep=False)
        return type(value).__name__, _essence(
            {k: settings[k] for k in settings.keys() - FREE_SETTINGS}
        )
    if isinstance(value, dict):
        return {key: _essence(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_essence, value)]
    if hasattr(value, "tocsr"):
        return value.shape, (rows := value.tocsr()).data, rows.indices, rows.indptr
    return getattr(value, "__qualname__", type(value).__name__) if callable(value) else value


def _snapshot(value: Any) -> Any:
    if hasattr(value, "checkpointed"):
        return {name: _snapshot(getattr(value, name)) for name in value.checkpointed}
    return [*map(_snapshot, value)] if isinstance(value, list | tuple) else value


def _restore(present: Any, saved: Any) -> Any:
    """Parts and lists change in place, since others hold them too."""
    if hasattr(present, "checkpointed"):
        for name in present.checkpointed:
            setattr(present, name, _restore(getattr(present, name), saved[name]))
        return present
    if isinstance(present, list):
        present[:] = [*map(_restore, present, saved), *saved[len(present) :]]
        return present
    return saved
