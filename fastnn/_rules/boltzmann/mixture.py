"""A mixture of independent units that has the data's modes. Tempering and annealing end at it."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array, Table
from fastnn._engine.resampling import resample


class Mixture(NamedTuple):
    shares: Array
    means: Array
    variances: Array | None = None
    """Only normal units have them."""
    edges: Array | None = None
    """Those of any groups, in which one unit is on."""

    @property
    def n_binary(self) -> int:
        return self.means.shape[1] if self.edges is None else int(self.edges[0])

    def natural_parameters(self) -> tuple[Array, Array | None, Array]:
        """For each unit's log-density, pull * v - precision * v² / 2 + constant."""
        means = self.means.astype(np.float64)
        if self.variances is not None:
            precisions = 1 / self.variances.astype(np.float64)
            constants = (np.log(precisions / math.tau) - means**2 * precisions) / 2
            return means * precisions, precisions, constants
        constants = np.zeros_like(means)
        constants[:, : self.n_binary] = np.log1p(-means[:, : self.n_binary])
        return np.log(means) - constants, None, constants

    def log_joint(self, rows: Table, known: Array | None = None) -> Array:
        """Of each row, or of its `known` entries, with each component."""
        pulls, precisions, constants = self.natural_parameters()
        rows = rows if known is None else rows * known
        total = rows @ pulls.T.astype(rows.dtype) + np.log(self.shares)
        if precisions is not None:
            total -= np.square(rows) @ precisions.T.astype(rows.dtype) / 2
        return total + (constants.sum(axis=1) if known is None else known @ constants.T)

    def beside(self, other: Mixture) -> Mixture:
        """The components of both, with half the mass for each."""
        shares, means = np.r_[self.shares, other.shares] / 2, np.r_[self.means, other.means]
        variances = None if self.variances is None else np.r_[self.variances, other.variances]
        return Mixture(shares, means, variances, self.edges)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Each component gets its share of the rows, to within one."""
        return self.draw_from(rng.permutation(resample(self.shares, count, rng)), rng)

    def draw_from(self, components: Array, rng: np.random.Generator) -> Array:
        means = self.means[components]
        if self.variances is None:
            return draw_states(means, self.edges, rng)
        return (
            means + rng.standard_normal(means.shape, np.float32) * self.variances[components] ** 0.5
        )


def draw_states(means: Array, edges: Array | None, rng: np.random.Generator) -> Array:
    """Binary states with these means, of which one is on in each group."""
    states = rng.random(means.shape, np.float32) < means
    if edges is not None:
        for first, stop in pairwise(edges):
            reached = means[:, first:stop].cumsum(axis=1)
            chosen = (reached[:, :-1] <= rng.random((len(means), 1)) * reached[:, -1:]).sum(axis=1)
            states[:, first:stop] = chosen[:, None] == np.arange(stop - first)
    return states
