"""Sampling, gradients and prediction on seeded synthetic data, each with its check and peers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy.special import softmax

import fastnn
from fastnn import kernels
from fastnn._base.types import Array
from fastnn._cli.bench import references, training
from fastnn._cli.bench.timing import Contender, lengthened, repeat, require
from fastnn._cli.bench.work import MNIST_DENSITY, Request, Workload

SWEEPS, CLASSES, TURN_SECONDS = 50, 10, 0.1


def _often(name: str, call: Callable[[], Any], check: Callable[[Any], None]) -> Contender:
    return lengthened(lambda n: Contender(name, partial(repeat, n, call), check, n), TURN_SECONDS)


def _rows_and_layer(request: Request) -> tuple[Array, references.Layer]:
    density = request.density or MNIST_DENSITY["cd_k"]
    X = training.synthetic("cd_k", request.shape, request.batch_size, density, steps=1).X
    W, b_hidden, b_visible = references.initial_layer(*request.shape)
    odds = np.log((density + 0.01) / (1.01 - density))
    return X, (W, b_hidden, b_visible + np.float32(odds))


def _described(request: Request) -> str:
    return "{} x {}, ".format(*request.shape) + f"batch {request.batch_size}"


def gibbs(request: Request) -> Workload:
    (X, layer), rng = _rows_and_layer(request), np.random.default_rng(0)
    expected = references.sweeps(layer, X, SWEEPS, rng).mean()

    def check(states: Array) -> None:
        require(np.isin(states, (0, 1)).all(), "A state is neither 0 nor 1.")
        gap = abs(states.mean() - expected)
        require(gap < 0.01 + 4 / np.sqrt(X.size), f"The share of ones is {gap:.3f} from NumPy's.")

    def ours() -> Array:
        return kernels.gibbs(X.copy(), *layer, n_steps=SWEEPS, seed=0, **request.options)

    def in_jax() -> list[Contender]:
        from fastnn._cli.bench.peers import jax_calls, jax_chains

        v, *arrays = jax_calls.on_device(X, *layer)
        run = partial(jax_chains.gibbs, (arrays[0], arrays[1], arrays[2]), v, SWEEPS)
        forms = product([False, True], repeat=2)
        return [_often(f"JAX {form}", partial(run, *form), check) for form in forms]

    def in_sklearn() -> list[Contender]:
        from sklearn.neural_network import BernoulliRBM

        rbm = BernoulliRBM(random_state=0)
        rbm.components_, rbm.intercept_hidden_, rbm.intercept_visible_ = layer

        def run() -> Array:
            states = X
            for _ in range(SWEEPS):
                states = rbm.gibbs(states)
            return states

        return [_often("scikit-learn", run, check)]

    return Workload(
        f"{_described(request)}, {SWEEPS} sweeps",
        SWEEPS * len(X),
        _often("fastnn", ours, check),
        "sgemm",
        4 * layer[0].size,
        "two dense products a sweep; adding for binary factors can pass 100%",
        {"jax": in_jax, "sklearn": in_sklearn},
    )


def cd_k_gradients(request: Request) -> Workload:
    X, layer = _rows_and_layer(request)
    direction, total = references.cd_step(layer, X, np.random.default_rng(0), request.k)

    def check(result: tuple[Any, Any]) -> None:
        loss, (_, _, slope) = result
        require(abs(loss * len(X) / total - 1) < 0.05, f"The loss is {float(loss):.4g}.")
        gap = np.abs(np.asarray(slope) + direction[2] / len(X)).mean()
        require(gap < 1.5 / np.sqrt(len(X)), f"A gradient is {gap:.3f} from NumPy's.")

    def in_jax() -> list[Contender]:
        import jax

        from fastnn._cli.bench.peers import jax_blocks, jax_calls

        key, arrays = jax.random.key(0, impl=jax_blocks.GENERATOR), jax_calls.on_device(*layer, X)
        run = partial(jax_calls.cd_gradients, request.k, key, *arrays)
        return [_often("JAX", lambda: jax.block_until_ready(run()), check)]

    gradients = kernels.prepare_cd_k_gradients(*layer, k=request.k, seed=0, **request.options)
    return Workload(
        f"{_described(request)}, k = {request.k}, prepared",
        len(X),
        _often("fastnn", partial(gradients, X), check),
        "sgemm",
        (6 + 4 * request.k) * layer[0].size,
        "its dense products; adding for binary factors can pass 100%",
        {"jax": in_jax},
    )


def predict(request: Request) -> Workload:
    (width, n_hidden), n_rows = request.shape, request.batch_size
    rows = np.random.default_rng(0).standard_normal((max(n_rows, 100), width), np.float32)
    settings: Any = {"activation": "relu", "standardize": False, "max_iter": 1, "weight_decay": 0.0}
    model = fastnn.DeepClassifier(n_hidden, random_state=0, **settings, **request.options)
    model.fit(rows, np.arange(len(rows)) % CLASSES)
    X, (W, V), (b, c) = rows[:n_rows], model.coefs_, model.intercepts_
    expected = softmax(np.maximum(X @ W + b, 0) @ V + c, axis=1)

    def check(probabilities: Any) -> None:
        gap = np.abs(np.asarray(probabilities) - expected).max()
        require(gap < 1e-4, f"A probability is wrong by {gap:.1e}.")

    def in_onnx() -> list[Contender]:
        from fastnn._cli.bench.peers import ort_networks

        graph = ort_networks.plain_graph([(W, b, "Relu"), (V, c, "Softmax")])
        session = ort_networks.session(graph, request.options["n_threads"])
        return [_often("ONNX Runtime", partial(session, X), check)]

    def in_torch() -> list[Contender]:
        import torch

        x, first, bias, last, offset = map(torch.tensor, (X, W, b, V, c))

        def run() -> Any:
            return torch.addmm(offset, torch.addmm(bias, x, first).relu_(), last).softmax(1)

        return [_often("PyTorch", run, check)]

    def in_sklearn() -> list[Contender]:
        from sklearn.neural_network import MLPClassifier

        mlp = MLPClassifier(n_hidden)
        mlp.partial_fit(rows[:CLASSES], model.classes_, classes=model.classes_)
        mlp.coefs_, mlp.intercepts_ = [W, V], [b, c]
        return [_often("scikit-learn", partial(mlp.predict_proba, X), check)]

    return Workload(
        f"a network of {width}-{n_hidden}-{CLASSES}, batch {n_rows}",
        n_rows,
        _often("fastnn", partial(model.predict_proba, X), check),
        "sgemm",
        2 * (W.size + V.size),
        "its two products",
        {"onnxruntime": in_onnx, "torch": in_torch, "sklearn": in_sklearn},
    )
