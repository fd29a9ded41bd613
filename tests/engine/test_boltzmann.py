"""The steps of RBMs with each kind of visible unit, and of the belief network above them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import expit, log_softmax

from fastnn._engine.dense import Dense
from fastnn._kernels.ops import Activation
from fastnn._rules.belief import Labels, WakeSleep
from fastnn._rules.boltzmann.centring import Offsets
from fastnn._rules.boltzmann.classifier import Hybrid
from fastnn._rules.boltzmann.divergence import ContrastiveDivergence
from fastnn._rules.boltzmann.hidden import HIDDEN_UNITS
from fastnn._rules.boltzmann.lasso import Lasso
from fastnn._rules.boltzmann.machine import Model

from ..reference import belief, boltzmann, rules
from ..reference.random import Draws
from ..support import (
    assert_close,
    assert_gradients,
    make_engine,
    recorded_gradients,
    seeds,
    sizes,
    small_sizes,
    textures,
    tied_layer,
    unit_rows,
)
from .test_rules import optimizers, train

FLOOR = -0.3


def make_rbm(rng, kind, hidden, visible, dtype):
    """Its arrays, the number of its label units, and its model."""
    arrays = tied_layer(rng, hidden, visible, dtype)
    if kind == "gaussian":
        z = rng.normal(0, 0.2, visible).astype(dtype)
        return [*arrays, z], 0, Model(*arrays, log_variance=z, variance_bounds=(FLOOR, np.inf))
    n_classes = int(rng.integers(1, min(visible, 20) + 1)) if kind == "labelled" else 0
    return arrays, n_classes, labelled(arrays, n_classes)


def labelled(arrays, n_classes):
    width = len(arrays[2])
    return Model(*arrays, edges=np.array([width - n_classes, width]) if n_classes else None)


def by_name(gradients):
    names = "weights", "hidden_bias", "visible_bias", "log_variance", "threshold", "skew"
    return [gradients[name].T for name in names if name in gradients]


@given(
    kind=st.sampled_from(["binary", "gaussian", "labelled"]),
    shape=st.tuples(small_sizes, sizes, sizes),
    n_chains=st.none() | small_sizes,
    centered=st.booleans(),
    sparsity=st.sampled_from([None, (0.1, 0.7)]),
    binarize=st.booleans(),
    texture=textures,
    optimizer=optimizers,
    seed=seeds,
)
def test_contrastive_divergence(
    backend,
    dtype,
    kind,
    shape,
    n_chains,
    centered,
    sparsity,
    binarize,
    texture,
    optimizer,
    seed,
):
    (n, visible, hidden), rng = shape, np.random.default_rng(seed)
    X, plan = unit_rows(rng, (n, visible), texture), {"batch_size": 12, "seed": seed, "epochs": 2}
    parameters, n_classes, model = make_rbm(rng, kind, hidden, visible, dtype)
    optimizer = optimizer | {"learning_rate": optimizer["learning_rate"] / 10}
    chains = n_chains and unit_rows(rng, (n_chains, visible), "binary")
    offsets = [X.mean(axis=0), np.full(hidden, 0.5)]
    our_chains, our_offsets = n_chains and chains.astype(dtype), [o.astype(dtype) for o in offsets]

    def reference(rows, values, draws):
        options = chains, offsets if centered else None, sparsity, binarize
        return rules.contrastive_divergence(X[rows], values, draws, 2, *options, n_classes)

    def hold_variance(values):
        values[3:] = [z.clip(FLOOR, out=z) for z in values[3:]]

    losses, expected, closest_call = rules.train(
        reference, n, parameters, after=hold_variance, **optimizer, **plan
    )
    assume(closest_call > 2e-6)
    options = Offsets(*our_offsets) if centered else None, *(sparsity or (None, 0)), None, binarize
    rule = ContrastiveDivergence(model, 2, our_chains, None, *options)
    ours = train(make_engine(backend, dtype), X, rule, optimizer, **plan)
    # Adam magnifies the rounding of a gradient that is nearly zero.
    slack = 100 if "solver" in optimizer else 1
    assert_close([ours, *parameters, *our_offsets], [losses, *expected, *offsets], dtype, slack)
    if n_chains:
        assert_close(our_chains, chains, dtype, slack)


@pytest.mark.parametrize("kind", ["binary", "gaussian", "labelled"])
@pytest.mark.parametrize("hidden", HIDDEN_UNITS)
def test_the_gradient_is_that_of_the_gap_in_free_energy(backend, kind, hidden):
    rng = np.random.default_rng(0)
    layer, _, model = make_rbm(rng, kind, 4, 19, np.float64)
    shape = [rng.normal(0, 0.3, 4) for _ in HIDDEN_UNITS[hidden].shape_names]
    X, chains, n = rng.random((9, 19)), rng.random((6, 19)), len(layer)
    rule = ContrastiveDivergence(replace(model, hidden=hidden, hidden_shape=shape), chains=chains)
    gradients = by_name(recorded_gradients(make_engine(backend, np.float64), X, rule)[1])

    def gap(values):
        units = {"hidden": hidden, "shape": values[n:]}
        data, fantasy = (
            boltzmann.log_marginal(V, *values[:n], **units).mean() for V in (X, chains)
        )
        return fantasy - data

    assert len(gradients) == n + len(shape)
    assert_gradients(gap, layer + shape, gradients, rng)


def one_step(backend, start, X, optimizer, **options):
    layer = [array.copy() for array in start]
    rule = ContrastiveDivergence(Model(*layer), **options)
    train(make_engine(backend, np.float64), X, rule, optimizer, batch_size=99, seed=1, epochs=1)
    return layer


def test_making_up_for_the_real_step_is_the_centred_gradient_under_sgd(backend):
    rng, optimizer = np.random.default_rng(0), {"learning_rate": 0.1}
    start, X = tied_layer(rng, 5, 19), unit_rows(rng, (9, 19), "binary")
    plain, made_up = (
        one_step(backend, start, X, optimizer, offsets=Offsets(X.mean(0), np.full(5, 0.3), follows))
        for follows in (False, True)
    )
    assert_close(made_up, plain, np.float64)


@pytest.mark.parametrize("lasso", [Lasso(0.3), Lasso(0.3, 0.04), Lasso(None, 0.04)], ids=str)
def test_the_lasso_pulls_each_weight_by_its_units_mean_size(backend, lasso):
    rng, optimizer = np.random.default_rng(0), {"learning_rate": 0.1}
    start, X = tied_layer(rng, 5, 19, np.float64), unit_rows(rng, (9, 19), "binary")
    start[0][0] /= 10
    free, pulled = (one_step(backend, start, X, optimizer, l1=l1)[0] for l1 in (None, lasso))
    pulls = np.minimum((lasso.strength or np.inf) * np.abs(start[0]).mean(axis=1), lasso.most)
    assert_close(free - pulled, 0.1 * pulls[:, None] * np.sign(start[0]), np.float64)


@pytest.mark.parametrize("generative", [0.0, 0.5])
def test_the_classifiers_gradient(backend, generative):
    rng, n_classes = np.random.default_rng(0), 3
    (W, c, b), X = tied_layer(rng, 4, 19), unit_rows(rng, (9, 19), "grey")
    U, d, y = rng.normal(size=(n_classes, 4)), rng.normal(size=n_classes), rng.integers(3, size=9)
    rule = Hybrid(W, U, c, b, d, 1.0 * y[:, None], generative)
    loss, found = recorded_gradients(make_engine(backend, np.float64), X, rule, seed=3)
    names = "label_weights", "hidden_bias", "visible_bias", "label_bias"
    gradients = [found["weights"].T, *(found.get(name, 0 * b) for name in names)]

    labels, draws = np.eye(n_classes), Draws(3, 0)
    h = draws.bernoulli(expit(X @ W.T + U[y] + c))
    fantasy = draws.bernoulli(expit(h @ W + b))
    drawn = boltzmann.one_hot_draws(draws, h @ U.T + d, (0, 3), labels[y])

    def cost(values, share=generative):
        W, U, c, b, d = values
        joint = np.c_[W, U.T], c, np.r_[b, d]
        scores = np.transpose(
            [-boltzmann.free_energy(np.c_[X, [own] * 9], *joint) for own in labels]
        )
        gap = -boltzmann.free_energy(np.c_[fantasy, drawn], *joint) - scores[range(9), y]
        return np.mean(share * gap - log_softmax(scores, axis=1)[range(9), y])

    assert loss == pytest.approx(cost([W, U, c, b, d], 0))
    assert_gradients(cost, [W, U, c, b, d], gradients, rng)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(("n_chains", "is_real"), [(None, True), (13, False)])
def test_wake_sleep(backend, dtype, n_classes, n_chains, is_real):
    rng, widths = np.random.default_rng(2), (35, 18, 127)
    X, y = unit_rows(rng, (9, 35), "grey"), np.eye(3)[rng.integers(3, size=9), :n_classes]
    top, layers = (
        tied_layer(rng, 5, 127 + n_classes),
        [tied_layer(rng, 35, 18), tied_layer(rng, 18, 127)],
    )
    ups = [(W, b) for W, _, b in layers]
    downs = [(W.T + rng.normal(0, 0.1, W.T.shape), b) for W, b, _ in layers]
    chains = unit_rows(rng, (n_chains, widths[-1] + n_classes), "binary") if n_chains else None

    cd = ContrastiveDivergence(labelled(top, n_classes), 2, n_chains and chains.astype(dtype))
    layers = [[Dense(*own, Activation.SIGMOID) for own in side] for side in (ups, downs)]
    layers[1][0] = Dense(*downs[0]) if is_real else layers[1][0]
    rule = WakeSleep(*layers, cd, Labels(y, widths[-1]) if n_classes else None)
    loss, found = recorded_gradients(make_engine(backend, dtype), X, rule, seed=3)
    below = [
        found[f"{d}.{p}{i}"] for d in ("recognition", "generative") for i in "01" for p in "Wb"
    ]

    draws = Draws(3, 0)
    expected_loss, expected, (wake, sleep) = belief.wake_sleep(
        X, y, ups, downs, top, draws, is_real, k=2, chains=chains
    )
    assert_close([loss, *by_name(found), *below], [expected_loss, *expected], dtype)

    def surprise(values):
        pairs = list(zip(values[::2], values[1::2], strict=True))
        return belief.surprise(pairs[:2], sleep, sleep[1:]) + belief.surprise(
            pairs[2:], wake[1:], wake, is_real
        )

    parameters = [array.astype(float) for layer in (*ups, *downs) for array in layer]
    assert_gradients(surprise, parameters, below, rng, tolerance=1e-4)
