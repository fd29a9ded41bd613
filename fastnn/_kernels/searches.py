"""What a search for neighbours answers, and one that any library's search can stand behind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastnn._base.threads import run_tasks, thread_count
from fastnn._base.types import Array

MOST_POINTS = 2**31 - 1  # they are numbered in int32
MOST_NEIGHBORS = 1000  # a search is quadratic in their number, and the entropy cubic


class Links(NamedTuple):
    """For each query, some points and their distances."""

    targets: Array
    lengths: Array

    @classmethod
    def empty(cls, n: int, k: int) -> Links:
        return cls(np.empty((n, k), np.int32), np.empty((n, k)))

    def taken(self, columns: Array) -> Links:
        return Links(*(np.take_along_axis(array, columns, axis=1) for array in self))


class Ties(NamedTuple):
    """A length ties with the next shorter one within `resolution`, kept between relative limits.

    Only `Search.others` heeds the resolution. From afar, a whole cluster could lie within it.
    """

    least: float = 1e-13
    most: float = 1e-13
    resolution: float = 0.0

    def slack(self, lengths: Array) -> Array:
        return np.clip(self.resolution, self.least * lengths, self.most * lengths)

    def settled(self, links: Links) -> tuple[Links, Array]:
        """Each row by length, and each link's run. Ties take their first length, and rise."""
        targets, lengths = links.taken(np.argsort(links.lengths, axis=1))
        is_first = np.diff(lengths, prepend=-np.inf) > self.slack(lengths)
        runs, tied = is_first.cumsum(axis=1), np.flatnonzero(~is_first.all(axis=1))
        targets[tied] = np.take_along_axis(
            targets[tied], np.lexsort((targets[tied], runs[tied])), 1
        )
        return Links(targets, np.maximum.accumulate(lengths * is_first, axis=1)), runs


class Search(Protocol):
    """Exact neighbours among fixed points, nearest first, and by number where they tie."""

    def others(self, k: int, rows: Array | None = None) -> Links:
        """The k nearest others of each point, or of these."""

    def nearest(self, queries: Array, k: int) -> Links:
        """The k nearest points to each query."""

    def exits(self, labels: Array, rows: Array) -> Links:
        """The nearest point with another label to each of these rows. Its length may be infinite
        if another of the rows, with the same label, has a clearly shorter one."""


Finder = Callable[[Array, int], Links]
"""The k nearest to each query among some of the points, in any order."""


class LibrarySearch(ABC):
    """It asks for a few too many, and for more wherever a tie reaches the last of those."""

    def __init__(self, points: Array, ties: Ties, n_threads: int | None) -> None:
        self._points, self.ties, self._n_threads = points, ties, n_threads
        self._far_ties = ties._replace(resolution=0.0)
        self._last: Any = None

    @abstractmethod
    def _finder(self, points: Array) -> Finder: ...

    @abstractmethod
    def _block_rows(self) -> int:
        """Few enough that Ctrl-C is heard."""

    def _needed(self, k: int) -> Array:
        """The points that can be among anything's k nearest."""
        return np.arange(len(self._points))

    def others(self, k: int, rows: Array | None = None) -> Links:
        rows = np.arange(len(self._points)) if rows is None else rows
        found = self._nearest(self._points[rows], k + 1, self.ties)
        is_own = found.targets == rows[:, None]
        is_own[~is_own.any(axis=1), -1] = True  # enough others are as near
        return Links(*(array[~is_own].reshape(-1, k) for array in found))

    def nearest(self, queries: Array, k: int) -> Links:
        return self._nearest(queries, k, self._far_ties)

    def _nearest(self, queries: Array, k: int, ties: Ties) -> Links:
        if not self._last or self._last[0] != k:
            among = self._needed(k)
            self._last = k, among, self._finder(self._points[among])
        _, among, finder = self._last
        return self._among(among, finder, queries, k, ties)

    def exits(self, labels: Array, rows: Array) -> Links:
        """Two labels differ in some bit."""
        best = Links.empty(len(rows), 1)
        best.lengths.fill(np.inf)
        for bit in range(int(labels.max()).bit_length()):
            sides = labels >> bit & 1
            for side in np.unique(sides[rows]):
                asked, among = np.flatnonzero(sides[rows] == side), np.flatnonzero(sides != side)
                finder = self._finder(self._points[among])
                found = self._among(among, finder, self._points[rows[asked]], 1, self._far_ties)
                both = Links(
                    *(np.c_[new, old[asked]] for new, old in zip(found, best, strict=True))
                )
                if bit:
                    found = self._far_ties.settled(both)[0]
                best.targets[asked], best.lengths[asked] = (array[:, :1] for array in found)
        return best

    def _among(self, among: Array, find: Finder, queries: Array, k: int, ties: Ties) -> Links:
        links, size = Links.empty(len(queries), k), self._block_rows()

        def fill(rows: Array, asked: int = k + 1) -> None:
            found, runs = ties.settled(find(queries[rows], min(asked, len(among))))
            links.targets[rows] = among[found.targets[:, :k]]
            links.lengths[rows] = found.lengths[:, :k]
            if asked < len(among):
                unsure = rows[runs[:, k - 1] == runs[:, -1]]
                for part in filter(len, np.array_split(unsure, 4)):  # so that memory stays level
                    fill(part, 4 * asked)

        blocks = np.split(np.arange(len(queries)), range(size, len(queries), size))
        run_tasks(fill, blocks, thread_count(self._n_threads, len(blocks)))
        return links
