"""What PSD's encoder saves on MNIST, and what the contractive penalty costs."""

from functools import partial

import numpy as np
import pytest

import fastnn
from fastnn._cli.bench.peers import spams_coding
from fastnn._cli.bench.timing import Contender, Pace

from . import NATIVE, datasets

COMMON = {"random_state": 0, **NATIVE}


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=5)


def test_psd_encoder(race):
    train, X = datasets.grey_mnist()
    alpha = 0.1 * float(np.sqrt(np.square(train).sum(axis=1).mean()))  # what "auto" would be
    psd = fastnn.PSD(alpha=alpha, **COMMON).fit(train)

    def cost(codes: np.ndarray) -> float:
        misfit = np.square(codes @ psd.components_ - X).sum(dtype=float)
        return (misfit / 2 + alpha * np.abs(codes).sum(dtype=float)) / len(X)

    def check(codes: np.ndarray) -> str:
        assert cost(codes) < cost(0 * codes)
        return f"cost {cost(codes):.2f}, against {cost(0 * codes):.2f} for codes of zero"

    lasso = partial(spams_coding.lasso, X, psd.components_, alpha)
    race(
        "`PSD.transform`, MNIST",
        Contender("encoder", partial(psd.transform, X), check),
        [
            Contender("exact codes", partial(psd.exact_codes, X), check),
            Contender("SPAMS", lasso, lambda codes: check(codes.toarray())),
        ],
        peer_targets={"SPAMS": 10},
        rows=len(X),
        target=10,
    )


def test_contractive_training(race):
    X, test = datasets.grey_mnist()

    def contender(name: str, contraction: float) -> Contender:
        def check(model: fastnn.AutoEncoder) -> str:
            h = model.transform(test)
            error = np.square(model.inverse_transform(h) - test).sum(axis=1).mean()
            assert error < 0.25 * test.var(axis=0).sum()
            norm = np.mean(np.square(h * (1 - h)) @ np.square(model.components_).sum(axis=1))
            return f"squared error {error:.2f} and Jacobian {norm:.1f}"

        model = fastnn.AutoEncoder(512, contraction=contraction, max_iter=1, **COMMON)
        return Contender(name, partial(model.fit, X), check)

    contractive, plain = contender("contractive", 0.1), contender("plain", 0)
    work = "`AutoEncoder(512, contraction=0.1).fit`, MNIST"
    race(work, contractive, [plain], rows=len(X), target=0.77)
