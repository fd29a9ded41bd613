"""The native search: a k-d tree, and how coarsely its coordinates may be rounded."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.cached import cached_property
from fastnn._base.threads import WORK_PER_TASK, run_tasks, thread_count
from fastnn._base.types import Array
from fastnn._kernels.native._core import Kernels, Searcher, build_tree
from fastnn._kernels.searches import Links, Ties

TWIG, SCANNED, ALL_EQUAL, UNSETTLED = 16, 8, -1, -2  # as in src/tree.hpp and src/nearest.hpp
DOT_FEATURES = 5  # from here on, products are quicker than differences
FARTHEST = 1e12  # a query's rounded coordinates, from where every point is a candidate


class Tree(NamedTuple):
    points: Array
    """In the tree's order, and then `SCANNED` rows that may be read but are never used."""
    rows: Array
    nodes: Array
    boxes: Array

    @classmethod
    def of(cls, X: Array) -> Tree:
        (n, features), n_nodes = X.shape, 2 * -(-len(X) // TWIG) - 1
        points, rows = np.empty((n + SCANNED, features)), np.arange(n, dtype=np.int32)
        points[:n], points[n:] = X, X[0]
        nodes, boxes = np.zeros((n_nodes, 4), np.int64), np.zeros((n_nodes, 2, features))
        build_tree(points, rows, nodes, boxes, np.empty(2 * n))
        return cls(points, rows, nodes, boxes)


class Rounding(NamedTuple):
    """A square t² from a query q is off by at most `relative` t² + `noise` ‖q‖² + `floor`."""

    dtype: type
    by_dots: bool
    relative: float
    noise: float
    floor: float

    @classmethod
    def suiting(cls, tree: Tree, center: Array) -> Rounding:
        """The quickest that blurs few twigs, since all the points in those become candidates."""
        features, n = len(center), len(tree.rows)
        sizes = tree.nodes[:, 1] - tree.nodes[:, 0]
        twigs = tree.boxes[(tree.nodes[:, 2] == 0) & (sizes > 1) & (tree.nodes[:, 3] != ALL_EQUAL)]
        widths, norms = (
            np.einsum("ij,ij->i", x, x) for x in (twigs[:, 1] - twigs[:, 0], twigs[:, 0] - center)
        )
        error = (3 * features + 20) * 2.0**-24
        # Rounded coordinates move t by δ = 2⁻²³ ‖q‖, and 2 t δ <= 2⁻¹² t² + 2¹² δ².
        forms = [cls(np.float32, False, error + 2.0**-12, 2.0**-33, 1e-33)]
        if features >= DOT_FEATURES:
            forms.insert(0, cls(np.float32, True, error, error, 1e-33))
        for form in forms:
            blurred = np.count_nonzero(form.noise * norms + form.floor > 1e-3 * widths)
            if form.relative < 0.01 and (TWIG * blurred) ** 2 <= 16 * n:
                return form
        return cls.finest(features)

    @classmethod
    def finest(cls, features: int) -> Rounding:
        return cls(np.float64, False, (3 * features + 20) * 2.0**-53, 0.0, 1e-300)


class RoundedTree:
    """A tree in one rounding, which gives queries the same."""

    def __init__(
        self, tree: Tree, center: Array, rounding: Rounding, ties: Ties, instruction_set: str
    ) -> None:
        self._center, self._is_double = center, rounding.dtype is np.float64
        rounded, growth = self._round(tree.points), 1 / (1 - rounding.relative)
        norms = np.einsum("ij,ij->i", rounded, rounded, dtype=float) if rounding.by_dots else ()
        self._searcher = Searcher(
            Kernels(instruction_set, self._is_double),
            tree.points,
            rounded,
            self._round(tree.boxes),
            np.asarray(norms, rounding.dtype),
            tree.rows,
            tree.nodes,
            *_leaf_and_bands(len(center)),
            growth,
            growth * rounding.noise,
            growth * rounding.floor,
            ties,
        )

    def _round(self, values: Array) -> Array:
        if self._is_double:
            return values
        return np.subtract(values, self._center, out=np.empty(values.shape, np.float32))

    def fill(
        self, links: Links, places: Array, outputs: Array, queries: Array | None, hiding: Any
    ) -> None:
        if queries is None:
            return self._searcher.fill(*links, places, outputs, None, hiding)
        exact = queries[places]
        rounded = exact if self._is_double else self._round(exact.clip(-FARTHEST, FARTHEST))
        return self._searcher.fill(*links, np.arange(len(exact)), outputs, (exact, rounded), hiding)


class TreeSearch:
    """For points whose coordinates are at most 1, and queries whose squares are finite."""

    def __init__(self, X: Array, ties: Ties, n_threads: int | None, instruction_set: str) -> None:
        self.tree, self._n_threads = Tree.of(X), n_threads
        sample = np.sort(self.tree.points[: len(X) : len(X) // 100 + 1], axis=0)
        center = sample[len(sample) // 2]
        self._rounded = partial(
            RoundedTree, self.tree, center, ties=ties, instruction_set=instruction_set
        )
        self._quick = self._rounded(Rounding.suiting(self.tree, center))

    @cached_property
    def _fine(self) -> RoundedTree:
        return self._rounded(Rounding.finest(self.tree.points.shape[1]))

    def _places_of(self, rows: Array) -> tuple[Array, Array]:
        """Where some rows are in the tree, in its order, and which of them each is."""
        outputs = np.full(len(self.tree.rows), -1, np.int32)
        outputs[rows] = np.arange(len(rows))
        places = np.flatnonzero(outputs[self.tree.rows] >= 0)
        return places, outputs[self.tree.rows[places]]

    def others(self, k: int, rows: Array | None = None) -> Links:
        every = np.arange(len(self.tree.rows)), self.tree.rows
        places, outputs = every if rows is None else self._places_of(rows)
        return self._fill(Links.empty(len(places), k), places, outputs)

    def nearest(self, queries: Array, k: int) -> Links:
        tree = Tree.of(queries)  # neighbouring lanes must hold neighbouring queries
        places = np.arange(len(queries))
        return self._fill(Links.empty(len(queries), k), places, tree.rows, tree.points)

    def exits(self, labels: Array, rows: Array) -> Links:
        """A few twigs give each label a radius, which stops the rest early."""
        places, outputs = self._places_of(rows)
        links, radii = Links.empty(len(rows), 1), np.full(labels.max() + 1, np.inf)
        labels = labels[self.tree.rows].astype(np.int32)
        changes, (begins, ends) = np.r_[0, np.cumsum(np.diff(labels) != 0)], self.tree.nodes.T[:2]
        owners = np.where(changes[ends - 1] == changes[begins], labels[begins], -1)
        twigs, is_left = np.arange(len(places)) // TWIG, np.ones(len(places), bool)
        for stride in 256, 16, 1:
            turn = np.flatnonzero(is_left & (twigs % stride == 0))
            self._fill(links, places[turn], outputs[turn], hiding=(labels, owners, radii))
            np.minimum.at(radii, labels[places[turn]], links.lengths[outputs[turn], 0])
            is_left[turn] = False
        return links

    def _fill(
        self,
        links: Links,
        places: Array,
        outputs: Array,
        queries: Array | None = None,
        hiding: tuple[Array, Array, Array] | None = None,
    ) -> Links:
        (n, features), k = self.tree.points.shape, links.targets.shape[1]
        scanned = min(n, (k + 10) * 4 << min(features * 2 // 3, 30))
        size = 128 * max(1, WORK_PER_TASK // (128 * (scanned * (features + 4) + 20 * k * (k + 20))))

        def fill(start: int) -> None:
            part = slice(start, start + size)
            self._quick.fill(links, places[part], outputs[part], queries, hiding)
            if len(left := start + np.flatnonzero(links.targets[outputs[part], 0] == UNSETTLED)):
                self._fine.fill(links, places[left], outputs[left], queries, hiding)

        starts = range(0, len(places), size)
        run_tasks(fill, starts, thread_count(self._n_threads, len(starts)))
        return links


def _leaf_and_bands(features: int) -> tuple[int, int]:
    """As boxes rule out less, more points are scanned for each test, by more queries at once."""
    return (32, 2) if features <= 4 else (64, 4) if features <= 10 else (256, 8)
