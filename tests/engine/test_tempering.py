"""Sweeps, jumps, ladders and annealing leave the enumerated distribution as it is."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from fastnn._engine.step import Step
from fastnn._rules.boltzmann import annealing, partition
from fastnn._rules.boltzmann.exploring import explore
from fastnn._rules.boltzmann.gibbs import repeat, run_chains
from fastnn._rules.boltzmann.hidden import HIDDEN_UNITS
from fastnn._rules.boltzmann.jumps import sweep_with_jump
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn._rules.boltzmann.mixture_fit import MixtureFit
from fastnn._rules.boltzmann.stability import weaken_couplings
from fastnn._rules.boltzmann.tempering import Ladders, Tempering

from ..reference import boltzmann
from ..support import make_engine, rounding_engine

GRID = np.linspace(-12, 12, 481)[:, None]
EDGES = {"binary": None, "categorical": np.array([0, 3, 5]), "labelled": np.array([1, 4])}
every_pair = pytest.mark.parametrize(
    ("visible", "hidden"), [(v, h) for v in (*EDGES, "gaussian") for h in HIDDEN_UNITS]
)


class Tiny:
    """A model, all its visible states (or a grid of one normal unit's) and a mixture unlike it."""

    def __init__(self, visible, hidden):
        self.rng = rng = np.random.default_rng(0)
        self.is_real, edges = visible == "gaussian", EDGES.get(visible)
        self.states = {
            "binary": boltzmann.states(3),
            "categorical": boltzmann.one_hot_states([3, 2]),
            "labelled": np.delete(boltzmann.one_hot_states([2, 3]), 0, axis=1),
            "gaussian": GRID,
        }[visible]
        width, spread = self.states.shape[1], 0.25 if self.is_real else 0.6
        layer = rng.normal(0, spread, (2, width)), rng.normal(0, 0.5, 2), rng.normal(0, 0.5, width)
        shape = [
            rng.normal(0, s, 2)
            for s, _ in zip((1, 0.2), HIDDEN_UNITS[hidden].shape_names, strict=False)
        ]
        z = np.array([-0.3]) if self.is_real else None
        self.model = Model(*layer, hidden, shape, edges, z)
        logs = boltzmann.log_marginal(self.states, *layer, z, hidden, shape)
        self.shares, self.log_z = softmax(logs), logsumexp(logs) + self.is_real * np.log(0.05)
        rows = rng.normal(size=(24, 1)) * 2 if self.is_real else rng.choice(self.states, 24)
        self.mixture = MixtureFit(rows, edges, 0.5 if self.is_real else None).mixture(rng)

    def assert_drawn(self, rows):
        if self.is_real:
            cdf = np.interp(rows[:, 0], GRID[:, 0] + 0.025, self.shares.cumsum())
            assert stats.kstest(cdf, "uniform").pvalue > 1e-4
        else:
            counts = (rows[:, None] == self.states).all(axis=2).sum(axis=0)
            assert stats.chisquare(counts, len(rows) * self.shares).pvalue > 1e-4


@pytest.mark.heavy
@every_pair
def test_sweeps_with_and_without_jumps(backend, visible, hidden):
    tiny, engine = Tiny(visible, hidden), make_engine(backend, np.float32)
    states = tiny.mixture.draw(3000, tiny.rng).astype(np.float32)
    run_chains(engine, tiny.model, states, 12, int(tiny.rng.integers(2**63)))
    tiny.assert_drawn(states)
    step = Step(np.float32, 1)
    sweep_with_jump(Machine(step, tiny.model), step.state(states, sparse=True))
    repeat(engine, step, 4, tiny.rng)
    tiny.assert_drawn(states)


@pytest.mark.heavy
@every_pair
def test_the_coldest_rung(backend, visible, hidden):
    tiny, step = Tiny(visible, hidden), Step(np.float32, 1)
    states = tiny.mixture.draw(6000, tiny.rng).astype(np.float32).reshape(2000, 3, -1)
    rates = np.zeros(2, np.float32)
    Tempering(Machine(step, tiny.model), Ladders(states, tiny.mixture, rates)).advance(2)
    repeat(make_engine(backend, np.float32), step, 4, tiny.rng)
    tiny.assert_drawn(states[:, 0])
    assert (rates / (1 - 0.98**4) > 0.3).all()
    assert (rates / (1 - 0.98**4) < 1).all()


@pytest.mark.heavy
@every_pair
def test_annealing_is_unbiased_whatever_its_offsets(backend, visible, hidden):
    tiny, engine = Tiny(visible, hidden), make_engine(backend, np.float32)
    offsets = tiny.rng.normal(size=(3, len(tiny.mixture.shares))) * [[0], [1], [0]]
    route = annealing.Route(tiny.mixture, np.linspace(0, 1, 3), offsets)
    chains = annealing.anneal(engine, tiny.model, route, 1000, 8, tiny.rng)
    value, error = partition.forward(chains.log_weights)
    assert abs(value - tiny.log_z) < 4 * error < 0.15


@every_pair
def test_enumeration(backend, visible, hidden):
    tiny, engine = Tiny(visible, hidden), make_engine(backend, np.float32)
    if tiny.is_real and hidden != "binary":
        with pytest.raises(ValueError, match="there is none"):
            partition.Enumeration(tiny.model)(engine)
    else:
        assert partition.Enumeration(tiny.model)(engine).value == pytest.approx(
            tiny.log_z, abs=1e-8
        )


@pytest.mark.parametrize(
    ("visible", "hidden"), [("binary", "binary"), ("categorical", "drelu"), ("gaussian", "relu")]
)
def test_a_ladder_makes_the_moves_of_the_baseline(backend, visible, hidden):
    """The tests above take too many rows for an emulator."""

    def climb(where):
        tiny, step = Tiny(visible, hidden), Step(np.float64, 1)
        ladders = Ladders(
            1.0 * tiny.mixture.draw(15, tiny.rng).reshape(5, 3, -1), tiny.mixture, np.zeros(2)
        )
        Tempering(Machine(step, tiny.model), ladders).advance(2)
        repeat(make_engine(where, np.float64), step, 2, tiny.rng)
        return np.r_[ladders.states.ravel(), ladders.swap_rates]

    np.testing.assert_allclose(
        climb(backend), climb("numba" if backend == "native" else "native"), atol=1e-9
    )


def test_annealing_on_rounded_weights_is_of_the_exact_model():
    """One huge weight, on a unit that is never on, leaves the others few digits."""
    rng = np.random.default_rng(0)
    W, c, b = np.full((17, 40), 0.0009), np.full(17, 4.0), np.full(40, 4.0)
    W[0, 0], b[0] = 30, -90
    model = Model(*(array.astype(np.float32) for array in (W, c, b)))
    exact = partition.Enumeration(model)(rounding_engine()).value
    route = explore(rounding_engine(), model, None, rng)
    chains = annealing.anneal(rounding_engine(), model, route, 200, 200, rng)
    assert partition.forward(chains.log_weights).value == pytest.approx(exact, abs=0.03)


def test_a_mixture_of_sparse_rows_is_that_of_their_dense_products(monkeypatch):
    rng = np.random.default_rng(0)
    topics = np.where(rng.random((4, 1000)) < 0.03, 0.5, 0.001)
    rows = 1.0 * (rng.random((300, 1000)) < rng.choice(topics, 300))
    fit = MixtureFit(rows)
    found = fit.mixture(np.random.default_rng(1))
    monkeypatch.setattr("fastnn._rules.boltzmann.mixture_fit.SPARSE", 0)
    assert fit._factor is not rows
    np.testing.assert_allclose(
        found.means, MixtureFit(rows).mixture(np.random.default_rng(1)).means
    )


def test_exploring_finds_a_mode_that_the_mixture_lacks():
    rng, engine = np.random.default_rng(0), make_engine("auto", np.float32)
    model = Model(np.full((1, 60), 6.0), np.array([5 - 180.0]), np.full(60, -3.0))
    near_zeros = MixtureFit(1.0 * (rng.random((99, 60)) < 0.05)).mixture(rng)
    route = explore(engine, model, near_zeros, rng)
    value, _ = partition.forward(annealing.anneal(engine, model, route, 100, 200, rng).log_weights)
    assert value == pytest.approx(boltzmann.log_partition(model.W, model.c, model.b), abs=0.4)


@pytest.mark.parametrize("hidden", ["gaussian", "relu", "drelu"])
def test_two_unbounded_layers_are_left_with_a_density(hidden):
    rng = np.random.default_rng(0)
    shape = [np.zeros(3), np.array([0.5, 0, -0.5])] * (hidden == "drelu")
    model = Model(
        rng.normal(0, 3, (3, 2)), np.zeros(3), np.zeros(2), hidden, shape, None, np.zeros(2)
    )
    angles = np.linspace(0, 2 * np.pi, 500)

    def steepest(own):
        """Far out, the hidden units' gain over the visible ones' cost."""
        inputs, skews = np.c_[np.cos(angles), np.sin(angles)] @ own.W.T, shape[1] if shape else 0
        inputs = inputs.clip(0) if hidden == "relu" else inputs
        return np.square(inputs * np.exp(skews * np.sign(inputs))).sum(axis=1).max()

    weak = replace(model, W=model.W / 30)
    assert steepest(model) > 1.5
    for own in model, weak:
        before = own.W.copy()
        weaken_couplings(own)
    assert 0.9 < steepest(model) < 1
    np.testing.assert_array_equal(weak.W, before)
