"""Labelled rows."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._estimator.weights import Weights
from fastnn.deep._pairing import Segments


class Examples(NamedTuple):
    """Unscaled rows, with a target and perhaps a weight for each row of their table."""

    feed: Feed
    targets: Array
    weights: Weights | None
    segments: Segments | None = None
    """Of the feed's rows, for a Siamese network with `groups`. Such rows are never split."""

    def at_rows(self, rows: Array) -> Examples:
        """Those with these numbers in their table."""
        return self._replace(feed=replace(self.feed, rows=rows))

    @property
    def own_targets(self) -> Array:
        return self.targets if self.feed.rows is None else self.targets[self.feed.rows]

    @property
    def own_weights(self) -> Weights | None:
        """Those of the feed's rows."""
        rows = self.feed.rows
        return self.weights if self.weights is None or rows is None else self.weights.at(rows)

    @property
    def unequal_weights(self) -> Array | None:
        return weights.unequal if (weights := self.own_weights) else None

    @property
    def mean_weight(self) -> float:
        return weights.mean if (weights := self.own_weights) else 1.0
