"""Fitting the mixture. It is small, and sees only a sample of the rows, so this is NumPy's work."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from fastnn._base.cached import cached_property
from fastnn._base.pools import one_thread
from fastnn._base.types import Array, Table
from fastnn._rules.boltzmann.mixture import Mixture

ROWS, MOST_COMPONENTS = 2048, 16  # more rows change little
MOST_MODES = 128
NARROW = 0.002  # an overlap
FEWEST_ROWS = 8  # of a component, on average
K_MEANS_STEPS, EM_STEPS = 4, 8
PRIOR_ROWS = 1.0  # each component is drawn toward all the rows, as if it had so many more of them
FEWEST_CROSSINGS = 1e-6  # for each step of the walk, between components that count as joined
SPARSE, FEW_ENTRIES = 1 / 32, 2**18  # the density under which the rows of a larger table go as CSR


class Separation(NamedTuple):
    overlap: float
    """About the share of the rows that lie between the two best separated sets of components."""
    cut_off: float
    """The share of the rows that the walk cannot reach from the largest set."""
    n_islands: int
    """The sets that it cannot go between."""


@dataclass
class MixtureFit:
    """With `noise`, the units are normal, and that is the least variance of each.

    BLAS is held to one thread, since its others would go on spinning while the engine trains.
    """

    rows: Array
    edges: Array | None = None
    noise: Array | float | None = None
    known: Array | None = None

    @cached_property
    def _factor(self) -> Table:
        """The rows, as their products are quickest."""
        rows = self.rows
        if self.noise is not None or self.known is not None or rows.size <= FEW_ENTRIES:
            return rows
        if np.count_nonzero(flags := rows != 0) > SPARSE * rows.size:
            return rows
        places = np.divmod(np.flatnonzero(flags), rows.shape[1])
        return csr_array((rows[places], places), rows.shape)

    @one_thread()
    def mixture(self, rng: np.random.Generator, most: int = MOST_COMPONENTS) -> Mixture:
        """By k-means, and then expectation-maximisation."""
        count = max(min(most, len(self.rows) // FEWEST_ROWS), 1)
        whole = self.independent()
        if count == 1:
            return whole
        mixture = self._maximize(self._clusters(count, rng), whole)
        for _ in range(EM_STEPS):
            mixture = self._maximize(softmax(self._log_joint(mixture), axis=0), whole)
        return mixture

    def refined(self, mixture: Mixture, overlap: float, rng: np.random.Generator) -> Mixture:
        """One with more components, if the rows have more far modes than this has."""
        if len(mixture.shares) < MOST_COMPONENTS or overlap > NARROW:
            return mixture
        finer = self.mixture(rng, MOST_MODES)
        _, cut_off, n_islands = self.separation(finer)
        return finer if n_islands > MOST_COMPONENTS and cut_off > 0.5 else mixture

    def independent(self) -> Mixture:
        width = self.rows.shape[1]
        prior = Mixture(np.ones(1), np.zeros((1, width)), np.ones((1, width)))
        if self.noise is None:
            prior = Mixture(np.ones(1), np.full((1, width), 0.5), None, self.edges)
            if self.edges is not None:
                sizes = np.diff(self.edges)
                prior.means[0, prior.n_binary :] = 1 / sizes.repeat(sizes)
        return self._maximize(np.ones((1, len(self.rows))), prior)

    @one_thread()
    def separation(self, mixture: Mixture) -> Separation:
        """Both come from a walk from component to row to component.

        One that has learned a few rows by heart would stand apart, and is left out.
        """
        counts = mixture.shares >= min(FEWEST_ROWS / len(self.rows), mixture.shares.max())
        memberships = softmax(self._log_joint(mixture)[counts], axis=0)
        memberships /= np.sqrt(memberships.sum(axis=1, keepdims=True) + 1e-12)
        walk = memberships @ memberships.T
        islands = connected_components(csr_array(walk > FEWEST_CROSSINGS, dtype=float))[1]
        gap = 1 - np.r_[0, np.linalg.eigvalsh(walk)][-2]
        shares = np.bincount(islands, mixture.shares[counts] / mixture.shares[counts].sum())
        return Separation(float(gap), float(1 - shares.max()), len(shares))

    def _log_joint(self, mixture: Mixture) -> Array:
        """A row for each component, like all memberships here: NumPy is slow across short rows."""
        return np.ascontiguousarray(mixture.log_joint(self._factor, self.known).T)

    def _maximize(self, memberships: Array, prior: Mixture) -> Mixture:
        """Components with less than half a row are dropped."""
        by_component = memberships[memberships.sum(axis=1) >= 0.5].astype(self.rows.dtype)
        sizes = by_component.sum(axis=1, dtype=np.float64)
        rows = self._factor if self.known is None else self.rows * self.known
        counts = PRIOR_ROWS + (sizes[:, None] if self.known is None else by_component @ self.known)
        means = (by_component @ rows + PRIOR_ROWS * prior.means) / counts
        if prior.variances is None:
            return Mixture(sizes / sizes.sum(), means.clip(1e-6, 1 - 1e-6), None, self.edges)
        squares = by_component @ np.square(rows) + PRIOR_ROWS * (prior.variances + prior.means**2)
        variances = np.maximum(squares / counts - means**2, np.asarray(self.noise))
        return Mixture(sizes / sizes.sum(), means, variances)

    def _clusters(self, count: int, rng: np.random.Generator) -> Array:
        """Flags of each one's rows, from the start of Arthur and Vassilvitskii (2007)."""
        rows, factor, lengths = self.rows, self._factor, np.einsum("ij,ij->i", self.rows, self.rows)
        centres, nearest = [rows[rng.integers(len(rows))]], np.inf
        while len(centres) < count:
            gaps = lengths - 2 * (factor @ centres[-1]) + centres[-1] @ centres[-1]
            nearest = np.minimum(nearest, np.maximum(gaps, 1e-9, dtype=np.float64))
            centres.append(rows[rng.choice(len(rows), p=nearest / nearest.sum())])
        means = np.array(centres)
        for _ in range(K_MEANS_STEPS):
            labels = (2 * (factor @ means.T) - np.square(means).sum(axis=1)).argmax(axis=1)
            members = (labels == np.arange(count)[:, None]).astype(rows.dtype)
            means = members @ factor / np.maximum(members.sum(axis=1, keepdims=True), 1)
        return members
