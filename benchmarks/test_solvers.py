"""Whole-batch solvers and exact sums, and the kernels on one small batch."""

from functools import partial

import jax
import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits

import fastnn
from fastnn import kernels
from fastnn._cli.bench import workloads
from fastnn._cli.bench.peers import jax_calls
from fastnn._cli.bench.timing import Contender, Pace

from . import NATIVE, datasets, jax_solvers
from .calls import fewest

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=3, pause_seconds=0.1)


@pytest.mark.parametrize(("n_rows", "n_experts"), [(2000, 4), (20_000, 8)])
def test_mixture(race, n_rows, n_experts):
    X, y = make_friedman1(n_rows, noise=1, random_state=0)
    settings = {"n_init": 1, "standardize": True, "random_state": 0, **NATIVE}
    model = fastnn.MixtureOfExpertsRegressor(n_experts, **settings).fit(X, y)
    assert model.converged_
    goal = model.log_likelihood_ / n_rows - 1e-3
    # Like the peer, it has no penalty to choose and stops at the goal.
    model.set_params(alpha=model.alpha_, gate_alpha=model.gate_alpha_)

    def fit(count: int) -> float:
        return model.set_params(max_iter=count).fit(X, y).log_likelihood_ / n_rows

    count = fewest(lambda count: fit(count) >= goal, model.max_iter)

    def check(reached: float) -> None:
        assert reached >= goal

    race(
        f"`MixtureOfExpertsRegressor({n_experts}).fit`, {n_rows:,} × 10, to an equal likelihood",
        Contender("fastnn", partial(fit, count), check),
        [
            Contender(
                "JAX and L-BFGS", partial(jax_solvers.fit_mixture, X, y, n_experts, goal, 0), check
            )
        ],
        rows=n_rows,
        target=2,
    )


@pytest.fixture
def race_marquardt(race):
    def run(X: np.ndarray, y: np.ndarray, width: int, n_iter: int) -> None:
        settings = {"activation": "tanh", "standardize": True, "weight_decay": 0, "random_state": 0}
        model = fastnn.DeepRegressor(width, solver="lm", max_iter=n_iter, **settings, **NATIVE)
        in_scipy = partial(jax_solvers.fit_marquardt, X, y, width, n_iter)

        def alone() -> float:
            with threadpool_limits(1):
                return in_scipy()

        def check(error: float) -> str:
            assert error < 0.1 * y.var()
            return f"squared error {error:.3g}"

        widths = f"{X.shape[1]}-{width}-{y[0].size}"
        race(
            f"Levenberg-Marquardt, {widths}, {len(X):,} rows, {n_iter} iterations",
            Contender("fastnn", lambda: np.square(model.fit(X, y).predict(X) - y).mean(), check),
            [Contender("SciPy", in_scipy, check), Contender("SciPy on one thread", alone, check)],
            rows=n_iter * len(X),
            target=2,
        )

    return run


@pytest.mark.parametrize(
    ("n_rows", "width", "n_iter"), [(500, 8, 50), (5000, 30, 20), (5000, 150, 12)]
)
def test_marquardt(race_marquardt, n_rows, width, n_iter):
    race_marquardt(*make_friedman1(n_rows, noise=1, random_state=0), width, n_iter)


@pytest.mark.parametrize("pace", [Pace(rounds=1)], ids=[pytest.HIDDEN_PARAM])
def test_marquardt_with_five_outputs(race_marquardt):
    """With more targets than weights, or else a smaller system would give the same step."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 100))
    race_marquardt(X, np.tanh(X @ rng.normal(0, 0.05, (100, 5))), 50, 2)


def pixels(width: int) -> np.ndarray:
    X = datasets.grey_mnist()[0][:5000] > 0.5
    return np.ascontiguousarray(X[:, np.sort(np.argsort(-X.var(axis=0))[:width])], np.float32)


@pytest.mark.parametrize("width", [100, 784])
def test_exact_log_partition(race, width):
    layer = fastnn.RBM(18, max_iter=1, random_state=0).fit(pixels(width))._parameters()
    in_jax = partial(jax_solvers.log_partition, *jax_calls.on_device(*layer))
    ours = partial(kernels.log_partition, *layer, method="exact", **NATIVE)
    expected = float(in_jax())

    def check(value: float) -> None:
        assert value == pytest.approx(expected, rel=1e-5)

    race(
        f"Exact log Z, {width} × 18",
        Contender("fastnn", lambda: ours().value, check),
        [Contender("JAX", lambda: float(jax.block_until_ready(in_jax())), check)],
        rows=2**18,
        target=2,
    )


@pytest.mark.parametrize(("width", "n_hidden"), [(64, 32), (784, 500)])
def test_pseudo_likelihood(race, width, n_hidden):
    model = fastnn.RBM(n_hidden, max_iter=1, random_state=0, **NATIVE).fit(X := pixels(width))
    peer = BernoulliRBM(n_hidden, n_iter=1, random_state=0).fit(X[:10])
    peer.components_, peer.intercept_hidden_, peer.intercept_visible_ = model._parameters()
    expected = model.pseudo_likelihood(X[:200], exact=True).mean()

    def check(scores: np.ndarray) -> None:
        assert scores.mean() == pytest.approx(expected, rel=0.25)

    race(
        f"`RBM.pseudo_likelihood`, {width} × {n_hidden}, 5,000 rows",
        Contender("fastnn", partial(model.pseudo_likelihood, X), check),
        [Contender("scikit-learn", partial(peer.score_samples, X), check)],
        rows=len(X),
        target=2,
    )


@pytest.mark.parametrize("shape", [(50, 20), (700, 300)], ids=str)
@pytest.mark.parametrize("kernel", ["gibbs", "cd_k_gradients"])
def test_one_batch(race, kernel, shape):
    load = workloads.build(kernel, workloads.Request(shape, NATIVE, batch_size=24, density=0.3))
    race(
        f"`kernels.{kernel}`, {load.description}",
        load.ours,
        load.peers["jax"](),
        rows=load.rows,
        target=2,
    )
