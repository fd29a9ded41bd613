"""A call of every kernel, on arrays that the test may hold in any way."""

import numpy as np

from fastnn import kernels

from ..support import tied_layer, unit_rows

EPOCHS = {"learning_rate": 0.05, "batch_size": 32, "epochs": 2}


def _prepared(X, **arguments):
    with kernels.prepare_cd_k(**arguments) as trainer:
        return np.array([trainer.step(X, 0.05) for _ in range(3)])


def _gradients(**arguments):
    loss, gradients = kernels.tied_backprop_gradients(**arguments)
    return np.concatenate([[loss], *map(np.ravel, gradients)])


def calls(seed, n=96, width=20):
    """By name: a function, the arrays that it reads, those that it writes, and its settings."""
    rng = np.random.default_rng(seed)
    X = unit_rows(rng, (n, width), "sparse").astype(np.float32)

    def layer(*names):
        return dict(zip(names, tied_layer(rng, 12, width), strict=False))

    def out(*shape):
        return np.zeros(shape, np.float32 if len(shape) == 2 else np.float64)

    rbm, tied = ("W", "b_hidden", "b_visible"), ("W", "b_hidden", "b_output")
    psd = layer("dictionary", "gain") | layer("W", "bias")
    noise = {"noise": "masking", "noise_level": 0.2, "seed": seed}
    neighbors = (np.arange(n, dtype=np.int32)[:, None] + np.arange(1, 6, dtype=np.int32)) % n
    return {
        "cd_k": (
            kernels.cd_k,
            {"X": X},
            layer(*rbm) | {"chains": X[:8].round(), "out": out(2)},
            {"seed": seed, **EPOCHS},
        ),
        "prepare_cd_k": (_prepared, {"X": X}, layer(*rbm), {"seed": seed, "batch_size": n}),
        "tied_backprop": (kernels.tied_backprop, {"X": X}, layer(*tied), noise | EPOCHS),
        "tied_backprop_gradients": (_gradients, {"X": X} | layer(*tied), {}, noise),
        "psd_train": (kernels.psd_train, {"X": X}, psd, {"alpha": 0.05, "seed": seed, **EPOCHS}),
        "sparse_code": (
            kernels.sparse_code,
            {"X": X, "predicted": X[:, :12].copy()} | layer("dictionary"),
            {"out": out(n, 12)},
            {"alpha": 0.05, "beta": 0.1},
        ),
        "renyi_entropy": (kernels.renyi_entropy, {"X": X}, {}, {"bandwidth": 0.5}),
        "renyi_entropy_matrix": (
            kernels.renyi_entropy_matrix,
            {"X": X, "neighbors": neighbors},
            {"out": out(n, 5)},
            {"bandwidth": 0.5},
        ),
        "min_max_combine": (
            kernels.min_max_combine,
            {"outputs": rng.random((n, 11), np.float32), "parts": np.array([1, 2, 3], np.int32)},
            {"out": out(n, 3)},
            {},
        ),
    }


NAMES = list(calls(0))


def call(name, seed=0, hold_read=np.asarray, hold_written=np.asarray, **options):
    """The result, and the arrays that it was to write, as they then are."""
    function, read, written, settings = calls(seed)[name]
    held = {key: hold_read(array) for key, array in read.items()}
    held |= {key: hold_written(array) for key, array in written.items()}
    result = function(**held, **settings, **options)
    if "out" in written:
        assert result is held["out"]
    return [*written.values()] if "out" in written else [result, *written.values()]
