"""The models of covariance, against exact sums and integrals."""

from functools import cache, partial

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.base import clone

from fastnn import CovarianceRBM, ProductOfStudentT, SpikeSlabRBM
from fastnn._engine.feed import Feed
from fastnn._engine.step import Step
from fastnn._rules.boltzmann.gibbs import repeat
from fastnn._rules.covariance.energies import Energy

from ..reference import covariance as reference
from ..support import assert_close, assert_gradients, make_engine, recorded_gradients

SETTINGS = {"explained_variance": 1, "max_iter": 15, "random_state": 0}
MODELS = {
    "student": (ProductOfStudentT(**SETTINGS), reference.student),
    "spike and slab": (SpikeSlabRBM(4, **SETTINGS), reference.spike_slab),
    "binary": (
        CovarianceRBM(4, n_mean_units=2, **SETTINGS),
        reference.mean_covariance,
    ),
    "gamma": (
        CovarianceRBM(4, hidden="gamma", n_mean_units=2, **SETTINGS),
        partial(reference.mean_covariance, is_gamma=True),
    ),
}
CHAINED = [*MODELS][1:]


def rows(n, width, seed=0):
    """Of two sizes, mixed, skewed and far from zero."""
    rng = np.random.default_rng(seed)
    sources = rng.normal(size=(n, width)) * rng.choice([0.3, 1.5], (n, 1))
    return (sources + 0.2 * np.abs(sources)) @ np.triu(np.ones((width, width))) * 3 + 100


@cache
def fitted(name, width):
    return clone(MODELS[name][0]).fit(rows(1000, width))


def arrays_of(model):
    return [array.astype(float) for array in model._parameters()]


@pytest.mark.parametrize("name", CHAINED)
def test_the_energy_and_its_slopes(backend, name):
    model, free_energy, rng = fitted(name, 3), MODELS[name][1], np.random.default_rng(0)
    V, engine, arrays = rng.normal(size=(7, 3)), make_engine(backend, np.float64), arrays_of(model)
    values = engine.evaluate(
        Feed.of(V).through(lambda step, v: model._energy(step).free_energy(v), 1)
    )
    slopes = engine.evaluate(Feed.of(V).through(lambda step, v: model._energy(step).slope(v), 3))
    assert_close([values[:, 0]], [free_energy(V, *arrays)], np.float64, slack=100)
    assert_gradients(lambda own: free_energy(*own, *arrays).sum(), [V], [slopes], rng)

    def rule(step, v):
        energy = model._energy(step, learns=True)
        Energy.descend(energy, [energy.slopes(v, 1)])

    found = recorded_gradients(engine, V, rule)[1]
    gradients = [found[own] for own in model._parameter_names]
    assert_gradients(lambda own: free_energy(V, *own).mean(), arrays, gradients, rng)


def test_the_student_product_follows_the_relative_gradient_of_its_likelihood(backend):
    model, rng = clone(fitted("student", 3)), np.random.default_rng(0)
    model.filters_, model.intercept_hidden_, model.log_shapes_ = arrays = arrays_of(
        fitted("student", 3)
    )
    V = rng.normal(size=(7, 3))
    found = recorded_gradients(make_engine(backend, np.float64), V, model._rule(None))[1]

    def loss(own):
        model.filters_, _, model.log_shapes_ = own
        return reference.student(V, *own).mean() + model._log_partition_of()

    # As a map of (v, 1), the move is the gradient times the map's own square.
    whole = np.r_[np.c_[arrays[0], arrays[1]], np.eye(4)[3:]]
    plain = np.c_[found["filters_"], found["intercept_hidden_"]] @ np.linalg.inv(whole.T @ whole)
    assert_gradients(loss, arrays, [plain[:, :3], plain[:, 3], found["log_shapes_"]], rng, 1e-5)


@pytest.mark.parametrize(
    ("name", "exact"),
    [("spike and slab", reference.spike_slab_log_z), ("binary", reference.mean_covariance_log_z)],
)
def test_annealing_finds_the_exact_partition_function(name, exact):
    value, error = fitted(name, 6).log_partition(n_steps=200)
    assert abs(value - exact(*arrays_of(fitted(name, 6)))) < 4 * error < 0.1


@pytest.mark.parametrize("name", MODELS)
def test_the_density_sums_to_one_in_the_data_s_units_and_samples_follow_it(name):
    model, steps = fitted(name, 2), np.linspace(-5, 5, 201)
    sides, widths = 100 + 2 * np.sinh(steps), 2 * np.cosh(steps) * (steps[1] - steps[0])
    grid = np.dstack(np.meshgrid(sides, sides)).reshape(-1, 2)
    masses = np.exp(model.score_samples(grid)) * np.outer(widths, widths).ravel()
    assert masses.sum() == pytest.approx(1, abs=0.02)
    samples = model.sample(3000, 30)
    for side in lambda X: np.hypot(*(X - 100).T) < 2, lambda X: X[:, 1] - X[:, 0] > 1.5:
        assert side(samples).mean() == pytest.approx(masses @ side(grid), abs=0.035)
    assert not np.array_equal(model.sample(3, 2), model.sample(3, 2))
    np.testing.assert_array_equal(*(model.sample(3, 2, random_state=1) for _ in range(2)))


def test_gibbs_sweeps_keep_the_spike_and_slab_model_s_distribution():
    model, rng = fitted("spike and slab", 2), np.random.default_rng(0)
    states, step = rng.normal(size=(4000, 2)), Step(np.float64, 1)
    model._energy(step).sweep(step.state(states))
    repeat(make_engine("auto", np.float64), step, 100, rng)
    grid = np.dstack(np.meshgrid(*[np.linspace(-9, 9, 400)] * 2)).reshape(-1, 2)
    weights = np.exp(-reference.spike_slab(grid, *arrays_of(model)))
    expected = np.average(np.abs(grid), axis=0, weights=weights)
    np.testing.assert_allclose(np.abs(states).mean(axis=0), expected, atol=0.05)


def test_a_spike_and_slab_model_has_a_density_at_any_rate():
    model = SpikeSlabRBM(5, learning_rate=0.5, max_iter=2, random_state=0).fit(rows(300, 3) ** 9)
    assert np.isfinite(reference.spike_slab_log_z(*arrays_of(model)))


@pytest.mark.parametrize("name", MODELS)
def test_it_beats_one_normal_distribution(name):
    X, held = rows(1000, 6), rows(1000, 6, seed=1)
    normal = multivariate_normal(X.mean(axis=0), np.cov(X.T)).logpdf(held).mean()
    model = clone(MODELS[name][0]).set_params(
        **{} if name == "student" else {"n_components": "auto", "max_iter": 60}
    )
    assert model.fit(X).score(held) > normal + (0.5 if name == "student" else 1.5)


@pytest.mark.parametrize("kind", [ProductOfStudentT, SpikeSlabRBM, CovarianceRBM])
def test_few_rows_of_noise_are_not_learned(kind):
    X, held = np.random.default_rng(0).normal(size=(2, 30, 20))
    best = multivariate_normal(np.zeros(20)).logpdf(held).mean()
    model = kind(random_state=0).fit(X, X_val=held)
    assert model.validation_scores_[-1] > best - 0.15 * 20


def test_components_that_are_left_out_count_as_normal():
    X = rows(1000, 2)
    X = np.c_[X, X[:, 0] + np.random.default_rng(1).normal(0, 0.01, 1000)]
    model, pair = (ProductOfStudentT(max_iter=15, random_state=0).fit(own) for own in (X, X[:, :2]))
    assert model.transform(X).shape == (1000, 2)
    noise = -np.log(0.01 * np.sqrt(2 * np.pi * np.e))
    assert model.score(X) == pytest.approx(pair.score(X[:, :2]) + noise, abs=0.1)
    assert np.std(model.sample(2000) @ [1, 0, -1]) == pytest.approx(0.01, rel=0.3)


def test_the_student_product_unmixes_heavy_tailed_sources():
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(3000, 3))
    found = ProductOfStudentT(explained_variance=1, random_state=0).fit_transform(
        sources @ rng.normal(size=(3, 3))
    )
    assert np.abs(np.corrcoef(found.T, sources.T)[:3, 3:]).max(axis=0).min() > 0.99


def test_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="at most 4,096"):
        ProductOfStudentT().fit(np.eye(2, 4097))
