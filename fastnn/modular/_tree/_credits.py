"""Sharing a row among the leaves (Algorithm 28.8)."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import apply, clip, join, take
from fastnn._engine.dense import Dense
from fastnn._kernels.ops import Buffer, Function


def project(X: Array, normal: Array) -> Array:
    """Unlike BLAS, this gives a row the same bits in any company and on any number of threads."""
    return np.einsum("nf,f->n", X, normal)


class Cut(NamedTuple):
    """The hyperplane P(x) = normal · x - offset. Both sides have the rows with |P| < half_width."""

    normal: Array
    offset: float
    half_width: float

    def branches(self, X: Array) -> Iterator[tuple[Array, Array]]:
        """For the left side and then the right, the places of its rows and their credits."""
        position = project(X, self.normal) - self.offset
        if self.half_width > 0:
            right = 0.5 + 0.5 * position.clip(-self.half_width, self.half_width) / self.half_width
        else:
            right = 1.0 * (position >= 0)
        for credits in 1 - right, right:
            places = np.flatnonzero(credits != 0)  # far quicker on booleans
            yield places, credits[places]


class Tree(NamedTuple):
    """An entry for each node, from the root. A leaf's children are -1."""

    children: Array
    normals: Array
    offsets: Array
    half_widths: Array

    def reach(self, X: Array) -> Iterator[tuple[int, Array, Array]]:
        """Each leaf that is reached, by its place among the leaves, with its rows and credits."""
        X, is_leaf = np.ascontiguousarray(X), self.children[:, 0] < 0
        leaf_numbers = np.cumsum(is_leaf) - 1
        pending = [(0, np.arange(len(X)), np.ones(len(X)))]
        while pending:
            node, rows, credits = pending.pop()
            if is_leaf[node]:
                yield int(leaf_numbers[node]), rows, credits
                continue
            cut = Cut(self.normals[node], self.offsets[node], self.half_widths[node])
            sides = zip(self.children[node], cut.branches(X.take(rows, 0)), strict=True)
            pending += [
                (child, rows[places], credits[places] * shares)
                for child, (places, shares) in sides
                if len(places)
            ]

    def record_credits(self, x: Buffer) -> Buffer:
        """Those of every leaf, for a tree with some cut."""
        is_cut = self.children[:, 0] >= 0
        widths, count = self.half_widths[is_cut], int(is_cut.sum())
        positions = Dense(self.normals[is_cut].T, -self.offsets[is_cut])(x.step, x)
        is_soft = 1.0 * (widths > 0)
        ramps = (
            clip(positions / np.where(widths > 0, widths, 1), -1, 1) * (is_soft / 2) + is_soft / 2
        )
        right = apply(Function.STEP, positions) * (1 - is_soft) + ramps
        factors = join([1 - right, right, x.step.like(x, 1) + 1])
        paths: dict[int, list[int]] = {0: []}
        for number, node in enumerate(np.flatnonzero(is_cut).tolist()):
            path, (low, high) = paths.pop(node), self.children[node].tolist()
            paths[low], paths[high] = [*path, number], [*path, count + number]
        levels = zip_longest(*(paths[leaf] for leaf in sorted(paths)), fillvalue=2 * count)
        return functools.reduce(operator.mul, (take(factors, level) for level in levels))
