"""Each combiner against a small example that is worked out without it."""

from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fastnn.combiners import (
    COMBINERS,
    AssociativeSwitch,
    BayesianFusion,
    DempsterShafer,
    LinearWeights,
    SoftCompetition,
)

ROW = [[[0.5, 0.4, 0.1], [0.6, 0.1, 0.3], [0.1, 0.7, 0.2]]]
LEARNED = [name for name, combiner in COMBINERS.items() if combiner.learns]


def make(name):
    combiner = COMBINERS[name]()
    return combiner.set_params(random_state=0) if combiner.reads_inputs else combiner


def sure(votes, n_classes=2):
    return np.eye(n_classes)[votes]


@pytest.mark.parametrize(
    ("name", "support"),
    [
        ("sum", [12, 12, 6]),
        ("product", [30, 28, 6]),
        ("min", [1, 1, 1]),
        ("max", [6, 7, 3]),
        ("median", [5, 4, 2]),
        ("vote", [2, 1, 0]),
    ],
)
def test_fixed_rules(name, support):
    assert_allclose(make(name).combine(ROW), [np.divide(support, sum(support))], atol=1e-8)


def test_fixed_rules_in_regression():
    assert_allclose(make("sum").combine([[-1, 2, 8]]), [3])
    outputs = [[[-1, 0], [2, -5], [8, -4]]]
    assert_allclose(make("median").fit(outputs, [[0, 0]]).predict(outputs), [[2, -4]])


def test_a_tied_vote_goes_to_the_surer_side():
    assert make("vote").combine([[[0.6, 0.4], [0.1, 0.9]]]).argmax() == 1


def test_the_product_survives_zeros_and_underflow():
    vetoed = [[[0, 0.2, 0.8], [0.5, 0, 0.5], [0.5, 0.5, 0], [0.5, 0.5, 0]]]
    assert_allclose(make("product").combine(vetoed), [[5 / 7, 2 / 7, 0]], atol=1e-12)
    many = [[[0.25, 0.75]] + [[0.5, 0.5]] * 2000]
    assert_allclose(make("product").combine(many), [[0.25, 0.75]])


@pytest.mark.parametrize("name", ["min", "median"])
def test_the_mean_stands_in_when_every_class_is_ruled_out(name):
    assert_allclose(make(name).combine(sure([[0, 0, 1, 2, 3]], 4)), [[0.4, 0.2, 0.2, 0.2]])


def test_bayesian_fusion():
    votes, y = [[0, 0], [0, 1], [1, 0], [1, 1], [1, 0]], list("aaabb")
    # For the votes (1, 0): a has 3/5 * 1/3 * 2/3, and b has 2/5 * 1 * 1/2.
    assert_allclose(BayesianFusion(0).fit(sure(votes), y).combine(sure([[1, 0]])), [[0.4, 0.6]])
    a, b = 3 / 5 * 2 / 5 * 3 / 5, 2 / 5 * 3 / 4 * 2 / 4
    smoothed = BayesianFusion(2).fit(sure(votes), y)
    assert_allclose(smoothed.combine(sure([[1, 0]])), [[a / (a + b), b / (a + b)]])
    assert_array_equal(smoothed.predict(sure([[1, 0], [0, 0]])), ["b", "a"])


@pytest.mark.parametrize("n_rare", [0, 1])
def test_bayesian_fusion_gives_a_scarce_class_its_own_votes_and_no_others(n_rare):
    y = np.array([0, 1] * 150 + [2] * n_rare)
    votes = np.tile(y.clip(max=1)[:, None], 5)
    combiner = BayesianFusion().fit(sure(votes, 3), y, classes=[0, 1, 2])
    assert_array_equal(combiner.predict(sure([[2] * 5, [1, 1, 1, 0, 0]], 3)), [2, 1])


def test_dempster_shafer_against_the_rule_on_sets():
    y = np.arange(6) % 3
    votes = np.where(np.arange(6)[:, None] < [5, 4, 3], y[:, None], (y[:, None] + 1) % 3)
    combiner = DempsterShafer().fit(sure(votes, 3), y)
    assert_allclose(combiner.reliabilities_, [0.75, 0.5, 0.25])

    bodies = [
        [({0, 1, 2}, 1 - r), *(({c}, r * p) for c, p in enumerate(member))]
        for r, member in zip([0.75, 0.5, 0.25], ROW[0], strict=True)
    ]
    bets = Counter()
    for choice in product(*bodies):
        sets, masses = zip(*choice, strict=True)
        for c in (common := set.intersection(*sets)):
            bets[c] += np.prod(masses) / len(common)
    assert_allclose(combiner.combine(ROW), [[bets[c] / bets.total() for c in range(3)]])


def test_dempster_shafer_in_total_conflict_and_total_ignorance():
    flawless = DempsterShafer().fit(sure([[0, 0], [1, 1], [2, 2]], 3), [0, 1, 2])
    assert_allclose(flawless.combine(sure([[0, 1]], 3)), [[0.5, 0.5, 0]], atol=1e-12)
    useless = DempsterShafer().fit(sure([[1, 1], [0, 0]]), [0, 1])
    assert_allclose(useless.combine(sure([[0, 0]])), [[0.5, 0.5]])


@pytest.mark.parametrize(
    ("errors", "nonnegative", "weights"),
    [
        ([[1, 2], [1, -2]], True, [0.8, 0.2]),  # uncorrelated: as 1 / variance
        ([[1, 2], [-1, -2]], False, [2, -1]),
        ([[1, 2], [-1, -2]], True, [1, 0]),
        ([[1, 1], [2, 2]], True, [0.5, 0.5]),
        ([[0, 1], [0, 2]], True, [1, 0]),
        ([[1, 2, 0], [1, -2, 0], [0, 0, 1e9]], True, [0.8, 0.2, 0]),
    ],
)
def test_linear_weights(errors, nonnegative, weights):
    y = np.arange(len(errors))
    combiner = LinearWeights(nonnegative).fit(y[:, None] + errors, y)
    assert_allclose(combiner.weights_, weights, atol=1e-5)
    assert_allclose(combiner.combine(np.eye(len(weights))), weights, atol=1e-5)


def test_one_step_of_soft_competition_against_the_whole_posterior():
    x, right = np.array([-1.0, 1.0]), np.array([[0.9, 0.3], [0.2, 0.6]])
    outputs = np.stack([right, 1 - right], axis=2)
    gate = SoftCompetition(2, max_iter=1, random_state=0)
    gate.fit(outputs, [0, 0], x[:, None], classes=[0, 1])
    # The kernels start on the rows, with unit variance. The axes are row, kernel and member.
    h = norm.pdf(x[:, None], x)[:, :, None] * right[:, None]
    h /= h.sum(axis=(1, 2), keepdims=True)
    kernels, sizes = h.sum(axis=2), h.sum(axis=(0, 2))
    means = x @ kernels / sizes
    deviations = np.sqrt(np.sum(kernels * (x[:, None] - means) ** 2, axis=0) / sizes)
    shares = norm.pdf(0.3, means, deviations) @ h.sum(axis=0)
    assert_allclose(gate.gate_weights([[0.3]]), [shares / shares.sum()])


@pytest.fixture(params=["classes", "targets"])
def specialists(request):
    """The first member is right left of zero, and the second right of it."""
    rng = np.random.default_rng(0)
    X, y = rng.uniform(-1, 1, (300, 2)), rng.integers(2, size=300)
    votes = np.where((X[:, :1] < 0) == [True, False], y[:, None], 1 - y[:, None])
    if request.param == "targets":
        return votes + rng.normal(0, 0.05, votes.shape), y, X
    return 0.05 + 0.9 * sure(votes), y, X


@pytest.mark.parametrize("name", ["soft_competition", "switch"])
def test_a_gate_finds_where_each_member_is_right(specialists, name):
    outputs, y, X = specialists
    gate = make(name).fit(outputs[:200], y[:200], X[:200])
    assert np.mean(np.round(gate.predict(outputs[200:], X[200:])) == y[200:]) > 0.9
    assert_allclose(gate.gate_weights([[-0.7, 0], [0.7, 0]]), np.eye(2), atol=0.05)


@pytest.mark.parametrize("name", ["soft_competition", "switch"])
def test_a_wild_member_does_not_blind_a_gate(name):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 2))
    spreads = np.c_[np.where((X[:, :1] < 0) == [True, False], 0.05, 1), np.full(2000, 100)]
    outputs = rng.normal(0, spreads)
    gate = make(name).fit(outputs[:1000], np.zeros(1000), X[:1000])
    assert np.mean(gate.predict(outputs[1000:], X[1000:]) ** 2) < 0.05


def test_a_gate_refuses_columns_in_another_order(specialists):
    outputs, y, X = specialists
    frame = pd.DataFrame(X, columns=["a", "b"])
    with pytest.raises(ValueError, match="feature names"):
        make("soft_competition").fit(outputs, y, frame).combine(outputs, frame[["b", "a"]])


def test_em_never_lowers_the_likelihood(specialists):
    outputs, y, X = specialists
    gate = SoftCompetition(12, tol=0, max_iter=40, random_state=0)
    gains = np.diff(gate.fit(outputs, y, X.round(), 1 + np.arange(300) % 3).log_likelihoods_)
    assert gains.min() > -1e-10
    assert gains.sum() > 0.1


def test_the_switch_prefers_the_lower_error_to_the_more_frequent_win():
    X, y = np.zeros((100, 1)), np.zeros(100)
    outputs = np.c_[np.arange(100) < 30, np.full(100, 0.2)]
    assert_array_equal(
        AssociativeSwitch(random_state=0).fit(outputs, y, X).combine([[5, 7]], [[0]]), [7]
    )


@pytest.mark.parametrize("name", LEARNED)
def test_weights_decide_whom_to_trust(name):
    y, first = np.arange(80) % 2, np.arange(80) < 40
    outputs, X = sure(np.where(first[:, None] == [True, False], y[:, None], 1 - y[:, None])), y * 0
    for trusted, weights in enumerate([np.where(first, 9, 1), np.where(first, 0, 1e-9)]):
        combiner = make(name).fit(outputs, y, X[:, None], weights)
        assert combiner.predict(sure([[0, 1]]), [[0]]) == trusted


@pytest.mark.parametrize("name", COMBINERS)
def test_columns_in_any_order_and_a_class_that_y_lacks(name):
    votes, classes, X = np.arange(20) % 2 * 2, np.array(["oak", "elm", "ash"]), np.ones((20, 1))
    outputs = sure(np.c_[votes, votes], 3)
    with pytest.raises(ValueError, match="Pass classes"):
        make(name).fit(outputs, classes[votes], X)
    combiner = make(name).fit(outputs, classes[votes], X, classes=classes)
    assert_array_equal(combiner.predict(outputs, X), classes[votes])
    assert_allclose(combiner.combine(sure([[1, 0]], 3), X[:1]).sum(), 1)


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda: make("sum").combine([1, 2]), "outputs must have shape"),
        (lambda: make("sum").combine([[np.nan, 2]]), "NaN"),
        (lambda: make("max").combine([[[-1, 2]]]), "probabilities"),
        (lambda: make("bayes").fit([[1, 2]], [1.5]), "BayesianFusion is not for regression"),
        (lambda: make("linear").fit([[1, 2]], [1, 2]), "y has 2 rows"),
        (lambda: make("linear").fit([[1, 2]], [1]).combine([[1, 2, 3]]), r"shape \(2,\)"),
        (lambda: make("sum").fit([[0, 2]], [0], classes=[0, 1, 2]), "classes needs"),
        (lambda: make("switch").fit([[1, 2]], [1]), "needs X"),
        (lambda: make("soft_competition").fit([[1, 2]], [1], [[0], [1]]), "X must have shape"),
    ],
)
def test_bad_input_is_named(call, match):
    with pytest.raises(ValueError, match=match):
        call()


@pytest.mark.parametrize("name", LEARNED)
def test_bad_settings_are_named_and_leave_it_unfitted(name):
    combiner = make(name)
    for setting in combiner.get_params():
        with pytest.raises(ValueError, match=setting):
            clone(combiner).set_params(**{setting: -1.5}).fit(sure([[0], [1]]), [0, 1], [[0], [1]])
    with pytest.raises(NotFittedError):
        combiner.combine(ROW, [[0]])
