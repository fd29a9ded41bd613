"""Predictions and codes of the models that test_calls.py leaves out, and from other containers."""

from functools import cache, partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from jax import nn
from scipy.spatial import KDTree
from sklearn.datasets import make_blobs
from sklearn.neighbors import KNeighborsClassifier

import fastnn
from fastnn._cli.bench.peers import jax_calls, ort_networks

from . import N_THREADS, jax_fits, jax_predictions
from .calls import BRIEF, PARTS, PLAIN, QUICK, SEEDED, agrees_with, in_jax, labels, on, rows

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ROWS = [1, 60, 10_000]
CONTAINERS = {
    "a pandas frame": lambda X: pd.DataFrame(X).rename(columns="x{}".format),
    "a polars frame": partial(pl.DataFrame, orient="row"),
    "float64": np.float64,
    "Fortran order": np.asfortranarray,
}


@pytest.fixture
def pace():
    return QUICK


def in_runtime(layers, scaler=None):
    """A plain graph, which gets any scaling for nothing, folded into its weights."""
    (W, b, unit), *rest = layers
    if scaler:
        W, b = jax_predictions.folded(W, b, scaler)
    return ort_networks.session(ort_networks.plain_graph([(W, b, unit), *rest]), N_THREADS)


def by_export(model, method):
    export = fastnn.to_onnx(model, dtype="float32")
    return {"its float32 export": ort_networks.session(export, N_THREADS, method)}


def by_stacking(peer):
    return lambda model, method: by_export(model, method) | jax_predictions.in_forms(peer, model)


@jax.jit
def _shrunk(W, b, gain, threshold, X):
    return gain * ((sums := X @ W + b) - sums.clip(-threshold, threshold))


def by_shrinkage(model, method):
    layer = model._encoder()
    W, b = jax_predictions.folded(layer.weights, layer.bias, model.scaler_)
    arrays = jax_calls.on_device(W, b, layer.gain, layer.threshold)
    return by_export(model, method) | {"JAX": in_jax(_shrunk, *arrays)}


def by_blocks(model, _):
    layers, blocks = [], getattr(model, "blocks_", [model])
    for block in blocks:
        W, c = block.components_.T, block.intercept_hidden_
        layers.append(
            (W * np.exp(-getattr(block, "log_variance_", np.zeros(1)))[:, None], c, "Sigmoid")
        )
    return {"ONNX Runtime": in_runtime(layers, blocks[0].scaler_)}


def by_layers(model, _, last="Identity"):
    depth = len(model.hidden_layer_sizes) + (last == "Softmax")
    units = ["Relu"] * (depth - 1) + [last]
    layers = zip(model.coefs_[:depth], model.intercepts_[:depth], units, strict=True)
    return {"ONNX Runtime": in_runtime(layers, model.scaler_)}


def by_export_and_layers(model, method):
    return by_export(model, method) | by_layers(model, method)


def by_posterior(model, method):
    W, U, c, _, d = model._parameters()
    W = W * model.scaler_.gain
    arrays = jax_calls.on_device(W, U, c - W @ model.scaler_.shift, d)
    return by_export(model, method) | {"JAX": in_jax(jax_fits.posterior, *arrays)}


@jax.jit
def _looked_up(W, c, codes):
    return nn.sigmoid(nn.one_hot(codes, len(W) // codes.shape[1]).reshape(len(codes), -1) @ W + c)


def by_categories(model, _):
    arrays = jax_calls.on_device(model.components_.T, model.intercept_hidden_)
    return {"JAX": in_jax(_looked_up, *arrays)}


MODELS = {  # the model, its columns, its method and its peers
    "7 × 20-48-1": [
        (
            fastnn.EnsembleRegressor(n_estimators=7, **PARTS),
            20,
            "predict",
            by_stacking(jax_predictions.committee),
        )
    ],
    "2 × 3 experts": [
        (
            fastnn.MixtureOfExpertsRegressor((2, 3), **PLAIN),
            20,
            "predict",
            by_stacking(jax_predictions.mixture),
        )
    ],
    "depth 4": [
        (
            fastnn.SelfGeneratingRegressor(max_depth=4, prune=False, **PARTS),
            20,
            "predict",
            by_stacking(jax_predictions.tree),
        )
    ],
    "6 × 20-48-8": [
        (
            fastnn.NegativeCorrelationClassifier(6, **PARTS),
            20,
            "predict_proba",
            by_stacking(jax_predictions.committee),
        )
    ],
    "3 views of 30": [
        (
            fastnn.ProductOfExpertsClassifier(3, **PARTS),
            90,
            "predict_proba",
            by_stacking(jax_predictions.product),
        ),
        (
            fastnn.ProductOfExpertsRegressor(3, **PARTS),
            90,
            "predict",
            by_stacking(jax_predictions.product),
        ),
    ],
    "350 × 140": [
        (fastnn.AutoEncoder(140, **BRIEF), 350, "transform", by_blocks),
        (fastnn.PSD(140, **BRIEF), 350, "transform", by_shrinkage),
    ],
    "70 × 110": [
        (fastnn.GaussianRBM(110, **BRIEF), 70, "transform", by_blocks),
        (fastnn.RBMClassifier(110, generative=0.01, **BRIEF), 70, "predict_proba", by_posterior),
    ],
    "45 × 6 × 70": [(fastnn.CategoricalRBM(70, **BRIEF), 45, "transform", by_categories)],
    "350-200-60": [
        (
            fastnn.StackedEncoder((200, 60), pretrain=fastnn.AutoEncoder(max_iter=1), **SEEDED),
            *(350, "transform", by_blocks),
        )
    ],
    "120-90-40-6": [
        (fastnn.DeepAutoEncoder((90, 40, 6), **BRIEF), 120, "transform", by_layers),
        (fastnn.SiameseNetwork((90, 40, 6), **PLAIN), 120, "transform", by_export_and_layers),
    ],
}
CASES = {
    f"`{type(row[0]).__name__}.{row[2]}`, {title}": row
    for title, own in MODELS.items()
    for row in own
}


@cache
def fitted(name):
    model, width, method, peers = CASES[name]
    X = rows(ROWS[-1], width)
    X = np.int32(6 * X) if peers is by_categories else X
    y = labels(X[:1500], 8) if method != "predict" else np.sin(4 * X[:1500, :3].sum(axis=1))
    return X, {"fastnn": getattr(model.fit(X[:1500], y), method)} | peers(model, method)


@pytest.mark.parametrize("n_rows", ROWS)
@pytest.mark.parametrize("name", CASES)
def test_models(race_calls, name, n_rows):
    X, functions = fitted(name)
    calls = on(X[:n_rows], **functions)
    race_calls(name, n_rows, calls, agrees_with([*calls.values()][-1]()))


@pytest.mark.parametrize("n_rows", ROWS)
def test_decoding(race_calls, n_rows):
    model, codes = fastnn.AutoEncoder(140, **BRIEF).fit(rows(1500, 350)), rows(n_rows, 140)
    peer = in_runtime([(model.components_, model._parameters()[2], "Sigmoid")])
    calls = on(codes, fastnn=model.inverse_transform, ONNX_Runtime=peer)
    race_calls(
        "`AutoEncoder.inverse_transform`, 350 × 140", n_rows, calls, agrees_with(peer(codes))
    )


@cache
def clusters(width):
    X, _ = make_blobs(2 * ROWS[-1], width, centers=9, random_state=0)
    known, new = np.split(X, 2)
    model, tree = fastnn.LEGClust(9, n_threads=N_THREADS).fit(known), KDTree(known)
    return new, {
        "fastnn": model.predict,
        "scikit-learn": KNeighborsClassifier(1).fit(known, model.labels_).predict,
        "SciPy": lambda X: model.labels_[
            tree.query(X, workers=N_THREADS if len(X) > 500 else 1)[1]
        ],
    }


@pytest.mark.parametrize("n_rows", ROWS)
@pytest.mark.parametrize("width", [3, 24])
def test_clusters(race_calls, width, n_rows):
    X, functions = clusters(width)
    calls = on(X[:n_rows], **functions)
    work = f"`LEGClust.predict`, 10,000 × {width}"
    race_calls(work, n_rows, calls, agrees_with(calls["SciPy"]()))


@pytest.mark.parametrize("n_rows", [1, 10_000])
@pytest.mark.parametrize("name", CONTAINERS)
def test_containers(race_calls, name, n_rows):
    """The peer converts them too, but checks no name or type of a column."""
    X, contain = rows(ROWS[-1], 35), CONTAINERS[name]
    model = fastnn.DeepClassifier((80,), standardize=True, **BRIEF)
    model.fit(contain(X[:1500]), labels(X[:1500], 8))
    (peer,) = by_layers(model, None, "Softmax").values()

    def converting(table):
        return peer(np.ascontiguousarray(getattr(table, "to_numpy", lambda: table)(), np.float32))

    calls = on(contain(X[:n_rows]), fastnn=model.predict_proba, ONNX_Runtime=converting)
    race_calls(f"Network 35-80-8, from {name}", n_rows, calls, agrees_with(peer(X[:n_rows])))
