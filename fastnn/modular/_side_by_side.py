"""Small networks of one kind, asked as a single wide one. Its few operations fill their vectors.

The wide layers are copies, so an edit of a weight makes the model record its steps again. That is
seen only if no step reads the same array in place, so a small network is always asked in this way.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import softmax, stacked
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward
from fastnn._estimator.kept import with_state
from fastnn._estimator.targets import floored
from fastnn._kernels.ops import Buffer
from fastnn.deep import DeepClassifier, DeepRegressor

MOST_WEIGHTS = 2**12  # in a layer; with more, comparing them in each call would cost too much
MOST_PADDING = 4  # times the columns of a view; beyond that, copying those out is quicker


def is_small_network(part: Any) -> bool:
    """With at most one hidden layer, under a softmax or straight outputs."""
    if type(part) not in (DeepClassifier, DeepRegressor) or part._windows:
        return False
    is_plain = (
        not part.multilabel_ if type(part) is DeepClassifier else part.out_activation_ == "identity"
    )
    return is_plain and len(part.coefs_) <= 2 and max(map(np.size, part.coefs_)) <= MOST_WEIGHTS


def kind_of(part: Any) -> tuple[Any, ...] | None:
    """Equal for networks that can go side by side, and None for a part that cannot."""
    if not is_small_network(part):
        return None
    shapes = [*map(np.shape, part._parameters())]
    targets = part.classes_.tolist() if type(part) is DeepClassifier else part.target_scaler_.key
    reading = part.scaler_.key, part.scaler_.schema, part.coefs_[0].dtype
    return shapes, [*part.activations_], targets, reading


def record_side_by_side(forward: Forward, feed: Feed, networks: Sequence[Any]) -> Buffer:
    """The probabilities or predictions of each in turn."""
    first = networks[0]
    lowest, *above = zip(*(own._network().layers() for own in networks), strict=True)
    W, b = np.hstack([own.weights for own in lowest]), np.hstack([own.bias for own in lowest])
    feed = Dense(W, b, lowest[0].activation).after(feed.scaled(first.scaler_))
    x = forward.read(feed, first.coefs_[0].dtype)
    for top in above:
        x = stacked(x, np.stack([own.weights for own in top]), np.stack([own.bias for own in top]))
    x, width = forward.cast(x), x.columns // len(networks)
    if type(first) is DeepClassifier:
        return softmax(x, width)
    scaler = first.target_scaler_.at(np.arange(x.columns) % width)
    return floored(scaler.record_inverse(x), np.hstack([own.never_negative_ for own in networks]))


def on_all_columns(
    parts: Sequence[Any], views: Sequence[Array], scaler: Scaler
) -> list[tuple[Any, Array]]:
    """Each part and its view. Where they can, networks take every column, with weights of zero."""
    count = len(scaler.shift)

    def can_widen(part: Any, view: Array) -> bool:
        return (
            len(view) < count <= MOST_PADDING * len(view)
            and is_small_network(part)
            and type(part.scaler_) is type(scaler) is Scaler
            and part.scaler_.key == scaler.at(view).key
            and len(part.coefs_[0]) == len(view)
            and count * part.coefs_[0].shape[1] <= MOST_WEIGHTS
        )

    pairs = [*zip(parts, views, strict=True)]
    chosen = [i for i, pair in enumerate(pairs) if can_widen(*pair)]
    if not chosen:
        return pairs
    is_unread = ~np.isin(np.arange(count), np.concatenate([views[i] for i in chosen]))
    shared = replace(scaler, constant=is_unread | (scaler.gain == 0))  # so that none overflows
    for i in chosen:
        own, *above = parts[i].coefs_
        W = np.zeros((count, own.shape[1]), own.dtype)
        np.add.at(W, views[i], own)
        state = vars(parts[i]) | {"coefs_": [W, *above], "scaler_": shared}
        pairs[i] = with_state(parts[i], state), np.arange(count)
    return pairs
