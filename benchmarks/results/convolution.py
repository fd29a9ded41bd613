import numpy as np

from fastnn import RBM, AutoEncoder, Conv, DeepClassifier, ElasticDistortion

from .. import datasets
from . import COMMON, VALIDATION_ROWS, Split, percent_wrong, run, timed

IMAGES = {"image_shape": (28, 28), "dropout": 0.5, **COMMON}
PLAIN = Conv(32, 5, pool=2), Conv(64, 5, pool=2)
PADDED = Conv(32, 5, pool=2, padding="same"), Conv(64, 5, pool=2, padding="same")
DRAWS = 3


def clothes(digits: Split) -> Split:
    """Cut as the digits are."""
    (X, X_test), (y, y_test), cut = (
        datasets.grey_fashion(),
        datasets.fashion_labels(),
        -VALIDATION_ROWS,
    )
    return (
        Split(X, y, X_test, y_test)
        if len(digits.X) == len(X)
        else Split(X[:cut], y[:cut], X[cut:], y[cut:])
    )


def few_labels(data: Split, **settings) -> list[str]:
    errors = []
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        rows = np.ravel([rng.permutation(np.flatnonzero(data.y == c))[:100] for c in range(10)])
        model = DeepClassifier(PLAIN, **settings, **IMAGES | {"random_state": seed})
        unlabelled = data.X if model.pretrain else None
        seconds = timed(model.fit, data.X[rows], data.y[rows], X_unlabeled=unlabelled)[1]
        errors.append(percent_wrong(model, data))
    return [f"{np.mean(errors):.2f} ({min(errors):.2f} to {max(errors):.2f})", seconds]


def experiment(data: Split) -> list[list[str]]:
    """Convolutional classifiers on Fashion-MNIST and MNIST, and on 1,000 labels."""
    rows = [["Network", "Error, %", "Seconds"]]
    for name, own, model in [
        (
            "Fashion-MNIST",
            clothes(data),
            DeepClassifier((*PADDED, 256), **IMAGES | {"dropout": 0.25}),
        ),
        (
            "MNIST, elastic",
            data,
            DeepClassifier((*PLAIN, 256), distort=ElasticDistortion((28, 28)), **IMAGES),
        ),
    ]:
        seconds = timed(model.fit, own.X, own.y)[1]
        rows.append([name, f"{percent_wrong(model, own):.2f}", seconds])
    for name, settings in {
        "ReLUs": {},
        "sigmoids": {"activation": "sigmoid"},
        "pre-trained by RBMs": {"pretrain": RBM()},
        "by auto-encoders": {
            "pretrain": AutoEncoder(loss="squared_error", noise="masking", noise_level=0.5)
        },
    }.items():
        rows.append([f"1,000 labels, {name}", *few_labels(data, **settings)])
    return rows


if __name__ == "__main__":
    run(experiment)
