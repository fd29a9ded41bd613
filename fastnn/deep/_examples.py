"""Labelled rows."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from fastnn._kernels.ops import Array
from fastnn._steps.feed import Feed


class Examples(NamedTuple):
    """Unscaled rows, with a target and perhaps a weight for each row of their table."""

    feed: Feed
    targets: Array
    weights: Array | None

    def at_rows(self, rows: Array) -> Examples:
        """Those with these numbers in their table."""
        return self._replace(feed=replace(self.feed, rows=rows))

    @property
    def total_weight(self) -> float:
        if self.weights is None:
            return self.feed.n_rows
        return float(self.weights[self.feed.rows].sum())
