"""Disjoint sets of points. A set's root is its lowest point, whatever order it was merged in."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled, entry_point
from fastnn._kernels.scalar import inlined


class Merges(NamedTuple):
    """For each, the two ends of the link that made it, and that link's length."""

    pairs: Array
    lengths: Array

    @classmethod
    def chained(cls, parts: list[Merges]) -> Merges:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def taken(self, places: Array) -> Merges:
        return Merges(self.pairs.take(places, 0), self.lengths[places])


@compiled
def root_of(parents: Array, point: int) -> int:
    while parents[point] != point:
        parents[point] = parents[parents[point]]
        point = parents[point]
    return point


@entry_point
def roots(parents: Array) -> Array:
    for point in range(len(parents)):
        parents[point] = parents[parents[point]]  # a parent is lower, so it is done already
    return parents


@entry_point
def numbered(parents: Array) -> Array:
    """Each point's set, counted from 0."""
    labels, count = np.empty(len(parents), np.int64), 0
    for point in range(len(parents)):
        labels[point] = count if parents[point] == point else labels[parents[point]]
        count += parents[point] == point
    return labels


@entry_point
def grouped(clusters: Array) -> tuple[Array, Array]:
    """The points by cluster, in their order, and where each cluster begins and the last ends."""
    starts, members = np.cumsum(np.bincount(clusters)), np.empty(len(clusters), np.int64)
    for point in range(len(clusters) - 1, -1, -1):
        starts[clusters[point]] -= 1
        members[starts[clusters[point]]] = point
    return members, np.append(starts, len(clusters))


@entry_point
def join(parents: Array, pairs: Array) -> Array:
    """Merge the sets of each pair in turn, and return which pairs were still apart."""
    was_apart = np.zeros(len(pairs), np.bool_)
    for i in range(len(pairs)):
        a, b = root_of(parents, pairs[i, 0]), root_of(parents, pairs[i, 1])
        parents[max(a, b)], was_apart[i] = min(a, b), a != b
    return was_apart


@entry_point
def binary_tree(pairs: Array) -> tuple[Array, Array]:
    """For a spanning tree's merges: the nodes merged, numbered as in SciPy, and their sizes."""
    n = len(pairs) + 1
    parents, nodes, sizes = np.arange(n), np.arange(n), np.ones(n, np.int64)
    children, child_sizes = np.empty((n - 1, 2), np.int64), np.empty((n - 1, 2), np.int64)
    for i in range(n - 1):
        a, b = root_of(parents, pairs[i, 0]), root_of(parents, pairs[i, 1])
        a, b = min(a, b), max(a, b)
        children[i, 0], children[i, 1] = nodes[a], nodes[b]
        child_sizes[i, 0], child_sizes[i, 1] = sizes[a], sizes[b]
        parents[b], nodes[a], sizes[a] = a, n + i, sizes[a] + sizes[b]
    return children, child_sizes


@entry_point
def absorb(parents: Array, pairs: Array, is_kept: Array) -> None:
    """Merge the sets of each pair in turn, but never two that hold a root which `is_kept`."""
    for i in range(len(pairs)):
        a, b = root_of(parents, pairs[i, 0]), root_of(parents, pairs[i, 1])
        if not (is_kept[a] and is_kept[b]):
            parents[max(a, b)], is_kept[min(a, b)] = min(a, b), is_kept[a] or is_kept[b]


@entry_point
def over_nodes(children: Array, values: Array) -> Array:
    """The sum of the points' values under each node of a binary tree."""
    sums = np.concatenate((values, np.empty(len(children))))
    for i in range(len(children)):
        sums[len(values) + i] = sums[children[i, 0]] + sums[children[i, 1]]
    return sums


@entry_point
def joining_tree(pairs: Array) -> tuple[Array, Array]:
    """A shallow tree of the merges: each point's parent, and the merge that gave it."""
    n = len(pairs) + 1
    parents, sizes, joined = np.arange(n), np.ones(n, np.int64), np.full(n, n)
    for i in range(n - 1):
        a, b = pairs[i, 0], pairs[i, 1]
        while parents[a] != a or parents[b] != b:  # paths stay whole, and sizes keep them short
            a, b = parents[a], parents[b]
        a, b = (a, b) if sizes[a] >= sizes[b] else (b, a)
        parents[b], joined[b], sizes[a] = a, i, sizes[a] + sizes[b]
    return parents, joined


@inlined
def joining_merge(parents: Array, joined: Array, a: int, b: int) -> int:
    """The number of the merge that puts two different points in one set."""
    merge = 0
    while a != b:
        a, b = (a, b) if joined[a] < joined[b] else (b, a)
        a, merge = parents[a], joined[a]
    return merge
