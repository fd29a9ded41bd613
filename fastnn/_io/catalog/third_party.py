"""The parts of scikit-learn that our own options create, and its plain splitters.

Only public attributes are stored. Where a class has private ones, a tiny fit by the installed
scikit-learn makes them.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import model_selection as splitters
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import StandardScaler

from fastnn._base.checks import FLAG, Allowed, integer
from fastnn._base.pools import one_thread
from fastnn._estimator import fields as f
from fastnn._estimator.fields import floats, maybe, need
from fastnn._io.catalog.entry import Entry


def _prime_dummy(model: Any, fitted: dict[str, Any]) -> None:
    model.fit([None] * len(fitted["classes_"]), fitted["classes_"])


@functools.cache
def _private_to_k_means() -> dict[str, Any]:
    with one_thread():
        tiny = KMeans(1, n_init=1, random_state=0).fit(np.zeros((1, 1)))
    return {name: value for name, value in vars(tiny).items() if name.startswith("_")}


def _prime_k_means(model: Any, fitted: dict[str, Any]) -> None:
    centers = fitted["cluster_centers_"] = np.ascontiguousarray(fitted["cluster_centers_"])
    vars(model).update(_private_to_k_means(), _n_features_out=len(centers))


@f.described("matrix")
def _affinities(value: Any, sizes: f.Sizes) -> None:
    need(sparse.issparse(value) or isinstance(value, np.ndarray), "must be a matrix")
    need(value.shape == (sizes["rows"],) * 2, "must have a row and a column for each label")


@f.described("a count, or one for each feature")
def _counts(value: Any, sizes: f.Sizes) -> None:
    for_each = f.array((np.int64, np.float32, np.float64), "features")
    (for_each if isinstance(value, np.ndarray) else f.NUMBER)(value, sizes)


def _statistics_are_there(model: Any) -> None:
    settings = model.with_mean, model.with_std, model.copy
    need(all(map(FLAG.accepts, settings)), "the settings must be True or False.")
    need(model.mean_ is not None or not model.with_mean, "mean_ is missing.")
    need(model.scale_ is not None or not model.with_std, "scale_ is missing.")


INPUT = {"n_features_in_": f.size("features"), "feature_names_in_": f.feature_names}
FOLDS = "n_splits shuffle random_state"
SHUFFLES = "n_splits test_size train_size random_state"

ENTRIES = {
    "sklearn.DummyClassifier": Entry(
        DummyClassifier,
        INPUT
        | {
            "classes_": f.labels("classes"),
            "class_prior_": floats("classes"),
            "n_classes_": f.size("classes"),
            "n_outputs_": f.scalar(integer(1, 1)),
            "sparse_output_": f.scalar(Allowed(lambda value: value is False, "False")),
        },
        optional=INPUT,
        prime=_prime_dummy,
        settings="strategy random_state constant",
    ),
    "sklearn.KMeans": Entry(
        KMeans,
        INPUT
        | {
            "cluster_centers_": floats("clusters", "features"),
            "labels_": f.integers("rows", below="clusters"),
            "inertia_": f.NUMBER,
            "n_iter_": f.TALLY,
        },
        prime=_prime_k_means,
        settings="n_clusters init n_init max_iter tol verbose random_state copy_x algorithm",
    ),
    "sklearn.SpectralClustering": Entry(
        SpectralClustering,
        INPUT | {"labels_": f.integers("rows", below="rows"), "affinity_matrix_": _affinities},
        settings="""n_clusters eigen_solver n_components random_state n_init gamma affinity
        n_neighbors eigen_tol assign_labels degree coef0 kernel_params n_jobs verbose""",
    ),
    "sklearn.StandardScaler": Entry(
        StandardScaler,
        INPUT
        | {
            "mean_": maybe(floats("features")),
            "var_": maybe(f.reports("features")),
            "scale_": maybe(floats("features", positive=True)),
            "n_samples_seen_": _counts,
        },
        [_statistics_are_there],
        settings="copy with_mean with_std",
    ),
    "sklearn.FrozenEstimator": Entry(FrozenEstimator, settings="estimator"),
    "sklearn.KFold": Entry(splitters.KFold, settings=FOLDS),
    "sklearn.StratifiedKFold": Entry(splitters.StratifiedKFold, settings=FOLDS),
    "sklearn.ShuffleSplit": Entry(splitters.ShuffleSplit, settings=SHUFFLES),
    "sklearn.StratifiedShuffleSplit": Entry(splitters.StratifiedShuffleSplit, settings=SHUFFLES),
    "sklearn.TimeSeriesSplit": Entry(
        splitters.TimeSeriesSplit, settings="n_splits max_train_size test_size gap"
    ),
    "sklearn.LeaveOneOut": Entry(splitters.LeaveOneOut, settings=""),
}
