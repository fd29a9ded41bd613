"""Sharing a row among the leaves (Algorithm 28.8)."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import apply
from fastnn._engine.dense import Dense
from fastnn._engine.encoder import Recipe, encode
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

    def record_credits(self, x: Buffer, leaves: Sequence[int]) -> Buffer:
        """Those of these leaves, for a tree with some cut."""
        is_cut = self.children[:, 0] >= 0
        widths = self.half_widths[is_cut]
        positions = Dense(self.normals[is_cut].T, -self.offsets[is_cut])(x.step, x)
        if (is_hard := widths <= 0).any():  # it puts a row at one end of a ramp of half-width 1
            ends = 2 * apply(Function.STEP, positions) - 1
            positions = ends * (1.0 * is_hard) + positions * (1.0 * ~is_hard)
        slopes = 0.5 / np.where(is_hard, 1, widths)

        def factors(turns: Sequence[tuple[int, int]]) -> Buffer:
            cuts, sides = np.transpose(turns)
            slope, offset = sides * slopes[cuts], np.where(sides, 0.5, 1)
            ramps = Recipe(cuts, slope=slope, offset=offset, high=1, fill=np.nan)
            return encode(x.step, positions, ramps.as_array())

        paths = self._paths()
        # A path that has ended gets factors of 1.
        levels = zip_longest(*(paths[leaf] for leaf in leaves), fillvalue=(0, 0))
        return functools.reduce(operator.mul, map(factors, levels))

    def _paths(self) -> list[list[tuple[int, int]]]:
        """For each leaf, the numbers of the cuts above it and its side of each, as -1 or 1."""
        paths: dict[int, list[tuple[int, int]]] = {0: []}
        for number, node in enumerate(np.flatnonzero(self.children[:, 0] >= 0).tolist()):
            path, (left, right) = paths.pop(node), self.children[node].tolist()
            paths[left], paths[right] = [*path, (number, -1)], [*path, (number, 1)]
        return [paths[node] for node in sorted(paths)]
