"""Momentum, decay, weights, centring and groups, in the kernels' three forms."""

import numpy as np
import pytest
from scipy.special import logsumexp

from fastnn import kernels

from ..reference import rules
from ..support import assert_close, assert_same_bits, tied_layer
from .test_training import RULES, assert_refused

PLAN = {"batch_size": 10, "seed": 3, "epochs": 2, "shuffle": True, "first_step": 0}
SGD = {"momentum": 0.8, "weight_decay": 0.05}


@pytest.fixture(params=RULES)
def rule(request):
    return RULES[request.param]


def test_momentum_and_decay(backend):
    X, layer = RULES["cd"].X, RULES["cd"].arrays(np.float64)
    losses, expected, _ = rules.train(
        lambda rows, *rest: rules.tied_backprop(X[rows], *rest, "cross_entropy"),
        30,
        layer,
        0.1,
        **SGD,
        **PLAN,
    )
    ours = kernels.tied_backprop(X, *layer, learning_rate=0.1, backend=backend, **SGD, **PLAN)
    assert_close([ours, *layer], [losses, *expected], np.float64)


def test_velocities_carry_a_run_on_in_either_form(backend, rule):
    once, twice, stepped = rule.arrays(), rule.arrays(), rule.arrays()
    options, velocities = SGD | {"backend": backend}, [*map(np.zeros_like, once)]
    rule.train(rule.X, once, epochs=2, shuffle=False, **options)
    for step in 0, 3:
        rule.train(rule.X, twice, first_step=step, shuffle=False, velocities=velocities, **options)
    with rule.prepare(stepped, batch_size=10, **options) as trainer:
        for batch in np.split(rule.X, 3) * 2:
            trainer.step(batch, 0.1)
    assert_same_bits([*twice, *stepped], [*once, *once])


@pytest.mark.parametrize("name", ["tied", "psd"])
def test_a_weight_counts_as_that_many_rows(backend, name):
    rule, counts = RULES[name], np.arange(30) % 4
    options = {"backend": backend} | ({"noise_level": 0} if name == "tied" else {"beta": 0.2})
    arrays = rule.arrays(np.float64)
    loss, found = rule.gradients(rule.X, arrays, sample_weight=1e300 * counts, **options)
    due, expected = rule.gradients(rule.X.repeat(counts, axis=0), arrays, **options)
    assert_close([loss, *found], [due, *expected], np.float64)


@pytest.mark.parametrize("is_centred", [False, True])
def test_weighted_divergence_is_linear_in_its_weights(backend, is_centred):
    rule, (first, second) = RULES["cd"], np.random.default_rng(0).dirichlet(np.ones(30), 2)

    def found(weights, X=rule.X):
        offsets = (rule.X.mean(axis=0), np.full(18, 0.5)) if is_centred else None
        options = {"sample_weight": weights, "offsets": offsets, "backend": backend}
        loss, gradients = rule.gradients(X, rule.arrays(np.float64), **options)
        return np.concatenate([[loss], *map(np.ravel, gradients)])

    mixed = (found(first) + found(second)) / 2
    alone = found(None, rule.X[:1])  # whose draws are the first row's
    ours = [found(first + second), found(np.ones(30)), found(np.eye(30)[0])]
    assert_close(ours, [mixed, found(None), alone], np.float64)


def test_a_trainer_takes_weights_at_any_step(backend):
    rule, weights = RULES["cd"], np.arange(10.0)
    arrays, expected = rule.arrays(np.float64), rule.arrays(np.float64)
    with rule.prepare(arrays, backend=backend) as trainer:
        for step, own in enumerate([None, weights, None]):
            trainer.step(rule.X[:10], 0.1, sample_weight=own)
            _, found = rule.gradients(rule.X[:10], expected, step=step, sample_weight=own)
            expected = [array - 0.1 * slope for array, slope in zip(expected, found, strict=True)]
    assert_close(arrays, expected, np.float64)


def test_epochs_draw_their_rows_by_weight(rule):
    arrays, expected, weights = rule.arrays(), rule.arrays(), np.arange(30) % 3
    rule.train(rule.X, arrays, sample_weight=weights, shuffle=False)
    rule.train(rule.X.repeat(weights, axis=0), expected, shuffle=False)
    assert_same_bits(arrays, expected)


def test_centring(backend):
    rule = RULES["cd"]
    layer, mu, lam = rule.arrays(np.float64), rule.X.mean(axis=0), np.linspace(0.2, 0.7, 18)
    _, (dW, dc, db) = rule.gradients(rule.X, layer)
    dW = dW - np.outer(lam, db) - np.outer(dc, mu)  # Melchior, Fischer and Wiskott (2016)
    moved = 0.99 * lam + 0.01 * rules.logistic(rule.X @ layer[0].T + layer[1]).mean(axis=0)
    expected = [dW, dc - dW @ mu, db - lam @ dW]
    mu.flags.writeable, others = False, lam.copy()
    _, found = rule.gradients(rule.X, layer, offsets=(mu, lam), backend=backend)
    assert_close([*found, lam], [*expected, moved], np.float64)

    stepped = [array - 0.1 * slope for array, slope in zip(layer, expected, strict=True)]
    rule.train(rule.X, layer, batch_size=30, shuffle=False, offsets=(mu, others), backend=backend)
    assert_close([*layer, others], [*stepped, moved], np.float64)


def test_groups_have_the_law_of_their_states(backend):
    states = np.array([[on, *a, *b] for on in (0, 1) for a in np.eye(3) for b in np.eye(2)])
    layer = [3 * own for own in tied_layer(np.random.default_rng(0), 4, 6, np.float64)]
    options = {"groups": [3, 2], "seed": 0, "backend": backend}
    logs = -kernels.free_energy(states, *layer)
    law = np.exp(logs - logsumexp(logs))
    assert kernels.log_partition(*layer, **options).value == pytest.approx(logsumexp(logs))

    chains = kernels.gibbs(states[[0] * 3000], *layer, n_steps=8, **options)
    shares = (chains[:, None] == states).all(axis=2).mean(axis=0)
    assert shares.sum() == pytest.approx(1)
    np.testing.assert_allclose(shares, law, atol=0.03)
    _, (*_, slope) = kernels.cd_k_gradients(states[[0] * 3000], *layer, k=8, **options)
    np.testing.assert_allclose(slope, law @ states - states[0], atol=0.03)


def test_bad_options():
    rule, zeros = RULES["cd"], [*map(np.zeros_like, RULES["cd"].arrays())]
    assert_refused(rule, "columns 18 to 20 of X sum to", groups=[3])
    assert_refused(rule, "only 21 are visible", groups=[20, 2])
    assert_refused(rule, "groups must be a sequence", groups=[2.5])
    assert_refused(rule, "offsets must be a pair", offsets=zeros)
    assert_refused(rule, r"offsets\[0\] must have shape", offsets=zeros[1:])
    assert_refused(rule, "need a momentum", velocities=zeros)
    assert_refused(rule, "velocities of W must have shape", velocities=zeros[::-1], momentum=0.5)
    assert_refused(rule, "Every sample weight is zero", sample_weight=np.zeros(30))
    with pytest.raises(ValueError, match="all of a group"):
        kernels.gibbs(np.eye(21), *rule.arrays(), groups=[21], clamped=np.arange(21) < 2)


def test_with_no_seed_each_call_draws_anew():
    rule = RULES["cd"]
    first, second = (kernels.cd_k_gradients(rule.X, *rule.arrays())[1][0] for _ in range(2))
    assert not np.array_equal(first, second)
    first, second = (kernels.gibbs(rule.X.copy(), *rule.arrays()) for _ in range(2))
    assert not np.array_equal(first, second)


def test_a_0d_array_is_a_number(rule):
    arrays, expected = rule.arrays(), rule.arrays()
    rule.train(rule.X, expected)
    rule.train(
        rule.X, arrays, learning_rate=np.array(0.1), batch_size=np.array(10), seed=np.array(3)
    )
    assert_same_bits(arrays, expected)
