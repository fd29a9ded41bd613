"""LEGClust as docs/clustering.md states it, step by step, on sets and full distance matrices."""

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
        P, inverse = np.unique(X, axis=0, return_inverse=True)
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
        self._merge_shortest_first(enumerate(self.layers[:, 0]))
        self._join_by_ratio() if linkage == "ratio" else self._join_by_layers(k)
        self._merge_shortest_first(combinations(range(n), 2))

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
            weights = [1 / (layer * d[i, j] ** 2) for i, j, layer in links]
            excess = [max(np.log(d[i, j]) - (spacing[i] + spacing[j]) / 2, 0) for i, j, _ in links]
            total = np.dot(weights, np.exp(-np.square(np.array(excess) / (4 * sigma))))
            smallness = sum(1 / np.sum(self.labels == cluster) for cluster in pair)
            return (total + max(weights)) * smallness**1.5, links[np.argmax(weights)][:2]

        while bundles := self._links_between(12):
            self._merge(*max(score(*bundle) for bundle in bundles.items())[1])

    def cut(self, n_clusters, least=None):
        n = len(self.D)
        least = least or (max(n // (4 * n_clusters), 1) if self.linkage == "layered" else 3)
        states = [np.arange(n)]
        for i, j in self.log:
            states.append(np.where(states[-1] == states[-1][j], states[-1][i], states[-1]))
        while not (
            fit := [t for t, s in enumerate(states) if sum(np.bincount(s) >= least) == n_clusters]
        ):
            least //= 2
        labels = states[fit[-1]]
        kept = set(np.flatnonzero(np.bincount(labels) >= least))
        for pair in self.log[fit[-1] :]:
            stays, goes = sorted(labels[list(pair)], key=lambda label: label not in kept)
            if goes not in kept:
                labels = np.where(labels == goes, stays, labels)
        return labels[self.inverse]
