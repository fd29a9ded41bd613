"""How well LEGClust and its peers find known clusters: ``python -m benchmarks.clustering``.

The score is the adjusted Rand index, without the rows labelled as noise. Everyone keeps one set of
settings, and all but HDBSCAN are told the number of clusters. HDBSCAN's are the best of nine tried
on the published sets.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import sklearn.datasets
from genieclust import Genie
from sklearn.cluster import HDBSCAN, SpectralClustering
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin
from sklearn.preprocessing import scale

from fastnn import LEGClust

from . import datasets, shapes
from .tables import markdown

PUBLISHED = (
    "aggregation atom chainlink chameleon_t4_8k compound flame jain lsun pathbased r15 spiral "
    "target wingnut"
)
MORE = (
    "fcps_engytime fcps_tetra graves_dense graves_fuzzyx graves_zigzag_outliers sipu_a1 sipu_s2 "
    "sipu_s4 wut_cross wut_isolation wut_mk1 wut_mk4 wut_olympic wut_windows wut_z3"
)
# No constant was chosen on these, or on the second list of tables. The rule for rounded columns
# was narrowed so as to leave ctg and letter alone.
UNSEEN = (
    "graves_ring_noisy other_chameleon_t8_8k other_square sipu_unbalance wut_twosplashes wut_x2 "
    "wut_z1"
)
TABLES = "iris wine digits mnist breast_tissue satellite vowels_pb wholesale"
UNSEEN_TABLES = "breast_cancer olive ctg letter"
IN_ONE_UNIT = "iris", "digits", "satellite", "letter"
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


def published(names: str, folder: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name in names.split():
        X, labels = datasets.table(f"{folder}/{name}.csv")
        yield name, X, labels.astype(int)


def tables(names: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Unlike columns are z-scored. MNIST is 50 principal components of its first 10,000 rows."""
    for name in names.split():
        if name == "mnist":
            X = PCA(50, random_state=0).fit_transform(np.float64(datasets.grey_mnist()[0][:10_000]))
            y = datasets.mnist_labels()[0][:10_000]
        else:
            folder = "more_shapes" if name == "wholesale" else "tabular"
            load = getattr(sklearn.datasets, f"load_{name}", None)
            X, y = load(return_X_y=True) if load else datasets.table(f"{folder}/{name}.csv")
            X = X if name in IN_ONE_UNIT else scale(np.float64(X))
        yield name, X, np.unique(y, return_inverse=True)[1] + 1


def scores(X: np.ndarray, y: np.ndarray) -> list[float]:
    """Return each clusterer's index, and then whether LEGClust suggests the true number."""
    k, scored, own = len(set(y) - {0}), y > 0, LEGClust().fit(X)
    found = [*(make(k).fit_predict(X) for make in CLUSTERERS.values()), own.labels_]
    return [adjusted_rand_score(y[scored], each[scored]) for each in found] + [own.n_clusters_ == k]


def rows(title: str, sets: Iterable[tuple[str, np.ndarray, np.ndarray]]) -> Iterator[list[str]]:
    results = defaultdict(list)
    for name, X, y in sets:
        results[name].append(scores(X, y))
    means = {name: np.mean(values, axis=0) for name, values in results.items()}
    yield [title, *CLUSTERERS, "Own K", "K found"]
    for name, values in (means | {"Mean": np.mean([*means.values()], axis=0)}).items():
        indices, shares = np.split(values, [-1])
        digits = 3 if name == "Mean" else 2
        yield [name, *(f"{v:.{digits}f}" for v in indices), *(f"{v:.0%}" for v in shares)]


def main() -> None:
    warnings.filterwarnings("ignore", "Graph is not fully connected")
    for title, sets in {
        "Unseen shapes": published(UNSEEN, "more_shapes"),
        "Unseen tables": tables(UNSEEN_TABLES),
        "Shapes": chain(published(PUBLISHED, "shapes"), published(MORE, "more_shapes")),
        "Tables": tables(TABLES),
        "Generated": (own for seed in SEEDS for own in shapes.generated(seed)),
    }.items():
        print(markdown(rows(title, sets)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
