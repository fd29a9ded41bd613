"""Asking the parts of a modular network: within its recorded steps, or by their own methods."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from fastnn._base.cells import is_frame
from fastnn._base.types import Array
from fastnn._engine.columns import take
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator.frames import NAMES
from fastnn._estimator.kept import with_state
from fastnn._estimator.labels import encode_labels
from fastnn._estimator.tables import TableReader
from fastnn._kernels.ops import Buffer
from fastnn.combiners import Combiner
from fastnn.deep import DeepNetwork
from fastnn.modular._foreign import aligned_probabilities
from fastnn.modular._side_by_side import is_small_network, kind_of, record_side_by_side


def is_ours(part: Any) -> bool:
    """A user's subclass may answer in some other way."""
    return type(part).__module__.startswith("fastnn.")


def unrecordable(part: Any) -> Any:
    """The part, or one within it, that has no steps to record; None if all have."""
    part = unfrozen(part)
    if type(part) is DummyClassifier and len(part.classes_) == 1:
        return None
    if not (is_ours(part) and (hasattr(part, "_record_prediction") or isinstance(part, Combiner))):
        return part
    found = map(unrecordable, getattr(part, "_parts", ()))
    return next((inner for inner in found if inner is not None), None)


def runs_of(parts: Iterable[Any]) -> list[list[Any]]:
    """In order. Neighbours share a run if they can go side by side."""
    runs: list[list[Any]] = []
    for kind, neighbors in groupby(parts, lambda part: kind_of(unfrozen(part))):
        alike = [*neighbors]
        runs += [alike] if kind else [[part] for part in alike]
    return runs


def unfrozen(part: Any) -> Any:
    return unfrozen(part.estimator) if type(part) is FrozenEstimator else part


def record_run(forward: Forward, feed: Feed, run: Sequence[Any], classes: Array | None) -> Buffer:
    """Each part's probabilities for these classes, or with none its predictions."""
    if is_small_network(part := unfrozen(run[0])):
        own = record_side_by_side(forward, feed, [*map(unfrozen, run)])
    elif type(part) is DummyClassifier:
        own = forward.repeated([1])
    else:
        own = part._record_prediction(forward, feed)
    if classes is None or np.array_equal(part.classes_, classes):
        return own
    places = np.full((len(run), len(classes)), -1)
    places[:, encode_labels(part.classes_, classes)] = np.arange(own.columns).reshape(len(run), -1)
    return take(own, places)


def ask(part: Any, rows: Any, classes: Array | None, placement: dict[str, Any]) -> Array:
    """What `record_run` gives, from the part's own methods. A feed has been read by its owner."""
    if isinstance(rows, Feed) and not (isinstance(part, TableReader) and part._schema):
        (rows,) = rows.tables
    n_rows = rows.n_rows if isinstance(rows, Feed) else rows.shape[0]
    if isinstance(part, DeepNetwork) or hasattr(type(part), "_is_wrapper"):
        # It runs where the whole model now does, on rows whose names that has checked.
        state = {k: v for k, v in vars(part).items() if k not in NAMES or is_frame(rows)}
        part = with_state(part, state | placement if "backend" in state else state)
    if classes is None:
        return np.reshape(part.predict(rows), (n_rows, -1))
    return aligned_probabilities(part, rows, n_rows, classes)


def checked(answers: Array, width: int) -> Array:
    """Those of another library's estimator, for a step to read."""
    if answers.shape[1] != width:
        raise ValueError(
            f"One of estimators predicts {answers.shape[1]} targets, but y has {width}."
        )
    if not np.isfinite(answers).all():
        raise ValueError("A part's predictions contain NaN or infinity.")
    return np.require(answers, np.float64, "A")
