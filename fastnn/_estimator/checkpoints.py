"""Checkpoints. A fit is a fixed sequence of stages. A resumed one starts again and skips ahead."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastnn._base import container
from fastnn._estimator.fingerprints import fingerprint

KIND, SUFFIX = "checkpoint", ".fastnn-checkpoint"
BRIEF_SECONDS = 1.0  # a stage that ends sooner is simply done again


@dataclass
class Journal:
    folder: Path
    every: float
    saved_at: float
    history: str = ""
    """A digest of every fit and stage so far, so that no other stage can take up one's file."""


_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)


@contextmanager
def keeping(journal: Journal | None) -> Iterator[None]:
    token = _journal.set(journal)
    try:
        yield
    finally:
        _journal.reset(token)


def note_fit(model: Any, *data: Any) -> None:
    """Every fit must tell its data: within a pipeline or a search, that may differ in each run."""
    if journal := _journal.get():
        journal.history = fingerprint(journal.history, model, data)


@contextmanager
def stage(solver: Any) -> Iterator[Callable[[], None]]:
    """Bring a solver to where it was last saved, and give a function that saves when it is due.

    It names its state in `checkpointed`: plain values, arrays, and parts that do the same.
    """
    journal = _journal.get()
    if journal is None:
        yield lambda: None
        return
    journal.history = fingerprint(journal.history, _snapshot(solver))
    file = journal.folder / f"stage-{journal.history}{SUFFIX}"
    if file.exists():
        _restore(solver, container.read(file, KIND))
    unsaved_since = time.monotonic()

    def save() -> None:
        nonlocal unsaved_since
        try:
            container.write(file, KIND, _snapshot(solver))
        except OSError as error:  # a full disk should not cost the fit itself
            warnings.warn(f"A checkpoint was not saved: {error}", RuntimeWarning, stacklevel=2)
        journal.saved_at = unsaved_since = time.monotonic()

    with keeping(None):  # what a stage runs within itself is skipped along with it
        yield lambda: save() if time.monotonic() - journal.saved_at >= journal.every else None
    if time.monotonic() - unsaved_since >= min(journal.every, BRIEF_SECONDS):
        save()


def _snapshot(value: Any) -> Any:
    if hasattr(value, "checkpointed"):
        return {name: _snapshot(getattr(value, name)) for name in value.checkpointed}
    if isinstance(value, list) and value and isinstance(value[0], float):
        return np.array(value)  # a curve would crowd the file's header
    return [*map(_snapshot, value)] if isinstance(value, list | tuple) else value


def _restore(present: Any, saved: Any) -> Any:
    """Parts and lists change in place, since others hold them too."""
    if hasattr(present, "checkpointed"):
        for name in present.checkpointed:
            setattr(present, name, _restore(getattr(present, name), saved[name]))
        return present
    if isinstance(present, list):
        saved = saved.tolist() if isinstance(saved, np.ndarray) else saved
        present[:] = [*map(_restore, present, saved), *saved[len(present) :]]
        return present
    return saved
