import copy

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression

from fastnn import MixtureOfExpertsClassifier, MixtureOfExpertsRegressor
from fastnn.modular._mixture import linear, objective
from fastnn.modular._mixture.ascent import Point
from fastnn.modular._mixture.em import EMRun
from fastnn.modular._mixture.experts import PRIOR_ROWS, MixtureData
from fastnn.modular._mixture.gate import SoftmaxGate
from fastnn.modular._mixture.linear import ridge_regression, with_ones
from fastnn.modular._mixture.m_steps import LinearMStep
from fastnn.modular._mixture.unusual import deciding_inputs, far_targets

from ..reference import mixtures as reference
from ..support import assert_same_bits, watch_training

QUICK = {"n_init": 1, "max_iter": 8, "tol": None, "activation": "tanh", "random_state": 0}
KINDS = "gaussian", "two outputs", "bernoulli", "multinomial"


def problem(kind, n_experts=3, n_features=2, **settings):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 2, (90, n_features))
    bent = np.abs(X[:, :2] - 3) + rng.normal(0, 0.3, (90, 2))
    y = {
        "gaussian": 40 * bent[:, 0] - 7,
        "two outputs": bent * [40, 0.1],
        "bernoulli": 1 * (bent[:, 0] > 1.3),
        "multinomial": np.digitize(bent[:, 0], [1, 2]),
    }[kind]
    model = MixtureOfExpertsRegressor if y.dtype == float else MixtureOfExpertsClassifier
    return model(n_experts, **QUICK | settings), X, y


def assert_climbs(model):
    curve = model.objective_curve_
    assert np.isfinite(curve).all()
    assert np.diff(curve).min() >= -1e-10 * np.abs(curve).max()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "design",
    [
        {"n_init": 3, "max_iter": 15},
        {"n_experts": (2, 3)},
        {"n_features": 30},
        {"n_features": 300, "max_iter": 3},
        {"hidden_layer_sizes": 4},
        {"hidden_layer_sizes": (4, 3), "n_experts": (2, 2), "learning_rate": 1.0},
    ],
    ids=["flat", "hierarchy", "quasi-newton", "wide", "networks", "reckless networks"],
)
def test_em_never_lowers_its_objective(kind, design):
    model, X, y = problem(kind, **design)
    assert_climbs(model.fit(X, y, np.linspace(0.5, 3, len(X))))
    assert model.objective_curve_[-1] > model.objective_curve_[0] + 0.01


def test_a_worse_proposal_is_rejected(monkeypatch):
    propose, calls = LinearMStep.propose, []

    def spoiling(self, tasks):
        calls.append([task.pace for task in tasks])
        return [[W + 5 * (len(calls) == 3)] for (W,) in propose(self, tasks)]

    monkeypatch.setattr(LinearMStep, "propose", spoiling)
    model, X, y = problem("gaussian", n_features=300)
    assert_climbs(model.fit(X, y))
    assert calls[3] == [0.5] * 3


@pytest.mark.parametrize("hidden", [(), (3,)])
@pytest.mark.parametrize("branching", [(3,), (3, 2)])
@pytest.mark.parametrize("kind", KINDS)
def test_densities_follow_the_reference(kind, branching, hidden, monkeypatch):
    model, X, y = problem(kind, branching, hidden_layer_sizes=hidden, max_iter=3)
    model.fit(X, y)
    assert model.log_likelihood_ == pytest.approx(model.log_density(X, y).sum())

    monkeypatch.setattr("fastnn._base.tables.BLOCK_ELEMENTS", 50)  # several blocks
    X, y, close = X[:20], y[:20], np.testing.assert_allclose
    rows = model.scaler_.transform(X)
    gates = [reference.gate_weights(model.gate_coefs_, branching, x) for x in rows]
    outputs = [reference.expert_outputs(model.expert_coefs_, x) for x in rows]
    if kind in ("bernoulli", "multinomial"):
        joint = np.array([*map(reference.categorical_joint, gates, outputs, y)])
        close(model.predict_proba(X)[np.arange(20), y], joint.sum(axis=1))
    else:
        parts = gates, model.target_scaler_.inverse_transform(outputs), [model.variances_] * 20
        joint = np.array([*map(reference.gaussian_joint, *parts, y)])
        errors = [model.error_variances_ / model.target_scaler_.scale**2] * 20
        moments = np.stack([*map(reference.gaussian_moments, *parts[:2], errors)], axis=1)
        close(model.predict(X, return_std=True), moments.reshape(2, *y.shape))
    close(model.gate_weights(X), gates)
    close(model.log_density(X, y), np.log(joint.sum(axis=1)), atol=1e-12)
    close(model.responsibilities(X, y), joint / joint.sum(axis=1, keepdims=True), atol=1e-12)

    free, variances = dict(zip(KINDS, [(1, 1), (2, 2), (1, 0), (2, 0)], strict=True))[kind]
    each, count = (9 + 4 * free if hidden else 3 * free) + variances, np.prod(branching)
    close(model.bic(X, y), reference.bic(joint.sum(axis=1), count * each + 3 * (count - 1)))


@pytest.mark.parametrize("branching", [(1,), (2,), (3,), (2, 3), (3, 1, 2)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_objective_s_gradient_follows_its_differences(kind, branching, backend, monkeypatch):
    monkeypatch.setattr(objective, "MOST_BATCH_ROWS", 25)  # batches of unequal sizes
    found = []
    monkeypatch.setattr(EMRun, "ascend", lambda _, function: found.append(function))
    model, X, y = problem(kind, branching, max_iter=2, backend=backend, alpha=0.7, gate_alpha=0.2)
    model.fit(X, y, np.linspace(0.5, 3, len(X)))
    (function,), rng = found, np.random.default_rng(0)
    at_fit = function.pack(SoftmaxGate(model.gate_coefs_), model._experts)
    jacobian = np.linspace(0.5, 3, len(X)).sum() * model._log_jacobian
    assert jacobian - function(at_fit)[0] == pytest.approx(model.objective_curve_[0], rel=1e-10)
    point = at_fit + rng.normal(0, 0.3, len(at_fit))
    for step in 1e-6 * rng.normal(size=(3, len(point))):
        difference = (function(point + step)[0] - function(point - step)[0]) / 2
        assert function(point)[1] @ step == pytest.approx(difference, rel=1e-5)


def test_the_ascent_takes_the_steps_of_dense_bfgs():
    rng = np.random.default_rng(0)
    root, scales = rng.normal(size=(20, 6)), rng.uniform(0.01, 0.03, 6)

    def loss(x):
        return np.cosh(root @ x).sum(), np.sinh(root @ x) @ root

    point = Point.at(np.full(6, 0.3), loss)
    for _ in range(5):
        point = point.next(loss, scales.__mul__)
    steps, changes = point.steps, point.changes
    inverse = np.diag(scales) * (steps[-1] @ changes[-1]) / (changes[-1] ** 2 @ scales)
    for s, y in zip(steps, changes, strict=True):
        left = np.eye(6) - np.outer(s, y) / (s @ y)
        inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
    assert len(steps) == 5
    np.testing.assert_allclose(
        point.next(loss, scales.__mul__).steps[-1], -inverse @ point.gradient
    )


def test_the_curve_ends_on_the_penalised_likelihood():
    model, X, y = problem("two outputs", (2, 2), alpha=0.7, gate_alpha=0.2)
    variances = model.fit(X, y).variances_ / y.var(axis=0)
    cost = PRIOR_ROWS * np.sum(np.log(variances) + 1 / variances - 1)
    for alpha, arrays in (0.7, model.expert_coefs_), (0.2, model.gate_coefs_):
        cost += alpha * sum(np.sum(W**2 * [1, 1, 0.01]) for W in arrays)
    assert model.objective_curve_[-1] == pytest.approx(model.log_likelihood_ - cost / 2)


@pytest.mark.parametrize("n_features", [2, 60])
@pytest.mark.parametrize("kind", ["bernoulli", "multinomial"])
def test_one_expert_is_logistic_regression(kind, n_features):
    model, X, y = problem(kind, 1, n_features, alpha=2, max_iter=20)
    design = np.c_[model.fit(X, y).scaler_.transform(X), np.full(len(X), 10)]  # a lighter bias
    peer = LogisticRegression(C=0.5, fit_intercept=False, solver="newton-cg", tol=1e-9)
    expected = peer.fit(design, y).predict_proba(design)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-3)


def test_crossing_lines_are_recovered_and_bic_counts_them():
    rng = np.random.default_rng(0)
    X, line = rng.uniform(-1, 1, (300, 1)), rng.integers(2, size=300)
    y = np.where(line, 30, -10) * X[:, 0] + rng.normal(size=300) * np.where(line, 3, 1)
    models = [MixtureOfExpertsRegressor(k, n_init=4, random_state=0).fit(X, y) for k in (1, 2, 3)]
    assert np.argmin([model.bic(X, y) for model in models]) == 1
    assert models[1].converged_
    np.testing.assert_allclose(np.sort(models[1].variances_[:, 0]) ** 0.5, [1, 3], rtol=0.15)


def test_the_default_classifier_bends():
    X, y = make_moons(400, noise=0.1, random_state=0)
    model = MixtureOfExpertsClassifier(random_state=0).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.95


def test_more_starts_find_a_better_optimum():
    model, X, y = problem("two outputs", 6, max_iter=20)

    def mean_objective(n_init):
        fits = (model.set_params(n_init=n_init, random_state=seed).fit(X, y) for seed in range(3))
        return np.mean([fitted.objective_curve_[-1] for fitted in fits])

    assert mean_objective(8) > mean_objective(1) + 3


@pytest.mark.parametrize("kind", KINDS)
def test_a_network_expert_keeps_learning_what_a_line_cannot(kind, backend):
    model, X, y = problem(kind, 1, hidden_layer_sizes=8, backend=backend, batch_size=90)
    line = clone(model).set_params(hidden_layer_sizes=())
    assert model.fit(X, y).score(X, y) > 0.8 > line.fit(X, y).score(X, y)


def test_networks_share_a_call_and_threads_change_nothing(eager_threads, monkeypatch):
    model, X, y = problem("multinomial", hidden_layer_sizes=4, n_init=2, max_iter=3, n_threads=1)
    expected = model.fit(X, y).predict_proba(X)
    calls = watch_training(monkeypatch, lambda jobs, _: len(jobs))
    assert_same_bits([model.set_params(n_threads=3).fit(X, y).predict_proba(X)], [expected])
    assert calls[1:] == [2 * 3] * 3  # after the trials for alpha


@pytest.mark.parametrize("hidden", [(), (3,)])
@pytest.mark.parametrize("make", [MixtureOfExpertsClassifier, MixtureOfExpertsRegressor])
def test_repeated_values_constant_columns_and_starved_experts(make, hidden):
    X = np.c_[np.repeat([0.0, 1, 2], 10), np.full(30, 1e8)]
    steps = np.repeat([5, 5, 7], 10)
    for rows, y in (X, steps), (X, np.full(30, 5)), (X[:, 1:], steps), (X[:1], steps[:1]):
        model = make((2, 3), hidden_layer_sizes=hidden, **QUICK | {"n_init": 2, "max_iter": 4})
        assert_climbs(model.fit(rows, y))
        assert np.isfinite(model.log_density(rows + 100, y)).all()
        np.testing.assert_allclose(model.responsibilities(rows, y).sum(axis=1), 1)
        assert np.all(model.scaled_variances_ >= PRIOR_ROWS / 31)


@pytest.mark.parametrize("kind", KINDS)
def test_a_weight_counts_as_copies_in_any_order(kind):
    model, X, y = problem(kind, n_init=2)
    rng = np.random.default_rng(0)
    weights = rng.integers(4, size=len(X))
    rows = rng.permutation(np.repeat(np.arange(len(X)), weights))
    copies = clone(model).fit(X[rows], y[rows])
    assert model.fit(X, y, weights).log_likelihood_ == pytest.approx(copies.log_likelihood_)
    np.testing.assert_allclose(model.log_density(X, y), copies.log_density(X, y), atol=1e-6)
    plain = clone(model).fit(X, y).log_density(X, y)
    shares = np.full(len(X), 1 / len(X))
    np.testing.assert_allclose(model.fit(X, y, shares).log_density(X, y), plain, atol=1e-6)


@pytest.mark.parametrize("kind", ["gaussian", "multinomial"])
def test_a_column_that_varies_only_by_rounding_is_constant(kind):
    model, X, y = problem(kind)
    exact, rounded = np.c_[X, np.full(90, 0.3)], np.c_[X, np.tile([0.3, 0.1 + 0.2], 45)]
    new = np.c_[X, np.full(90, np.float32(0.3))]
    expected = model.fit(exact, y).log_density(new, y)
    np.testing.assert_allclose(model.fit(rounded, y).log_density(new, y), expected, atol=1e-6)


def test_extreme_weights_never_give_nan():
    model, X, y = problem("gaussian")
    expected = model.fit(X, y).predict(X)
    for weight in 1e-320, 1e307:
        np.testing.assert_allclose(model.fit(X, y, np.full(90, weight)).predict(X), expected)


def test_wide_ridge_regression_solves_a_system_of_rows():
    rng = np.random.default_rng(0)
    design, y = with_ones(rng.normal(size=(10**5, 6))), rng.normal(size=(2, 6))
    weights, alphas = np.arange(6.0), np.array([1e3, 1e5])
    W = ridge_regression(design, y, weights, alphas)
    pull = alphas[:, None] * W * np.r_[np.ones(10**5), 0.01]
    np.testing.assert_allclose((y - W @ design) * weights @ design.T, pull, atol=1e-7)


@pytest.mark.parametrize("n_features", [2, 20])
@pytest.mark.parametrize("kind", ["two outputs", "multinomial"])
def test_blocks_of_rows_change_nothing(kind, n_features, monkeypatch):
    model, X, y = problem(kind, n_features=n_features, max_iter=3)
    X, y = np.r_[X, X[:20]], np.r_[y, y[:20]]
    whole = clone(model).fit(X, y)
    monkeypatch.setattr("fastnn._base.tables.BLOCK_ELEMENTS", 7 * n_features)
    monkeypatch.setattr(linear, "CACHED_ELEMENTS", 1)
    monkeypatch.setattr(linear, "FEWEST_EXAMPLES", 7)
    np.testing.assert_allclose(model.fit(X, y).objective_curve_, whole.objective_curve_, 1e-7)
    if kind == "two outputs":
        np.testing.assert_allclose(model.error_variances_, whole.error_variances_, 1e-5)


def test_class_weights_and_text_labels():
    model, X, codes = problem("multinomial")
    y = np.array(["oak", "ash", "elm"])[codes]
    y[0] = "yew"
    expected = clone(model).fit(X, y, np.where(y == "ash", 9, 1)).predict_proba(X)
    model.set_params(class_weight={"ash": 9}).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), expected)
    assert model.log_density(X, y)[0] == pytest.approx(np.log(expected[0, 3]))


def test_errors_name_the_cause():
    model, X, y = problem("multinomial")
    for n_experts in (), (2, 0), None, "many":
        with pytest.raises(ValueError, match="n_experts"):
            clone(model).set_params(n_experts=n_experts).fit(X, y)
    with pytest.raises(MemoryError, match="n_experts"):
        clone(model).set_params(n_experts=(10**6, 10**6)).fit(X, y)
    for match, labels in ("label 3", y + 1), ("90 rows", y[1:]):
        with pytest.raises(ValueError, match=match):
            model.fit(X, y).log_density(X, labels)
    model, X, y = problem("two outputs")
    with pytest.raises(ValueError, match="fitted on 2 outputs, but y has 1"):
        model.fit(X, y).bic(X, y[:, 0])


@pytest.mark.parametrize("hidden", [(), (4,)])
def test_a_start_that_won_on_a_sample_ends_on_all_the_rows(monkeypatch, hidden):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (600, 1))
    y = np.abs(X[:, 0]) + 0.05 * rng.normal(size=600)
    model = MixtureOfExpertsRegressor(2, hidden_layer_sizes=hidden, n_init=3, random_state=0)
    direct = model.fit(X, y).log_likelihood_
    monkeypatch.setattr("fastnn.modular._mixture.base.RACE_ROWS", 100)
    model.fit(X, y)
    assert model.log_likelihood_ == pytest.approx(direct, rel=0.02)
    assert model.log_likelihood_ == pytest.approx(model.log_density(X, y).sum())
    assert np.diff(model.objective_curve_).min() > -1e-9


@pytest.mark.parametrize(("n_rows", "n_features"), [(10, 1), (30, 3)])
def test_few_rows_are_not_shared_among_experts(n_rows, n_features):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n_rows + 1000, n_features))
    y = X.sum(axis=1) / n_features**0.5 + 0.5 * rng.normal(size=len(X))
    model = MixtureOfExpertsRegressor(random_state=0).fit(X[:n_rows], y[:n_rows])
    line = np.linalg.lstsq(np.c_[X, np.ones(len(X))][:n_rows], y[:n_rows])[0]
    assert np.abs(model.predict(X) - X @ line[:-1] - line[-1]).mean() < 0.05


@pytest.mark.parametrize("shape", [(60, 20), (50, 40), (300, 3)])
def test_intervals_cover_new_rows_however_few_were_fitted(shape):
    def coverage(seed):
        rng, (n, width) = np.random.default_rng(seed), shape
        X = rng.normal(size=(n + 1000, width))
        y = X[:, 0] + rng.normal(size=len(X))
        model = MixtureOfExpertsRegressor(random_state=seed).fit(X[:n], y[:n])
        mean, deviation = model.predict(X[n:], return_std=True)
        return np.mean(np.abs(y[n:] - mean) < 1.96 * deviation)

    assert 0.9 <= np.mean([*map(coverage, range(4))]) < 0.995


@pytest.mark.parametrize(("bend", "n_experts"), [(np.abs, 2), (np.positive, 1)])
def test_few_rows_get_a_second_expert_only_if_it_is_far_better(bend, n_experts):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (400, 5))
    y = bend(X[:, 0]) + rng.normal(0, 0.05, 400)
    model = MixtureOfExpertsRegressor(random_state=0).fit(X[:100], y[:100])
    assert model.n_experts_ == n_experts
    assert model.score(X[100:], y[100:]) > 0.9


@pytest.mark.parametrize("weights", [None, np.linspace(1, 2, 90)])
def test_wild_targets_are_left_out(weights):
    model, X, y = problem("two outputs")
    expected = model.fit(X[2:], y[2:], None if weights is None else weights[2:]).predict(X, True)
    y[0, 0], y[1, 1] = 1e6, -999
    with pytest.warns(UserWarning, match=r"Rows \[0, 1\] of y are left out") as caught:
        model.fit(X, y, weights)
    assert caught[0].filename == __file__
    assert model.bic(X, y) == pytest.approx(model.bic(X[2:], y[2:]))
    np.testing.assert_allclose(model.predict(X, True), expected, 1e-6)


def test_long_tails_and_far_modes_are_not_wild():
    rng = np.random.default_rng(0)
    tails = rng.standard_cauchy((500, 20)), rng.lognormal(0, 3, (500, 20))
    mode = np.r_[rng.normal(size=490), np.full(10, 1e6)]
    rare = np.r_[np.zeros(497), 1, 2, 1000]
    assert not any(far_targets(y, np.ones(500)).any() for y in np.c_[*tails, mode, rare].T)


def test_far_targets_do_not_vouch_for_each_other():
    y = np.r_[1e2, 1e3, 1e4, 1e5, np.random.default_rng(0).normal(2, 1, 600)]
    assert np.flatnonzero(far_targets(y, np.ones(604))).tolist() == [0, 1, 2, 3]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sign", ["flag", "category", "neighbours", "end", "line"])
def test_far_targets_stay_if_the_inputs_give_a_sign(sign):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(400, 6)), rng.normal(0, 0.1, 400)
    far = {"flag": [0], "line": [0], "end": np.argsort(X[:, 1])[:3]}.get(sign, [0, 1, 2])
    y = X[:, 0] + noise + 500 * np.isin(np.arange(400), far)
    if sign == "flag":
        X[:, 1] = y > 100
    elif sign == "category":
        X[:, 1] = np.where(y > 100, 2, rng.choice([0, 1, 3], 400))
    elif sign == "neighbours":
        X[far] *= 0.1
    elif sign == "line":
        X[0, 0] += 500
    categories = [1] if sign == "category" else None
    MixtureOfExpertsRegressor(2, categorical_features=categories, **QUICK).fit(X, y)


@pytest.mark.parametrize(("copies", "n_warnings"), [(3, 2), (15, 0)])
def test_a_far_row_of_some_weight_is_treated_as_its_copies(copies, n_warnings, recwarn):
    X = np.random.default_rng(0).normal(size=(400, 2))
    y, counts = np.r_[500, np.abs(X[1:, 0])], np.r_[copies, np.ones(399, int)]
    model = MixtureOfExpertsRegressor(2, alpha=0.1, gate_alpha=0.1, **QUICK)
    expected = model.fit(X.repeat(counts, 0), y.repeat(counts)).predict(X)
    np.testing.assert_allclose(model.fit(X, y, counts).predict(X), expected, atol=1e-4)
    assert len(recwarn) == n_warnings


def test_wild_validation_targets_are_named():
    model, X, y = problem("gaussian")
    with pytest.warns(UserWarning, match=r"Rows \[0\] of y_val"):
        model.fit(X, y, X_val=X, y_val=np.r_[1e6, y[1:]])


def test_only_groups_with_their_own_slopes_or_spread_are_freed():
    rng = np.random.default_rng(0)
    x, flags, noise = rng.normal(size=1000), rng.integers(2, size=(20, 1000)), rng.normal(size=1000)
    y = x * (2 * flags[0] - 1) + noise * (0.1 + 2 * flags[1]) + 3 * flags[2]
    data = MixtureData(with_ones(np.vstack([flags, x])), y[None], np.ones(1000))
    assert np.flatnonzero(deciding_inputs(data)).tolist() == [0, 1]


@pytest.mark.parametrize("n_experts", [4, 6])
def test_intervals_are_narrow_where_a_category_decides_the_expert(n_experts):
    rng = np.random.default_rng(0)
    level, x = rng.integers(4, size=1000), rng.normal(size=(1000, 3))
    slopes, heights = rng.normal(0, 2, (4, 3)), rng.normal(0, 3, 4)
    y = (slopes[level] * x).sum(axis=1) + heights[level] + rng.normal(0, 0.1, 1000)
    X = np.c_[x, np.eye(4)[level]]
    model = MixtureOfExpertsRegressor(n_experts, random_state=0).fit(X, y)
    assert 0.09 < np.median(model.predict(X, return_std=True)[1]) < 0.125
    assert model.variances_.max() < 10 * y.var()
    assert_climbs(model)


@pytest.mark.parametrize("kind", ["two outputs", "multinomial"])
def test_kept_densities_follow_edits_and_check_their_targets(kind, backend):
    model, X, y = problem(kind, (2, 3), max_iter=1)
    first = model.fit(X, y).log_density(X, y)
    model.set_params(backend=backend)
    np.testing.assert_allclose(model.log_density(csr_array(X), y.tolist()), first)
    for array in model.scaled_variances_, *model.gate_coefs_, *model.expert_coefs_:
        model.log_density(X, y)
        array *= 1.5
        np.testing.assert_allclose(model.log_density(X, y), copy.copy(model).log_density(X, y))
    for match, rows, targets in ("NaN", X, y * np.nan), ("inf", X * np.inf, y), ("rows", X, y[1:]):
        with pytest.raises(ValueError, match=match):
            model.log_density(rows, targets)


@pytest.mark.parametrize("kind", ["two outputs", "bernoulli"])
def test_wide_mixtures_move_their_columns_to_the_same_effect(kind, monkeypatch):
    model, X, y = problem(kind, (2, 3), max_iter=2)
    expected = model.fit(X, y).log_density(X, y), model.gate_weights(X)
    monkeypatch.setattr("fastnn._rules.experts.MOST_PRODUCT", 0)
    model = clone(model).fit(X, y)
    np.testing.assert_allclose(model.log_density(X, y), expected[0], atol=1e-8)
    np.testing.assert_allclose(model.gate_weights(X), expected[1], atol=1e-8)
