"""A mixture of independent units that has the data's modes. Tempering and annealing end at it.

It is small, and is fitted once to a sample of the rows, so this is NumPy's work.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fastnn._base.types import Array
from fastnn._engine.resampling import resample

ROWS, MOST_COMPONENTS = 2048, 16  # more rows change little
FEWEST_ROWS = 8  # of a component, on average
K_MEANS_STEPS, EM_STEPS = 4, 8
PRIOR_ROWS = 1.0  # each component is drawn toward all the rows, as if it had so many more of them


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

    def log_joint(self, rows: Array, known: Array | None = None) -> Array:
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


class MixtureFit(NamedTuple):
    """With `noise`, the units are normal, and that is the least variance of each."""

    rows: Array
    edges: Array | None = None
    noise: Array | float | None = None
    known: Array | None = None

    def mixture(self, rng: np.random.Generator, most: int = MOST_COMPONENTS) -> Mixture:
        """By k-means, and then expectation-maximisation."""
        count = max(min(most, len(self.rows) // FEWEST_ROWS), 1)
        whole = self.independent()
        if count == 1:
            return whole
        mixture = self._maximize(np.eye(count)[self._clusters(count, rng)], whole)
        for _ in range(EM_STEPS):
            mixture = self._maximize(softmax(mixture.log_joint(self.rows, self.known), 1), whole)
        return mixture

    def independent(self) -> Mixture:
        width = self.rows.shape[1]
        prior = Mixture(np.ones(1), np.zeros((1, width)), np.ones((1, width)))
        if self.noise is None:
            prior = Mixture(np.ones(1), np.full((1, width), 0.5), None, self.edges)
            if self.edges is not None:
                sizes = np.diff(self.edges)
                prior.means[0, prior.n_binary :] = 1 / sizes.repeat(sizes)
        return self._maximize(np.ones((len(self.rows), 1)), prior)

    def overlap(self, mixture: Mixture) -> float:
        """About the share of the rows that lie between the two best separated sets of components.

        It is the spectral gap of a walk from component to row to component.
        """
        memberships = softmax(mixture.log_joint(self.rows, self.known), axis=1)
        memberships /= np.sqrt(memberships.sum(axis=0) + 1e-12)
        return float(1 - np.r_[0, np.linalg.eigvalsh(memberships.T @ memberships)][-2])

    def _maximize(self, memberships: Array, prior: Mixture) -> Mixture:
        """Components with less than half a row are dropped."""
        by_component = memberships[:, memberships.sum(axis=0) >= 0.5].T.astype(self.rows.dtype)
        sizes = by_component.sum(axis=1, dtype=np.float64)
        rows = self.rows if self.known is None else self.rows * self.known
        counts = PRIOR_ROWS + (sizes[:, None] if self.known is None else by_component @ self.known)
        means = (by_component @ rows + PRIOR_ROWS * prior.means) / counts
        if prior.variances is None:
            return Mixture(sizes / sizes.sum(), means.clip(1e-6, 1 - 1e-6), None, self.edges)
        squares = by_component @ np.square(rows) + PRIOR_ROWS * (prior.variances + prior.means**2)
        variances = np.maximum(squares / counts - means**2, np.asarray(self.noise))
        return Mixture(sizes / sizes.sum(), means, variances)

    def _clusters(self, count: int, rng: np.random.Generator) -> Array:
        """From the start of Arthur and Vassilvitskii (2007)."""
        rows, lengths = self.rows, np.einsum("ij,ij->i", self.rows, self.rows)
        centres, nearest = [rows[rng.integers(len(rows))]], np.inf
        while len(centres) < count:
            gaps = lengths - 2 * (rows @ centres[-1]) + centres[-1] @ centres[-1]
            nearest = np.minimum(nearest, np.maximum(gaps, 1e-9, dtype=np.float64))
            centres.append(rows[rng.choice(len(rows), p=nearest / nearest.sum())])
        means = np.array(centres)
        for _ in range(K_MEANS_STEPS):
            labels = (2 * (rows @ means.T) - np.square(means).sum(axis=1)).argmax(axis=1)
            members = np.eye(count, dtype=rows.dtype)[labels].T
            means = members @ rows / np.maximum(members.sum(axis=1, keepdims=True), 1)
        return labels
