"""Batches in which rows, or segments of them, meet others of their class."""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from fastnn._base.types import Array
from fastnn._engine.resampling import Order

FRAMES, SEGMENTS = 32, 16  # at most: of a segment, and of a batch


def in_twos(classes: Array, rng: np.random.Generator) -> Array:
    """A random order in which each comes beside another of its class, if it has any."""
    order = np.lexsort((rng.random(len(classes)), classes))
    _, firsts, counts = np.unique(classes[order], return_index=True, return_counts=True)
    starts = firsts.repeat(counts)
    twos = starts + (np.arange(len(order)) - starts) // 2 * 2
    return order[np.argsort(rng.random(len(order))[twos], kind="stable")]


def order_of_rows(classes: Array, batch_size: int) -> Order:
    size = min(batch_size + batch_size % 2, len(classes))
    n_rows = -(-len(classes) // size) * size
    return Order(lambda rng: np.resize(in_twos(classes, rng), n_rows), n_rows, size)


class Segments:
    """Rows by the number of their segment. An epoch draws `length` frames from each of those."""

    def __init__(self, classes: Array, segments: Array) -> None:
        _, firsts, self._segments, self._sizes = np.unique(
            segments, return_index=True, return_inverse=True, return_counts=True
        )
        self._classes = classes[firsts]
        if (self._classes[self._segments] != classes).any():
            raise ValueError("All the rows of a group must have one label in y.")
        self.length = int(min(np.median(self._sizes), FRAMES))

    def order(self, batch_size: int | None) -> Order:
        """The batch size is in frames."""
        count = SEGMENTS if batch_size is None else max(batch_size // self.length, 4)
        segments = order_of_rows(self._classes, count)

        def draw(rng: np.random.Generator) -> Array:
            chosen, starts = segments.draw(rng)[:, None], self._sizes.cumsum() - self._sizes
            frames = np.lexsort((rng.random(len(self._segments)), self._segments))
            return frames[starts[chosen] + np.arange(self.length) % self._sizes[chosen]].ravel()

        assert segments.batch_size
        return Order(draw, segments.n_rows * self.length, segments.batch_size * self.length)


def unlike_distances(codes: Array, classes: Array) -> tuple[float, float]:
    """For (segments, frames, units): the mean squared distances of unlike means and covariances."""
    means, is_unlike = codes.mean(axis=1), classes[:, None] != classes
    centred = codes - means[:, None]
    covariances = centred.swapaxes(1, 2) @ centred / max(codes.shape[1] - 1, 1)

    def mean_distance(points: Array) -> float:
        squares = cdist(*[points.reshape(len(points), -1)] * 2, "sqeuclidean")
        return float(squares[is_unlike].sum() / max(is_unlike.sum(), 1)) or 1.0

    return mean_distance(means), mean_distance(covariances)
