"""How right the Boltzmann machines' distributions are: ``python -m benchmarks.generative``."""

import argparse
import time
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit, softmax
from sklearn.cluster import KMeans

from fastnn import RBM, CategoricalRBM, DeepClassifier

from . import N_THREADS, datasets
from .results import binarized
from .tables import markdown

SEEDS, N_SAMPLES = range(6), 2500
Table = Iterator[list[str]]


def span(values: Sequence[float], digits: int) -> str:
    return " to ".join(dict.fromkeys(f"{own:.{digits}f}" for own in (min(values), max(values))))


def two_patterns() -> list[np.ndarray]:
    """Mixed 79 to 21, with a tenth of the bits flipped."""
    rng = np.random.default_rng(0)
    rows = (rng.random((2, 200)) < 0.5)[1 * (rng.random(4000) < 0.21)]
    return np.split(np.float32(rows ^ (rng.random(rows.shape) < 0.1)), 2)


def enumerated(rbm: RBM) -> tuple[np.ndarray, np.ndarray]:
    """Each hidden state's probability, and its visible means."""
    W = rbm.components_.astype(np.float64)
    H = (np.arange(2 ** len(W))[:, None] >> np.arange(len(W))) & 1
    inputs = H @ W + rbm.intercept_visible_
    return softmax(H @ rbm.intercept_hidden_ + np.logaddexp(0, inputs).sum(axis=1)), expit(inputs)


def modes() -> Table:
    """The smaller of two clusters by k-means. A sample's means are in standard errors (rms)."""
    yield ["Data", "Units", "Log-likelihood", "Cluster's rows", "Its mass", "AIS's miss", "Means"]
    for name, (X, held_out) in {"Genomes": datasets.genomes(), "Patterns": two_patterns()}.items():
        clusters = KMeans(2, n_init=3, random_state=0).fit(X.astype(np.float64))
        sizes = np.bincount(clusters.labels_) / len(X)
        for width in 12, 16:
            found = []
            for seed in SEEDS:
                rbm = RBM(width, random_state=seed, n_threads=N_THREADS).fit(X)
                (p, means), log_z = enumerated(rbm), rbm.log_partition("exact")
                mass, mean = p @ (clusters.predict(means) == sizes.argmin()), p @ means
                spread = np.sqrt(np.maximum(mean * (1 - mean), 1e-9))
                gaps = (rbm.sample(N_SAMPLES).mean(axis=0, dtype=np.float64) - mean) / spread
                miss = abs(rbm.log_partition("ais").value - log_z.value)
                found.append(
                    [rbm.score(held_out), mass, miss, np.sqrt(N_SAMPLES * np.mean(gaps**2))]
                )
            scores, masses, misses, noises = np.transpose(found)
            own = f"{sizes.min():.2f}", span(masses, 2), f"{misses.max():.2f}", span(noises, 1)
            yield [name, str(width), span(scores, 1), *own]


def likelihoods() -> Table:
    yield ["Data", "Units", "Log-likelihood", "Independent units", "Seconds"]
    grey, grey_test = datasets.grey_mnist()
    cases = [
        ("Genomes", 100, *datasets.genomes()),
        ("DNA", 256, *datasets.binary_rows("dna")),
        ("Silhouettes", 500, *datasets.binary_rows("silhouettes")),
        ("MNIST, thresholded", 16, *datasets.binary_mnist()),
        ("MNIST, sampled", 256, grey, binarized(grey_test)),
    ]
    for name, width, X, held_out in cases:
        start = time.perf_counter()
        models = [RBM(width, random_state=seed, n_threads=N_THREADS).fit(X) for seed in SEEDS[:3]]
        seconds, on = (time.perf_counter() - start) / 3, (X.sum(axis=0) + 1) / (len(X) + 2)
        plain = np.log(np.where(held_out, on, 1 - on)).sum(axis=1).mean()
        scores = span([own.score(held_out) for own in models], 1)
        yield [name, str(width), scores, f"{plain:.1f}", f"{seconds:.1f}"]


def samples() -> Table:
    """A network names the digits. The means' gap is the rms over the columns."""
    yield ["Measure", "Samples", "Held-out rows"]
    (X, held_out), common = datasets.genomes(), {"n_threads": N_THREADS}

    def gap(rows: np.ndarray) -> float:
        return np.sqrt(np.mean(np.square(rows.mean(axis=0) - X.mean(axis=0))))

    drawn = [RBM(100, random_state=seed, **common).fit(X).sample(len(X)) for seed in SEEDS]
    yield [
        "Genomes, 100 units: the means' gap",
        span([*map(gap, drawn)], 3),
        f"{gap(held_out):.3f}",
    ]
    X, held_out = datasets.binary_mnist()
    reader = DeepClassifier((256,), max_iter=10, random_state=0, **common)
    reader.fit(X, datasets.mnist_labels()[0])
    drawn = [RBM(random_state=seed, **common).fit(X).sample(N_SAMPLES) for seed in SEEDS]
    *shares, own = (100 * np.bincount(reader.predict(V)) / len(V) for V in (*drawn, held_out))
    for name, end in ("rarest", np.min), ("commonest", np.max):
        yield [f"MNIST, 256 units: the {name} digit, %", span(end(shares, 1), 1), f"{end(own):.1f}"]


def planted(n_states: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """5,000 rows of a Potts model with 30 sites and 20 coupled pairs, and flags of those pairs."""
    is_pair = np.zeros((30, 30), bool)
    is_pair[tuple(rng.permutation(np.transpose(np.triu_indices(30, 1)))[:20].T)] = True
    J = rng.normal(0, 0.7, (30, 30, n_states, n_states)) * is_pair[..., None, None]
    J, fields = J + J.transpose(1, 0, 3, 2), rng.normal(size=(30, n_states))
    X = rng.integers(n_states, size=(5000, 30))
    for site in np.tile(np.arange(30), 50):
        logits = fields[site] + sum(
            J[k, site, X[:, k]] for k in np.flatnonzero(J[site].any((1, 2)))
        )
        X[:, site] = (logits + rng.gumbel(size=(len(X), n_states))).argmax(axis=1)
    return X, is_pair


def proteins() -> Table:
    yield ["Measure", "Result"]
    X, weights, common = datasets.ww(), datasets.ww_weights(), {"n_threads": N_THREADS}
    scores = [
        CategoricalRBM(hidden="drelu", random_state=seed, **common)
        .fit(X, sample_weight=weights)
        .score(X, sample_weight=weights)
        for seed in SEEDS[:3]
    ]
    yield ["WW: weighted training log-likelihood a site", span(np.divide(scores, X.shape[1]), 2)]
    for n_states in 4, 21:
        hits = []
        for seed in SEEDS[:3]:
            X, is_pair = planted(n_states, np.random.default_rng(seed))
            found = CategoricalRBM(hidden="drelu", random_state=seed, **common).fit(X).couplings()
            hits.append(is_pair.flat[np.argsort(-np.triu(found), axis=None)[:20]].mean())
        yield [f"Planted pairs, {n_states} states: the true share of the best 20", span(hits, 2)]


def main() -> None:
    tables = {own.__name__: own for own in (modes, likelihoods, samples, proteins)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    for name in parser.parse_args().only:
        print(markdown([*tables[name]()]), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
