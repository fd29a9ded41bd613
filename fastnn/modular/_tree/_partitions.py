"""Ways to cut a region in two."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve

from fastnn._base.types import Array
from fastnn.modular._geometry import k_means, principal_axis, spread_centers
from fastnn.modular._tree._credits import Cut, project

SMALLEST_SIDE = 0.2  # as a share of the rows, which keeps the depth logarithmic
SHRINKAGE = 0.01  # of the scatter toward a sphere, for regions with few rows or flat columns
# The share of the discriminant's variance that must lie between classes. Below it the direction is
# chance, and favours a region's thinnest side, so that the cuts would shave off parallel slivers.
LEAST_SEPARATION = 0.1
SOM_SHARING = (0.4, 0.3, 0.2, 0.1, 0.05, 0.0, 0.0, 0.0, 0.0, 0.0)


class Region(NamedTuple):
    X: Array
    groups: Array
    """Each row's class, or whether its target is high."""
    weights: Array

    def centered(self) -> Array:
        return self.X - self.weights @ self.X / self.weights.sum()

    def centroids(self) -> tuple[Array, Array]:
        """Each group's mean and total weight."""
        members = (self.groups == np.unique(self.groups)[:, None]) * self.weights
        totals = members.sum(axis=1)
        return members @ self.X / totals[:, None], totals


Plane = tuple[Array, Array]
"""A normal of any length, and a point on the hyperplane."""


def high_targets(targets: Array, weights: Array) -> Array:
    """Two classes for real targets: below and above the mean, along their principal axis."""
    centered = targets - np.average(targets, axis=0, weights=weights)
    return centered @ principal_axis(centered, weights) > 0


def _widest(region: Region, rng: np.random.Generator) -> Plane:
    mean = np.average(region.X, axis=0, weights=region.weights)
    return principal_axis(region.X - mean, region.weights), mean


def _fisher(region: Region, rng: np.random.Generator) -> Plane:
    """The leading discriminant, halfway between the classes on one side and those on the other."""
    rooted, (means, totals) = region.centered(), region.centroids()
    rooted *= np.sqrt(region.weights)[:, None]
    # The total scatter gives the same directions as that within classes, and is zero less often.
    scatter = rooted.T @ rooted
    scatter += (SHRINKAGE * scatter.diagonal().mean() or 1.0) * np.eye(len(scatter))
    deviations = means - np.average(means, axis=0, weights=totals)
    between = np.sqrt(totals)[:, None] * deviations
    directions = solve(scatter, between.T, assume_a="pos")
    separations, mixtures = np.linalg.eigh(between @ directions)
    normal = directions @ mixtures[:, -1]
    is_high = deviations @ normal > 0
    # Among identical rows the scatters are rounding errors, and all classes may fall on one side.
    if separations[-1] <= LEAST_SEPARATION or is_high.all() or not is_high.any():
        return _widest(region, rng)
    sides = [np.average(means[s], axis=0, weights=totals[s]) for s in (is_high, ~is_high)]
    return normal, np.mean(sides, axis=0)


def _hyperplane(region: Region, rng: np.random.Generator) -> Plane:
    """The bisector of the centroids of the two heaviest classes."""
    means, totals = region.centroids()
    return _bisector(means[np.argsort(-totals, kind="stable")[:2]])


def _som(region: Region, rng: np.random.Generator) -> Plane:
    units = spread_centers(region.X, region.weights, 2, rng)
    return _bisector(k_means(region.X, region.weights, units, SOM_SHARING)[0])


def _bisector(points: Array) -> Plane:
    return points[-1] - points[0], points.mean(axis=0)


PARTITIONS: dict[str, Callable[[Region, np.random.Generator], Plane]] = {
    "fisher": _fisher,
    "hyperplane": _hyperplane,
    "som": _som,
}


def find_cut(
    region: Region, partition: str, overlap: float, min_rows: int, rng: np.random.Generator
) -> Cut | None:
    """A cut with at least `min_rows` on each side, and some that the other side does not share.

    If the partition finds none, as when the classes have one mean, the principal axis is tried.
    """
    min_rows = max(min_rows, int(SMALLEST_SIDE * len(region.X)))
    if len(region.X) < 2 * min_rows:
        return None
    for find_plane in PARTITIONS[partition], _widest:
        normal, point = find_plane(region, rng)
        if (length := np.linalg.norm(normal)) > 0:
            normal = normal / length
            if cut := _place(region.X, normal, point @ normal, overlap, min_rows):
                return cut
    return None


def _place(X: Array, normal: Array, wanted: float, overlap: float, min_rows: int) -> Cut | None:
    """Cut in the gap between rows that is nearest the wanted offset, of those that are allowed."""
    positions = np.sort(project(X, normal))
    allowed = positions[min_rows - 1 : len(X) - min_rows + 1]
    gaps = np.flatnonzero(np.diff(allowed) > 1e-9 * np.abs(positions).max())  # beyond rounding
    if not len(gaps):
        return None
    gap = gaps[min(int(np.searchsorted(allowed[gaps + 1], wanted)), len(gaps) - 1)]
    offset = allowed[gap : gap + 2].mean()
    sides = offset - positions[positions < offset][::-1], positions[positions > offset] - offset
    half_width = min(distances[int(overlap * len(distances))] for distances in sides)
    return Cut(normal, offset, half_width if overlap else 0.0)
