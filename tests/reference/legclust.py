"""LEGClust as docs/algorithms.md states it, step by step, on sets and full distance matrices."""

from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist

from .entropy import entropy_matrix


def in_order(values, slack):
    """Places by value. A run of values, each within slack(value) of the last, keeps its order."""
    runs, last = [], -np.inf
    for place in np.argsort(values):
        if values[place] - last > slack(values[place]):
            runs.append([])
        runs[-1].append(place)
        last = values[place]
    return [place for run in runs for place in sorted(run)]


class Clustering:
    def __init__(self, X, n_neighbors=20, linkage="ratio", k=3, bandwidth=None, ranking="entropy"):
        P, inverse, counts = np.unique(X, axis=0, return_inverse=True, return_counts=True)
        self.masses = counts / counts.min() if linkage == "ratio" else np.ones(len(P))
        self.inverse = inverse.ravel()
        (n, features), self.D, self.linkage = P.shape, cdist(P, P), linkage
        m = min(n_neighbors, n - 1)
        self.near = np.array([in_order(row, lambda d: 1e-9 * d)[1 : m + 1] for row in self.D])
        formula = (
            2 * P.std(axis=0, ddof=1).mean() * (4 / ((features + 2) * n)) ** (1 / (features + 4))
        )
        self.bandwidth = bandwidth or max(formula, np.median(self.D[range(n), self.near[:, -1]]))
        self.layers = self.near
        if ranking == "entropy" and m > 1:
            H = entropy_matrix(P, self.near, self.bandwidth, cross_only=True)
            order = [in_order(row, lambda _: 1e-10) for row in H]
            self.layers = np.take_along_axis(self.near, np.array(order), axis=1)

        self.labels, self.log = np.arange(n), []
        self._merge_shortest_first(
            (i, j) for i, j in enumerate(self.layers[:, 0]) if self.masses[i] < 3
        )
        self._join_by_ratio() if linkage == "ratio" else self._join_by_layers(k)
        self._merge_shortest_first(combinations(range(n), 2))
        if linkage == "ratio":
            self._reorder()

    def _merge(self, i, j):
        if self.labels[i] != self.labels[j]:
            self.labels[self.labels == self.labels[j]] = self.labels[i]
            self.log.append((i, j))

    def _merge_shortest_first(self, links):
        for link in sorted(links, key=lambda link: self.D[link]):
            self._merge(*link)

    def _links_between(self, n_layers):
        bundles = {}
        for (i, layer), j in np.ndenumerate(self.layers[:, :n_layers]):
            if self.labels[i] != self.labels[j]:
                bundles.setdefault(frozenset(self.labels[[i, j]]), []).append((i, j, layer + 1))
        return bundles

    def _join_by_layers(self, k):
        for n_layers in range(2, self.layers.shape[1] + 1):
            offers = {
                pair: (-len(links), *min((self.D[i, j], i, j) for i, j, _ in links))
                for pair, links in self._links_between(n_layers).items()
                if len(links) >= k
            }
            clusters = set().union(*offers)
            best = {min(offer for pair, offer in offers.items() if c in pair) for c in clusters}
            for *_, i, j in sorted(best):
                self._merge(i, j)

    def _join_by_ratio(self):
        lengths = np.take_along_axis(self.D, self.near, axis=1)
        d = self.D + np.median(lengths[:, :5].mean(axis=1)) / 10
        spacing = np.log(d[range(len(d)), self.near[:, :2][:, -1]])
        sigma = max(np.abs(spacing[self.near[:, :2]] - spacing[:, None]).mean(), 0.02)

        def score(pair, links):
            weights = [min(self.masses[[i, j]]) ** 1.5 / (k * d[i, j] ** 2) for i, j, k in links]
            excess = [max(np.log(d[i, j]) - (spacing[i] + spacing[j]) / 2, 0) for i, j, _ in links]
            total = np.dot(weights, np.exp(-np.square(np.array(excess) / (4 * sigma))))
            smallness = sum(1 / self.masses[self.labels == cluster].sum() for cluster in pair)
            return (total + max(weights)) * smallness**1.5, links[np.argmax(weights)][:2]

        self.d, self.spacing, self.heights = d, spacing, [None] * len(self.log)
        while bundles := self._links_between(12):
            best, link = max(score(*bundle) for bundle in bundles.items())
            self._merge(*link)
            self.heights.append(1 / best)

    def _reorder(self):
        n_first, labels, found = self.heights.count(None), np.arange(len(self.D)), []
        spacing = self.spacing - np.log(self.masses) / 2
        for place, (i, j) in enumerate(self.log):
            sides = [labels == labels[end] for end in (i, j)]
            sizes = np.array([self.masses[own].sum() for own in sides])
            if place == len(self.heights):
                self.heights.append(13 * self.d[i, j] ** 2 / (1 / sizes).sum() ** 1.5)
            sparser = max(np.average(spacing[own], weights=self.masses[own]) for own in sides)
            widest = max(np.average(self.spacing[own], weights=self.masses[own]) for own in sides)
            bonus = np.clip(1.5 * (np.log(self.d[i, j]) - widest - 2), 0, 0.75) * (sizes.min() < 10)
            found.append((sizes.min() >= 3) * sizes.min() ** 0.3 * np.exp(bonus - 2 * sparser))
            labels[sides[1]] = labels[i]
        room = min(self.heights[n_first:], default=1) / max(
            self.d[range(len(labels)), self.layers[:, 0]]
        )
        self.heights[:n_first] = [room * self.d[link] for link in self.log[:n_first]]
        order = np.argsort(np.multiply(found, self.heights), kind="stable")
        self.log = [self.log[place] for place in order]

    def cut(self, n_clusters, least=None):
        n = len(self.D)
        least = least or (max(n // (4 * n_clusters), 1) if self.linkage == "layered" else 3)
        states = [np.arange(n)]
        for i, j in self.log:
            states.append(np.where(states[-1] == states[-1][j], states[-1][i], states[-1]))
        while not (
            fit := [
                t
                for t, s in enumerate(states)
                if sum(np.bincount(s, self.masses) >= least) == n_clusters
            ]
        ):
            least //= 2
        labels = states[fit[-1]]
        kept = set(np.flatnonzero(np.bincount(labels, self.masses) >= least))
        for pair in self.log[fit[-1] :]:
            stays, goes = sorted(labels[list(pair)], key=lambda label: label not in kept)
            if goes not in kept:
                labels = np.where(labels == goes, stays, labels)
        return labels[self.inverse]
