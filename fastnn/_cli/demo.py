"""Networks, clustering and every kernel, on scikit-learn's bundled digits."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from sklearn.datasets import load_digits
from sklearn.decomposition import sparse_encode
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KernelDensity, NearestNeighbors
from sklearn.neural_network import BernoulliRBM, MLPClassifier

import fastnn
from fastnn import kernels
from fastnn._base.types import Array

LAYERS, BATCH, EPOCHS, RATE = (128, 64), 32, 30, 0.1
ALPHA, BANDWIDTH, NEIGHBORS = 0.5, 1.0, 20


class Timed(NamedTuple):
    result: Any
    rate: float


def timed(run: Callable[[], Any], rows: int) -> Timed:
    """The result and rows per second of a second call; the first one warms up and compiles."""
    run()
    time.sleep(0.2)  # thread pools that are done keep spinning for a while
    start = time.perf_counter()
    return Timed(run(), rows / (time.perf_counter() - start))


def report(work: str, outcome: str, ours: Timed, peer: Timed | None = None) -> None:
    beside = f"{peer.rate:>14,.0f}{ours.rate / peer.rate:>7.1f}x" if peer else ""
    print(f"{work:<22}{ours.rate:>12,.0f}{beside:<22}  {outcome}", flush=True)


def demo() -> None:
    config = fastnn.configuration()
    print(
        f"fastnn {config['fastnn']}: {config['backend']} back end, "
        f"{config['instruction_set']} instruction set, up to {config['threads']} threads"
    )
    pixels, digits = load_digits(return_X_y=True)
    pixels = (pixels / 16).astype(np.float32)
    X, X_test, y, y_test = train_test_split(pixels, digits, stratify=digits, random_state=0)
    print(f"Digits: {len(X)} training and {len(X_test)} test images of 8 x 8 pixels\n")

    network = fastnn.DeepClassifier(LAYERS, pretrain=fastnn.RBM(), random_state=0).fit(X, y)
    print(
        f"Pre-trained by RBMs, then fine-tuned: test accuracy {network.score(X_test, y_test):.1%}"
    )

    print(f"\n{'rows per second':<22}{'fastnn':>12}{'scikit-learn':>14}{'ratio':>8}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        show_classifier(X, y, X_test, y_test)
        show_blocks(X)
        show_sparse_code(X)
    show_clustering(X, y, X_test, y_test)
    show_entropies(X, y)
    show_min_max(X, y, X_test, y_test)


def show_classifier(X: Array, y: Array, X_test: Array, y_test: Array) -> None:
    settings: dict[str, Any] = {"batch_size": BATCH, "max_iter": EPOCHS, "random_state": 0}
    model = fastnn.DeepClassifier(LAYERS, **settings)
    counterpart = MLPClassifier(LAYERS, n_iter_no_change=EPOCHS, **settings)
    ours = timed(lambda: model.fit(X, y), EPOCHS * len(X))
    peer = timed(lambda: counterpart.fit(X, y), EPOCHS * len(X))
    accuracies = model.score(X_test, y_test), counterpart.score(X_test, y_test)
    report("DeepClassifier.fit", "accuracy {:.1%} against {:.1%}".format(*accuracies), ours, peer)


def show_blocks(X: Array) -> None:
    def train(kernel: Callable[..., Array], **options: Any) -> Array:
        W = np.random.default_rng(0).normal(0, 0.01, (LAYERS[0], X.shape[1])).astype(np.float32)
        biases = np.zeros(LAYERS[0], np.float32), np.zeros(X.shape[1], np.float32)
        return kernel(
            X, W, *biases, learning_rate=RATE, batch_size=BATCH, seed=0, epochs=EPOCHS, **options
        )

    rows = EPOCHS * len(X)
    counterpart = BernoulliRBM(LAYERS[0], learning_rate=RATE, batch_size=BATCH, n_iter=EPOCHS)
    ours, peer = timed(lambda: train(kernels.cd_k), rows), timed(lambda: counterpart.fit(X), rows)
    report("cd_k", f"squared error {ours.result[0]:.2f} -> {ours.result[-1]:.2f}", ours, peer)
    ours = timed(lambda: train(kernels.tied_backprop, noise="masking", noise_level=0.25), rows)
    report("tied_backprop", f"cross-entropy {ours.result[0]:.1f} -> {ours.result[-1]:.1f}", ours)


def show_sparse_code(X: Array) -> None:
    atoms, rows = X[:128] / np.linalg.norm(X[:128], axis=1, keepdims=True), X[128:]

    def cost(codes: Array) -> float:
        total = np.square(codes @ atoms - rows).sum() / 2 + ALPHA * abs(codes).sum()
        return float(total) / len(rows)

    ours = timed(lambda: kernels.sparse_code(rows, atoms, ALPHA), len(rows))
    peer = timed(lambda: sparse_encode(rows, atoms, alpha=ALPHA), len(rows))
    report(
        "sparse_code", f"cost {cost(ours.result):.4f} against {cost(peer.result):.4f}", ours, peer
    )


def show_clustering(X: Array, y: Array, X_test: Array, y_test: Array) -> None:
    ours = timed(lambda: fastnn.LEGClust(10).fit_predict(X), len(X))
    peer = timed(lambda: AgglomerativeClustering(10).fit_predict(X), len(X))
    scores = (adjusted_rand_score(y, labels) for labels in (ours.result, peer.result))
    report("LEGClust.fit", "adjusted Rand index {:.2f}; Ward's {:.2f}".format(*scores), ours, peer)

    model = fastnn.ClusteredModularClassifier(3, random_state=0)
    ours = timed(lambda: model.fit(X, y), len(X))
    classes = ", ".join(str(len(expert.classes_)) for expert in model.experts_)
    outcome = f"accuracy {model.score(X_test, y_test):.1%} from experts of {classes} classes"
    report("EC-MNN.fit", outcome, ours)


def show_entropies(X: Array, y: Array) -> None:
    # The quadratic entropy is minus the log of the mean density under a window √2 times as wide.
    density = KernelDensity(bandwidth=np.sqrt(2) * BANDWIDTH)
    ours = timed(lambda: kernels.renyi_entropy(X, BANDWIDTH), len(X))
    peer = timed(lambda: -np.log(np.exp(density.fit(X).score_samples(X)).mean()), len(X))
    report("renyi_entropy", f"{ours.result:.3f} nats against {peer.result:.3f}", ours, peer)

    distances, neighbors = NearestNeighbors(n_neighbors=NEIGHBORS).fit(X).kneighbors()
    bandwidth = float(np.median(distances[:, -1]))
    ours = timed(
        lambda: kernels.renyi_entropy_matrix(X, neighbors, bandwidth, cross_only=True), len(X)
    )
    best = neighbors[np.arange(len(X)), ours.result.argmin(axis=1)]
    report(
        "renyi_entropy_matrix", f"{np.mean(y[best] == y):.1%} of first links keep the class", ours
    )


def show_min_max(X: Array, y: Array, X_test: Array, y_test: Array) -> None:
    model = fastnn.MinMaxClassifier(random_state=0)
    ours = timed(lambda: model.fit(X, y), len(X))
    modules = len(model.coefs_[0])
    report(
        "MinMaxClassifier.fit",
        f"accuracy {model.score(X_test, y_test):.1%} from {modules} modules",
        ours,
    )

    outputs = np.random.default_rng(0).random((len(X), modules))
    ours = timed(lambda: kernels.min_max_combine(outputs, model.parts_), len(X))
    report("min_max_combine", f"{modules} outputs to {ours.result.shape[1]} scores", ours)
