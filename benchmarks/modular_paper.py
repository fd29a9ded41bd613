"""The experiment of Santos, Alexandre and Marques de Sá: ``python -m benchmarks.modular_paper``.

Each repetition splits a set into stratified halves, trains on each and tests on the other. Scaling,
clustering, early stopping and the choice of penalty all see the training half alone.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import product

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import ranksums
from sklearn.model_selection import StratifiedKFold

from fastnn import ClusteredModularClassifier, DeepClassifier, LEGClust
from fastnn.modular._regions import least_rows

from . import N_THREADS, datasets
from .tables import markdown

STAND_IN = "ArtificialF2 (generated stand-in)"
FILES = {
    "Breast Tissue": "breast_tissue",
    "CTG": "ctg",
    "Diabetes": "diabetes",
    "Olive": "olive",
    "2VowelsPB": "vowels_pb",
    "Sonar": "sonar",
}
MODELS = "SNN", "K-MNN", "S-MNN", "EC-MNN"
EUCLIDEAN, PLAIN = "EC-MNN, Euclidean", "DeepClassifier()"
SMALLEST = "EC-MNN's smallest region"

# The paper's Tables 4 and 5: the mean error of each of MODELS, in percent.
PUBLISHED = {
    STAND_IN: (19.56, 16.40, 15.32, 14.70),
    "Breast Tissue": (32.75, 58.95, 33.53, 32.79),
    "CTG": (15.70, 22.90, 23.91, 20.67),
    "Diabetes": (23.90, 24.45, 23.96, 23.89),
    "Olive": (5.45, 49.11, 5.20, 4.74),
    "2VowelsPB": (7.51, 7.23, 7.28, 7.25),
    "Sonar": (21.90, 16.14, 23.69, 18.57),
}
# Its Tables 5 and 3: the hidden units of the single network, then of each modular one's experts and
# gate. It does not say which cluster an expert had. Here they are listed by their number of
# classes, most first, and take the clusters from the largest down.
HIDDEN_UNITS = {
    STAND_IN: (20, (18, 18, 18), (18, 18, 16), (20, 12, 14)),
    "Breast Tissue": (22, (10, 12, 12), (4, 14, 6), (12, 12, 3)),
    "CTG": (20, (22, 18, 18, 26), (18, 22, 22, 22), (20, 18, 26, 26)),
    "Diabetes": (15, (10, 12, 10, 12), (18, 12, 10), (14, 18, 12, 16)),
    "Olive": (15, (12, 6, 12, 12), (12, 12, 4, 6), (10, 4, 12, 8)),
    "2VowelsPB": (6, (6, 6, 2), (5, 5, 2), (4, 5, 2)),
    "Sonar": (14, (12, 12, 14), (10, 16, 16), (12, 12, 12)),
}
AS_IN_THE_PAPER = {
    "activation": "tanh",
    "gating": "hard",
    "early_stopping": True,
    "weight_decay": 0.0,
    "standardize": True,
}
# It gives no rate or limit. These leave it to early stopping to end the training.
AS_IN_THE_PAPER |= {"learning_rate": 0.02, "max_iter": 300}

Errors = dict[tuple[str, str], np.ndarray]
"""For a set and a model, each repetition's error in percent."""


def two_regions() -> tuple[np.ndarray, np.ndarray]:
    """Return 222 points as the paper describes its own: three overlapping classes in one region,
    and two of them again in another."""
    centres = [(0, 0), (2, 0.5), (0.7, 2), (7, 7.5), (8.6, 6)]
    groups = np.repeat(np.arange(5), [46, 46, 46, 42, 42])
    X = np.take(centres, groups, axis=0) + np.random.default_rng(0).normal(0, 0.8, (222, 2))
    return X, np.take([0, 1, 2, 1, 0], groups)


def in_the_papers_setting(name: str, _: int) -> dict[str, ClusteredModularClassifier]:
    single, k_means, spectral, entropic = HIDDEN_UNITS[name]

    def modular(units: tuple[int, ...], clusterer: object) -> ClusteredModularClassifier:
        sizes = {"experts": list(units[:-1]), "gate": units[-1]}
        return ClusteredModularClassifier(clusterer=clusterer, **sizes, **AS_IN_THE_PAPER)

    return {
        "SNN": ClusteredModularClassifier(1, hidden_layer_sizes=single, **AS_IN_THE_PAPER),
        "K-MNN": modular(k_means, "kmeans"),
        "S-MNN": modular(spectral, "spectral"),
        "EC-MNN": modular(entropic, LEGClust(linkage="layered")),
        EUCLIDEAN: modular(entropic, LEGClust(linkage="layered", ranking="euclidean")),
    }


def with_defaults(_: str, n_rows: int) -> dict[str, ClusteredModularClassifier | DeepClassifier]:
    by_length = LEGClust(ranking="euclidean", min_cluster_size=least_rows(n_rows, 2))
    return {
        "SNN": ClusteredModularClassifier(1),
        "K-MNN": ClusteredModularClassifier(clusterer="kmeans"),
        "S-MNN": ClusteredModularClassifier(clusterer="spectral"),
        "EC-MNN": ClusteredModularClassifier(),
        EUCLIDEAN: ClusteredModularClassifier(2, clusterer=by_length),
        PLAIN: DeepClassifier(),
    }


def repetition(models: dict, X: np.ndarray, y: np.ndarray, seed: int) -> dict[str, float]:
    counts = dict.fromkeys([*models, SMALLEST], 0)
    for train, test in StratifiedKFold(2, shuffle=True, random_state=seed).split(X, y):
        for name, model in models.items():
            model.set_params(random_state=seed, n_threads=1).fit(X[train], y[train])
            counts[name] += np.count_nonzero(model.predict(X[test]) != y[test])
        counts[SMALLEST] += np.bincount(models["EC-MNN"].regions_).min()
    return {name: 100 * count / len(y) for name, count in counts.items()}


def measure(make_models, sets: dict, repetitions: int) -> Errors:
    tasks = list(product(sets, range(repetitions)))
    results = Parallel(N_THREADS)(
        delayed(repetition)(make_models(name, len(sets[name][1]) // 2), *sets[name], seed)
        for name, seed in tasks
    )
    errors: dict[tuple[str, str], list[float]] = {}
    for (name, _), result in zip(tasks, results, strict=True):
        for model, error in result.items():
            errors.setdefault((name, model), []).append(error)
    return {key: np.array(values) for key, values in errors.items()}


def error_rows(errors: Errors, models: list[str]) -> Iterator[list[str]]:
    def beside(figures: np.ndarray, model: str) -> str:
        return f" / {figures[MODELS.index(model)]:.1f}" if model in MODELS else ""

    yield ["Set", *models, SMALLEST]
    for name, published in PUBLISHED.items():
        ours = [errors[name, model] for model in models]
        cells = zip(ours, models, strict=True)
        texts = (f"{e.mean():.1f} ± {e.std():.1f}{beside(published, m)}" for e, m in cells)
        yield [name, *texts, f"{errors[name, SMALLEST].mean():.0f}%"]
    published = np.mean([PUBLISHED[name] for name in FILES], axis=0)
    means = {model: np.mean([errors[name, model] for name in FILES]) for model in models}
    yield ["Mean of the six", *(f"{e:.2f}{beside(published, m)}" for m, e in means.items()), ""]


def rank_sum_rows(errors: Errors) -> Iterator[list[str]]:
    def verdict(name: str, other: str) -> str:
        statistic, p = ranksums(errors[name, "EC-MNN"], errors[name, other])
        return f"{p:.3f}" + ("" if p >= 0.05 else " better" if statistic < 0 else " worse")

    others = [*MODELS[:-1], EUCLIDEAN]
    yield ["EC-MNN against", *others]
    for name in PUBLISHED:
        yield [name, *(verdict(name, other) for other in others)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=20)
    repetitions, began = parser.parse_args().repetitions, time.perf_counter()
    sets = {STAND_IN: two_regions()}
    sets |= {name: datasets.table(f"tabular/{file}.csv") for name, file in FILES.items()}
    settings = {"The paper's setting": in_the_papers_setting, "Defaults": with_defaults}
    for title, make_models in settings.items():
        errors = measure(make_models, sets, repetitions)
        print(f"\n{title}: percent wrong, ours ± its deviation / the paper's\n")
        print(markdown(error_rows(errors, list(make_models(STAND_IN, 1)))))
        print(f"\nWilcoxon rank-sum p over {repetitions} repetitions\n")
        print(markdown(rank_sum_rows(errors)), flush=True)
    print(f"\n{time.perf_counter() - began:.0f} s in all")


if __name__ == "__main__":
    main()
