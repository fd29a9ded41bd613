"""The `ratio` rule: merge the two clusters whose links are heaviest for their sizes."""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np

from fastnn._base.threads import run_interruptibly
from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled, entry_point
from fastnn.cluster._forest import coarse, root_of
from fastnn.cluster._neighbors import Links

LAYERS = 12
FEWEST = 3  # rows that can be a cluster
DEVIATIONS = 4  # a link that is longer than usual by so many has 1 / e of its weight
LEAST_DEVIATION, MOST_DIMENSIONS = 0.02, 50
END = -1


class Scale(NamedTuple):
    """What lengths are measured against."""

    unit: float
    spacing: Array
    """The log of each point's distance to its second neighbour."""
    deviation: float
    """How much that differs between neighbours: little on a grid or an evenly sampled curve."""
    reach: Array
    """The mean log of each point's distances to its first `LAYERS` neighbours."""
    dimension: float
    """That in which the distances would grow so from the third of those to the last."""

    @classmethod
    def of(cls, links: Links) -> Scale:
        """From links that are still in order of length."""
        unit = max(float(np.median(links.lengths[:, :5].mean(axis=1))), 1e-100)
        spacing = np.log(links.lengths[:, :2].max(axis=1) / unit + 0.1)
        deviation = np.abs(spacing[links.targets[:, :2]] - spacing[:, None]).mean()
        logs = np.log(links.lengths[:, :LAYERS] / unit + 0.1)
        count = logs.shape[1]
        slope = (logs[:, -1] - logs[:, 2]).mean() / np.log(count / 3) if count > 3 else 0.5
        deviation, dimension = max(deviation, LEAST_DEVIATION), 1 / max(slope, 1 / MOST_DIMENSIONS)
        return cls(unit, spacing, float(deviation), logs.mean(axis=1), float(dimension))

    def weight(self, lengths: Array, layer: Array | int) -> Array:
        return 1 / (layer * (lengths / self.unit + 0.1) ** 2)

    def typicality(self, links: Links) -> Array:
        """From 1, for a link no longer than the spacing at its ends, down to 0."""
        excess = np.log(links.lengths / self.unit + 0.1)
        excess -= (self.spacing[:, None] + self.spacing[links.targets]) / 2
        return np.exp(
            np.square(np.maximum(excess, 0, out=excess)) / -((DEVIATIONS * self.deviation) ** 2)
        )


def join_by_ratio(
    parents: Array, layers: Links, masses: Array, scale: Scale
) -> tuple[Array, Array]:
    """Merge all that the links reach. Returns a pair of points and a height for each merge."""
    links = Links(layers.targets[:, :LAYERS], layers.lengths[:, :LAYERS])
    weights = scale.weight(links.lengths, np.arange(1, links.targets.shape[1] + 1))
    if masses.max() > 1:
        weights *= np.minimum(masses[:, None], masses[links.targets]) ** 1.5
    typical = weights * scale.typicality(links)
    index = np.int32 if 2 * links.targets.size < 2**31 else np.int64  # it numbers the bundles too
    targets = np.ascontiguousarray(links.targets, index)
    is_cancelled = np.zeros(1, bool)
    merged, scores = run_interruptibly(
        lambda: _merge(parents, masses, targets, weights, typical, is_cancelled),
        lambda: is_cancelled.fill(True),
    )
    return np.c_[merged // targets.shape[1], targets.ravel()[merged]], 1 / scores


def height_of_one_link(weights: Array, sizes: Array) -> Array:
    return 1 / (weights * (1 / sizes).sum(axis=1) ** 1.5)


class Bundles(NamedTuple):
    """Each cluster's list of the bundles of links between it and one other cluster."""

    first: Array
    last: Array
    following: Array
    other: Array
    total: Array
    strongest: Array
    link: Array


@compiled
def _append(bundles: Bundles, cluster: int, first: int, last: int) -> None:
    if bundles.first[cluster] == END:
        bundles.first[cluster] = first
    else:
        bundles.following[bundles.last[cluster]] = first
    bundles.last[cluster] = last


@compiled
def _add(bundles: Bundles, bundle: int, total: float, strongest: float, link: int) -> None:
    bundles.total[bundle] += total
    if (strongest, -link) > (bundles.strongest[bundle], -bundles.link[bundle]):
        bundles.strongest[bundle], bundles.link[bundle] = strongest, link


@compiled
def _bundle_up(clusters: Array, targets: Array, weights: Array, typical: Array) -> Bundles:
    """Bundles come in twins, one for each end. A point's links to one cluster share theirs."""
    (n, m), size, count = targets.shape, 2 * targets.size, 0
    ends, numbers = np.full((2, n), END, targets.dtype), np.empty((3, size), targets.dtype)
    lists = ends[0], ends[1], numbers[0], numbers[1]
    bundles = Bundles(*lists, np.empty(size), np.empty(size), numbers[2])
    for point in range(n):
        own, start = clusters[point], count
        for layer in range(m):
            other, bundle = clusters[targets[point, layer]], start
            if other == own:
                continue
            while bundle < count and bundles.other[bundle] != other:
                bundle += 2
            for twin, near, far in (bundle, own, other), (bundle + 1, other, own):
                if twin == count:
                    bundles.following[twin], bundles.other[twin] = END, far
                    bundles.total[twin], bundles.strongest[twin], count = 0.0, -1.0, count + 1
                    _append(bundles, near, twin, twin)
                strength = coarse(weights[point, layer])
                _add(bundles, twin, typical[point, layer], strength, point * m + layer)
    return bundles


@compiled
def _best_bundle(
    bundles: Bundles, cluster: int, parents: Array, sizes: Array, seen: Array
) -> tuple[float, int]:
    """The highest score, and its bundle. Bundles that now lead to one cluster become one."""
    bundle, bundles.first[cluster] = bundles.first[cluster], END
    while bundle != END:
        other, following = root_of(parents, bundles.other[bundle]), bundles.following[bundle]
        if seen[other] != END:
            figures = bundles.total[bundle], bundles.strongest[bundle], bundles.link[bundle]
            _add(bundles, seen[other], *figures)
        elif other != cluster:
            seen[other], bundles.other[bundle], bundles.following[bundle] = bundle, other, END
            _append(bundles, cluster, bundle, bundle)
        bundle = following

    top, best, bundle = -1.0, END, bundles.first[cluster]
    while bundle != END:
        other = bundles.other[bundle]
        seen[other], smallness = END, 1 / sizes[cluster] + 1 / sizes[other]
        weight = bundles.total[bundle] + bundles.strongest[bundle]
        score = coarse(weight * smallness * np.sqrt(smallness))
        if score > top or (score == top and other < bundles.other[best]):
            top, best = score, bundle
        bundle = bundles.following[bundle]
    return top, best


@entry_point
def _merge(
    parents: Array,
    masses: Array,
    targets: Array,
    weights: Array,
    typical: Array,
    is_cancelled: Array,
) -> tuple[Array, Array]:
    """The heap holds each cluster's best score as of some earlier time. A pair's score can only
    rise when one of the two has just merged, so the top of the heap bounds every score."""
    n, count = len(parents), 0
    bundles, sizes = _bundle_up(parents, targets, weights, typical), np.bincount(parents, masses)
    seen, keys = np.full(n, END, targets.dtype), np.full(n, -np.inf)
    merged, scores = np.empty(n, np.int64), np.empty(n)
    heap = [(-np.inf, point) for point in range(n) if parents[point] == point]
    while heap and not is_cancelled[0]:
        key, cluster = heapq.heappop(heap)
        while parents[cluster] == cluster and keys[cluster] == key:
            score, bundle = _best_bundle(bundles, cluster, parents, sizes, seen)
            if bundle == END:
                break
            if heap and (-score, cluster) > heap[0]:
                keys[cluster] = -score
                heapq.heappush(heap, (-score, cluster))
                break
            merged[count], scores[count], count = bundles.link[bundle], score, count + 1
            cluster, gone = min(cluster, bundles.other[bundle]), max(cluster, bundles.other[bundle])
            parents[gone], sizes[cluster], keys[cluster] = (
                cluster,
                sizes[cluster] + sizes[gone],
                key,
            )
            _append(bundles, cluster, bundles.first[gone], bundles.last[gone])
    return merged[:count], scores[:count]
