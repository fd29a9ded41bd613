import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from fastnn import NegativeCorrelationClassifier, NegativeCorrelationRegressor
from fastnn._kernels.ops import Activation, Cost, Source
from fastnn._rules.correlation import negative_correlation
from fastnn._rules.network import Backpropagation, Network, Targets

from ..engine.test_rules import supervised_problem, train
from ..reference import rules
from ..support import assert_close, make_engine

PLAN = {"batch_size": 8, "seed": 1, "epochs": 2}
ADAM = {"learning_rate": 0.01, "solver": "adam", "momentum": 0.9, "weight_decay": 0.1}


KINDS = [("squared_error", 1), ("squared_error", 3), ("softmax", 3)]


def committee(cost, outputs, dtype):
    rng = np.random.default_rng(0)
    problems = [supervised_problem(rng, 20, [4, 5, outputs], cost, dtype) for _ in range(3)]
    arrays, (_, y, weights) = [problem[0] for problem in problems], problems[0]
    networks = [Network(a[:2], a[2:], [Activation.TANH, Activation.IDENTITY]) for a in arrays]
    targets = Targets(Cost[cost.upper()], Source(y), Source(weights[:, None]))
    return rng.normal(size=(20, 4)), y, weights, arrays, networks, targets


@pytest.mark.parametrize(("cost", "outputs"), KINDS)
def test_the_step_follows_algorithm_28_6(backend, dtype, cost, outputs):
    X, y, weights, arrays, networks, targets = committee(cost, outputs, dtype)

    def reference(rows, values, _):
        return rules.negative_correlation(X[rows], y[rows], weights[rows], values, cost, 0.7)

    flat = [array for own in arrays for array in own]
    losses, expected, _ = rules.train(reference, 20, flat, **ADAM, **PLAN)
    rule, trained = negative_correlation(networks, targets, 0.7)
    ours = train(make_engine(backend, dtype), X, rule, ADAM, **PLAN)
    assert_close(
        [ours, *(a for net in trained for a in net.coefs + net.intercepts)],
        [losses, *expected],
        dtype,
        slack=20,
    )


@pytest.mark.parametrize(("cost", "outputs"), KINDS)
def test_no_penalty_is_independent_training(backend, cost, outputs):
    engine = make_engine(backend, np.float64)
    X, _, _, _, networks, targets = committee(cost, outputs, np.float64)
    rule, together = negative_correlation(networks, targets, 0)
    train(engine, X, rule, ADAM, **PLAN)
    X, _, _, alone, networks, targets = committee(cost, outputs, np.float64)
    for network, ours, expected in zip(networks, together, alone, strict=True):
        train(engine, X, Backpropagation(network, targets), ADAM, **PLAN)
        assert_close(ours.coefs + ours.intercepts, expected, np.float64)


def test_the_penalty_trades_member_error_for_ambiguity():
    (X, y), figures = make_friedman1(500, noise=0.5, random_state=0), []
    for penalty in 0, 0.6, 1:
        settings = {"hidden_layer_sizes": 3, "weight_decay": 0, "max_iter": 150, "random_state": 0}
        model = NegativeCorrelationRegressor(penalty=penalty, **settings).fit(X, y)
        members, mean = model.member_outputs(X)[:, :, 0].T, model.predict(X)
        error, own, ambiguity = (
            np.mean(np.square(d)) for d in (mean - y, members - y, members - mean)
        )
        assert error == pytest.approx(own - ambiguity)  # Krogh and Vedelsby's decomposition
        assert model.loss_curve_[-1] == pytest.approx(own / y.var() / 2, rel=0.02)
        figures.append((-error, own, ambiguity))
    assert (np.diff(figures, axis=0)[:, [0, 2]] > 0).all()
    assert figures[-1][1] > figures[0][1]


def test_members_are_whole_estimators(digits):
    X, y = digits[0][:300], np.array(list("abcdefghij"))[digits[1][:300]]
    model = NegativeCorrelationClassifier(3, max_iter=10, random_state=0).fit(X, y)
    assert_close([model.member_outputs(X).mean(axis=1)], [model.predict_proba(X)], np.float64)
    assert model.score(X, y) > 0.97
    member = model.estimators_[0].partial_fit(X, y)
    assert (member.n_iter_, member.score(X, y) > 0.9) == (1, True)
