"""The gradients of the rules that are built of whole networks, by finite differences."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from scipy.special import expit, log_softmax

from fastnn._kernels.ops import Activation, Cost, Source
from fastnn._rules.network import Backpropagation, Network, Targets
from fastnn._rules.product import WIDEST_LOG, NormalProduct, Product
from fastnn._rules.siamese import Contrast, Regularised, SegmentContrast
from fastnn._rules.unrolled import Unrolled

from ..reference import convolution, siamese
from ..reference.random import Draws
from ..support import assert_gradients, make_engine, network_gradients, recorded_gradients


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def run(backend):
    return partial(recorded_gradients, make_engine(backend, np.float64))


def new_network(rng, *widths):
    coefs = [rng.normal(0, 0.5, shape) for shape in pairwise(widths)]
    return Network(
        coefs, [rng.normal(size=w) for w in widths[1:]], [Activation.TANH, Activation.IDENTITY]
    )


def arrays_of(*networks):
    return [array for own in networks for array in (*own.coefs, *own.intercepts)]


def apply(arrays, X):
    return convolution.network(X, arrays[:2], arrays[2:4], [], np.tanh)


@pytest.mark.parametrize("noise", [None, 2.0])
def test_the_unrolled_auto_encoder(run, rng, noise):
    X, encoder, decoder = rng.random((7, 5)), new_network(rng, 5, 4, 2), new_network(rng, 2, 3, 5)
    reported, found = run(X, Unrolled(encoder, decoder, Cost.CROSS_ENTROPY, noise))

    def loss(own):
        code, draws = apply(own, X), Draws(0, 0)
        draws.stream = 1  # the encoder's dropout has the first
        logits = apply(own[4:], expit(code + noise * draws.normal(code.shape)) if noise else code)
        return np.sum(np.logaddexp(0, logits) - X * logits) / len(X)

    gradients = [
        *network_gradients(found, encoder, "encoder."),
        *network_gradients(found, decoder, "decoder."),
    ]
    arrays = arrays_of(encoder, decoder)
    assert reported == pytest.approx(loss(arrays))
    assert_gradients(loss, arrays, gradients, rng)


@pytest.mark.parametrize("classes", [[0, 1, 2, 0, 1, 1, 5], [3] * 7, range(7), [0]])
def test_the_contrastive_loss_in_a_short_batch(run, rng, classes):
    y, network = np.array(classes, float), new_network(rng, 5, 4, 3)
    X, weights = rng.normal(size=(len(y), 5)), rng.uniform(0.5, 2, len(y))
    targets = Contrast(Cost.SOFTMAX, Source(y[:, None]), Source(weights[:, None]), 1.5, width=3)
    reported, found = run(X, Backpropagation(network, targets), spare_rows=2)

    def loss(own):
        return siamese.contrastive(apply(own, X), y, weights, 1.5)

    assert reported == pytest.approx(loss(arrays_of(network)))
    assert_gradients(loss, arrays_of(network), network_gradients(found, network), rng)


def test_the_regularised_loss_on_segments(run, rng):
    X, classes, scales = rng.normal(size=(20, 3)), np.array([0.0, 1, 0, 2]), (0.7, 0.2)
    encoder, decoder = new_network(rng, 3, 4, 4), new_network(rng, 4, 5, 3)
    labels = Source(classes.repeat(5)[:, None])
    targets = SegmentContrast(Cost.SOFTMAX, labels, width=2, share=0.8, length=5, scales=scales)
    reported, found = run(X, Regularised(encoder, targets, decoder, 0.2))

    def loss(own):
        codes = apply(own, X)
        error = np.square(apply(own[4:], codes) - X).sum(axis=1).mean()
        return 0.2 * error + 0.8 * siamese.of_segments(
            codes[:, :2].reshape(4, 5, 2), classes, scales
        )

    gradients = [*network_gradients(found, encoder), *network_gradients(found, decoder, "decoder.")]
    arrays = arrays_of(encoder, decoder)
    assert reported == pytest.approx(loss(arrays))
    assert_gradients(loss, arrays, gradients, rng)


@pytest.mark.parametrize("is_normal", [False, True])
def test_a_product_of_experts(run, rng, is_normal):
    known = np.array([[1, 1, 1], [0, 1, 1], [0, 0, 1], [1, 0, 0], [0, 0, 0], [1, 1, 1.0]])
    X, inputs, owners = rng.normal(size=(6, 3)), [np.arange(2), np.array([2])], np.eye(2)[[0, 0, 1]]
    experts = [new_network(rng, len(own) + 2, 3, 4 if is_normal else 2) for own in inputs]
    y, weights = rng.normal(size=(6, 2)) if is_normal else np.eye(6, 1), rng.uniform(0.5, 2, (6, 1))
    targets = Targets(Cost.SQUARED_ERROR if is_normal else Cost.SOFTMAX, Source(y), Source(weights))
    product = (NormalProduct if is_normal else Product)(experts, inputs, owners, rng.normal(size=2))
    reported, found = run(
        np.c_[X, known], partial(product.learn, targets=targets, dropout=0, view_dropout=0)
    )

    def loss(own):
        there = (known @ owners > 0) * 1.0
        outputs = np.array(
            [apply(own[4 * i :], np.c_[X[:, v], 1 - there]) for i, v in enumerate(inputs)]
        )
        if not is_normal:
            logs = log_softmax((outputs * there.T[..., None]).sum(axis=0) + own[-1], axis=1)
            return -np.mean(weights * np.take_along_axis(logs, y.astype(int), 1))
        precisions = (
            np.exp(WIDEST_LOG * np.tanh(outputs[..., 2:] / WIDEST_LOG)) * there.T[..., None]
        )
        total = precisions.sum(axis=0) + ~there.any(axis=1, keepdims=True)
        mean = (precisions * outputs[..., :2]).sum(axis=0) / total + own[-1]
        return np.sum(weights * (total * np.square(y - mean) - np.log(total))) / 2 / len(y)

    gradients = [g for i, own in enumerate(experts) for g in network_gradients(found, own, f"{i}.")]
    arrays = [*arrays_of(*experts), product.bias]
    assert reported == pytest.approx(loss(arrays))
    assert_gradients(loss, arrays, [*gradients, found["bias"]], rng)
