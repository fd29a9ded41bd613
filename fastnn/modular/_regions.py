"""Task decomposition: a clusterer cuts the rows into regions, one for each expert."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.metrics import pairwise_distances_argmin

from fastnn._base.pools import one_thread
from fastnn._base.tables import distinct_rows, row_blocks
from fastnn._base.types import Array
from fastnn.cluster import LEGClust
from fastnn.modular._foreign import seeded_clone

USUAL_EXPERTS = 2
SPECTRAL_NEIGHBORS = 10
MOST_CLUSTERED = 10_000  # rows, which are plenty to find a few regions
TRIAL_ROWS, TRIAL_ROWS_EACH = 1000, 100  # the fewest for k-means' starts: in all, and per cluster
GLANCE_ROWS = 128
QUERIES = 2**10  # rows at a time, so that Ctrl-C is heard


def make_clusterer(
    clusterer: Any,
    n_experts: int | None,
    n_rows: int,
    n_distinct: int,
    rng: np.random.Generator,
    **placement: Any,
) -> Any:
    """An unfitted clusterer, or None if there is to be one region."""
    if n_experts and n_experts > n_distinct:
        raise ValueError(
            f"n_experts={n_experts} exceeds the {n_distinct} distinct rows (n_samples={n_rows})."
        )
    if 1 in (n_experts, n_distinct):
        return None
    if isinstance(clusterer, str):
        n_experts = n_experts or USUAL_EXPERTS
        clusterer = _named(clusterer, n_experts, n_rows, placement)
    clusterer = seeded_clone(clusterer, rng)
    if n_experts is None:
        return clusterer
    if name := count_setting(clusterer):
        return clusterer.set_params(**{name: int(n_experts)})
    raise ValueError(f"{clusterer!r} cannot be given a number of clusters. Leave n_experts=None.")


def count_setting(clusterer: Any) -> str | None:
    """The one that takes the number of clusters. Some, such as DBSCAN, decide for themselves."""
    return next((n for n in ("n_clusters", "n_components") if n in clusterer.get_params()), None)


def least_rows(n_rows: int, n_regions: int) -> int:
    """A few outliers are not worth an expert."""
    return max(min(30, n_rows // (4 * n_regions)), 1)


def _named(name: str, n_clusters: int, n_rows: int, placement: dict[str, Any]) -> Any:
    if name == "legclust":
        return LEGClust(min_cluster_size=least_rows(n_rows, n_clusters), **placement)
    if name == "kmeans" or n_clusters == n_rows:  # which the spectral solver cannot do
        return KMeans(n_init=4)
    # A graph of neighbours needs no width, which would depend on the dimension, and stays sparse.
    neighbors = min(SPECTRAL_NEIGHBORS, n_rows)
    return SpectralClustering(affinity="nearest_neighbors", n_neighbors=neighbors)


def enough_distinct(X: Array, clusterer: Any, n_experts: int | None) -> Array:
    """The places of the distinct rows, or of some where it matters only that they are enough."""
    if not _is_sampled(clusterer, len(X)):
        some, _ = distinct_rows(X[:GLANCE_ROWS])
        if len(some) >= max(n_experts or 0, 2):
            return some
    return distinct_rows(X)[0]


def _is_sampled(clusterer: Any, n_rows: int) -> bool:
    """A search for neighbours is not linear."""
    return clusterer in ("legclust", "spectral") and n_rows > MOST_CLUSTERED


def rows_to_cluster(clusterer: Any, distinct: Array, rng: np.random.Generator) -> Array | None:
    """A sample of the distinct rows, or None for all."""
    if not _is_sampled(clusterer, len(distinct)):
        return None
    return rng.choice(distinct, MOST_CLUSTERED, replace=False)


@contextmanager
def best_start(k_means: KMeans, X: Array, rng: np.random.Generator) -> Iterator[None]:
    """Among many rows its starts are tried on a sample, and only the best goes on to them all."""
    size = max(TRIAL_ROWS, TRIAL_ROWS_EACH * k_means.n_clusters, len(X) // 10)
    settings = k_means.get_params()
    if len(X) >= 4 * size:
        sample = X[rng.choice(len(X), size, replace=False)]
        if len(enough_distinct(sample, k_means, k_means.n_clusters)) >= k_means.n_clusters:
            with one_thread():
                k_means.set_params(init=clone(k_means).fit(sample).cluster_centers_, n_init=1)
    yield
    k_means.set_params(**settings)


def find_regions(clusterer: Any, X: Array, sample: Array | None = None) -> Array:
    """Each row's region, from 0 for the largest. Noise and unsampled rows go with their nearest."""
    if clusterer is None:
        return np.zeros(len(X), np.intp)
    with one_thread(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Graph is not fully connected")  # so much the better
        labels, rows = np.full(len(X), -1), slice(None) if sample is None else sample
        labels[rows] = clusterer.fit_predict(X[rows])
        is_noise = labels < 0
        if is_noise.any() and not is_noise.all():
            labels[is_noise] = labels[~is_noise][nearest_rows(X[is_noise], X[~is_noise])]
    _, regions, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-sizes, kind="stable"))[regions]


def nearest_rows(asked: Array, known: Array) -> Array:
    middle = np.median(known, axis=0)  # the distances come from dot products
    known, blocks = known - middle, row_blocks(len(asked), 1, QUERIES)
    return np.concatenate([pairwise_distances_argmin(asked[b] - middle, known) for b in blocks])
