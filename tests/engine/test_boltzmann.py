"""The steps of RBMs with each kind of visible unit, and of the belief network above them."""

from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fastnn._rules.belief import Labels, WakeSleep
from fastnn._rules.boltzmann import ContrastiveDivergence, Offsets
from fastnn._rules.tempering import anneal
from fastnn._rules.units import BinaryUnits, GaussianUnits, LabelledUnits

from ..reference import belief, boltzmann, rules
from ..reference.random import Draws
from ..support import (
    assert_close,
    assert_gradients,
    make_engine,
    seeds,
    sizes,
    small_sizes,
    textures,
    tied_layer,
    unit_rows,
)
from .test_rules import gradients_of, optimizers, train

FLOOR = -0.3


def make_rbm(rng, kind, hidden, visible, dtype):
    """Its arrays, what the reference must know of it, and its model."""
    arrays, base = tied_layer(rng, hidden, visible, dtype), rng.normal(0, 0.1, visible)
    if kind == "gaussian":
        arrays.append(rng.normal(0, 0.2, visible).astype(dtype))
    n_classes = int(rng.integers(1, min(visible, 20) + 1)) if kind == "labelled" else 0
    units = {
        "binary": BinaryUnits,
        "labelled": partial(LabelledUnits, n_classes=n_classes),
        "gaussian": partial(GaussianUnits, bounds=(FLOOR, np.inf)),
    }[kind]
    return arrays, {"base": base, "n_classes": n_classes}, lambda step: units(step, arrays, base)


def by_name(gradients):
    names = "weights", "hidden_bias", "visible_bias", "log_variance"
    return [gradients[name].T for name in names if name in gradients]


@given(
    kind=st.sampled_from(["binary", "gaussian", "labelled"]),
    shape=st.tuples(small_sizes, sizes, sizes),
    chains_shape=st.tuples(st.sampled_from([0, 1, 2, 4]), small_sizes),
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
    chains_shape,
    centered,
    sparsity,
    binarize,
    texture,
    optimizer,
    seed,
):
    (n, visible, hidden), rng = shape, np.random.default_rng(seed)
    X, plan = unit_rows(rng, (n, visible), texture), {"batch_size": 12, "seed": seed, "epochs": 2}
    parameters, path, model = make_rbm(rng, kind, hidden, visible, dtype)
    optimizer = optimizer | {"learning_rate": optimizer["learning_rate"] / 10}
    chains = unit_rows(rng, (*chains_shape, visible), "binary")
    offsets = [X.mean(axis=0), np.full(hidden, 0.5)]
    our_chains, our_offsets = chains.astype(dtype), [o.astype(dtype) for o in offsets]

    def reference(rows, values, draws):
        options = chains, offsets if centered else None, sparsity, binarize
        return rules.contrastive_divergence(X[rows], values, draws, 2, *options, **path)

    def hold_variance(values):
        values[3:] = [z.clip(FLOOR, out=z) for z in values[3:]]

    losses, expected, closest_call = rules.train(
        reference, n, parameters, after=hold_variance, **optimizer, **plan
    )
    assume(closest_call > 2e-6)
    options = Offsets(*our_offsets) if centered else None, *(sparsity or (None, 0)), binarize
    rule = ContrastiveDivergence(model, 2, list(our_chains), *options)
    ours = train(make_engine(backend, dtype), X, rule, optimizer, **plan)
    # Adam magnifies the rounding of a gradient that is nearly zero.
    slack = 100 if "solver" in optimizer else 1
    assert_close([ours, *parameters, *our_offsets], [losses, *expected, *offsets], dtype, slack)
    assert_close(our_chains, chains, dtype, slack)


@pytest.mark.parametrize("kind", ["binary", "gaussian", "labelled"])
@pytest.mark.parametrize("n_temperatures", [1, 3])
def test_the_gradient_is_that_of_the_gap_in_free_energy(backend, kind, n_temperatures):
    rng = np.random.default_rng(0)
    parameters, _, model = make_rbm(rng, kind, 4, 19, np.float64)
    X, chains = rng.random((9, 19)), list(rng.random((n_temperatures, 6, 19)))
    rule = ContrastiveDivergence(model, chains=chains)
    gradients = by_name(gradients_of(make_engine(backend, np.float64), X, rule)[1])

    def gap(values):
        data, fantasy = (boltzmann.free_energy(V, *values).mean() for V in (X, chains[0]))
        return data - fantasy

    assert len(gradients) == len(parameters)
    assert_gradients(gap, parameters, gradients, rng)


@pytest.mark.parametrize("kind", ["binary", "gaussian"])
@pytest.mark.parametrize(("n", "visible", "hidden"), [(1, 1, 1), (7, 131, 18)])
def test_annealing(backend, dtype, kind, n, visible, hidden):
    rng, betas = np.random.default_rng(1), np.array([0, 0.25, 0.5, 1])
    parameters, path, model = make_rbm(rng, kind, hidden, visible, dtype)
    v = unit_rows(rng, (n, visible), "binary")
    states, expected = v.astype(dtype), 0
    log_weights = anneal(make_engine(backend, dtype), model, states, betas, seed=5)
    for step, (before, after) in enumerate(zip(np.r_[0, betas], betas, strict=False)):
        rbm = boltzmann.Path([p.astype(float) for p in parameters], Draws(5, step), **path)
        expected += rbm.log_weight(v, after) - rbm.log_weight(v, before)
        v = rbm.sweep(v, after)
    assert_close([log_weights, states], [expected, v], dtype, slack=5)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(("n_chains", "is_real"), [(0, True), (13, False)])
def test_wake_sleep(backend, dtype, n_classes, n_chains, is_real):
    rng, widths = np.random.default_rng(2), (35, 18, 127)
    X, y = unit_rows(rng, (9, 35), "grey"), np.eye(3)[rng.integers(3, size=9), :n_classes]
    top, layers = (
        tied_layer(rng, 5, 127 + n_classes),
        [tied_layer(rng, 35, 18), tied_layer(rng, 18, 127)],
    )
    ups = [(W, b) for W, _, b in layers]
    downs = [(W.T + rng.normal(0, 0.1, W.T.shape), b) for W, b, _ in layers]
    chains = unit_rows(rng, (bool(n_chains) * 1, n_chains, widths[-1] + n_classes), "binary")

    units = partial(LabelledUnits, n_classes=n_classes) if n_classes else BinaryUnits
    cd = ContrastiveDivergence(lambda step: units(step, top, None), 2, list(chains.astype(dtype)))
    rule = WakeSleep(ups, downs, cd, Labels(y, widths[-1]) if n_classes else None, is_real)
    loss, found = gradients_of(make_engine(backend, dtype), X, rule, seed=3)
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
