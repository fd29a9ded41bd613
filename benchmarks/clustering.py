"""How well LEGClust and its peers find known clusters: ``python -m benchmarks.clustering``.

The score is the adjusted Rand index, without the rows labelled as noise. Everyone keeps one set of
settings, and all but HDBSCAN are told the number of clusters. HDBSCAN's are the best of nine tried
on the published sets.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from genieclust import Genie
from sklearn.cluster import HDBSCAN, SpectralClustering
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin

from fastnn import LEGClust

from . import datasets, shapes
from .tables import markdown

PUBLISHED = (
    "aggregation atom chainlink chameleon_t4_8k compound flame jain lsun pathbased r15 spiral "
    "target wingnut"
)
SEEDS = range(100, 110)  # the `ratio` rule was worked out on other seeds


class WholeHDBSCAN(HDBSCAN):
    """Its noise goes to the nearest cluster, or would count against it as a cluster of its own."""

    def fit_predict(self, X: np.ndarray) -> np.ndarray:
        labels = super().fit_predict(X)
        if (noise := labels < 0).any() and not noise.all():
            labels[noise] = labels[~noise][pairwise_distances_argmin(X[noise], X[~noise])]
        return labels


CLUSTERERS = {
    "LEGClust": LEGClust,
    "Euclidean": lambda k: LEGClust(k, ranking="euclidean"),
    "`layered`": lambda k: LEGClust(k, linkage="layered"),
    "Genie": Genie,
    "HDBSCAN": lambda _: WholeHDBSCAN(min_cluster_size=15, min_samples=5, copy=True),
    "Spectral": lambda k: SpectralClustering(k, affinity="nearest_neighbors", random_state=0),
}
SUGGESTIONS = {"K found": "ratio", "by `layered`": "layered"}


def published() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name in PUBLISHED.split():
        X, labels = datasets.table(f"shapes/{name}.csv")
        yield name, X, labels.astype(int)


def scores(X: np.ndarray, y: np.ndarray) -> list[float]:
    """Return each clusterer's index, and then whether each linkage suggests the true number."""
    k, scored = len(set(y) - {0}), y > 0
    found = [make(k).fit_predict(X) for make in CLUSTERERS.values()]
    indices = [adjusted_rand_score(y[scored], labels[scored]) for labels in found]
    return indices + [
        LEGClust(linkage=rule).fit(X).n_clusters_ == k for rule in SUGGESTIONS.values()
    ]


def rows(title: str, sets: Iterable[tuple[str, np.ndarray, np.ndarray]]) -> Iterator[list[str]]:
    results = defaultdict(list)
    for name, X, y in sets:
        results[name].append(scores(X, y))
    means = {name: np.mean(values, axis=0) for name, values in results.items()}
    yield [title, *CLUSTERERS, *SUGGESTIONS]
    for name, values in (means | {"Mean": np.mean([*means.values()], axis=0)}).items():
        indices, shares = np.split(values, [len(CLUSTERERS)])
        digits = 3 if name == "Mean" else 2
        yield [name, *(f"{v:.{digits}f}" for v in indices), *(f"{v:.0%}" for v in shares)]


def main() -> None:
    warnings.filterwarnings("ignore", "Graph is not fully connected")
    print(markdown(rows("Published", published())), end="\n\n", flush=True)
    print(markdown(rows("Generated", (s for seed in SEEDS for s in shapes.generated(seed)))))


if __name__ == "__main__":
    main()
