"""What the benchmarks of single calls share: their rows, their checks and their turns."""

from bisect import bisect_left
from functools import cache, partial

import numpy as np
from sklearn.neural_network import BernoulliRBM

import fastnn
from fastnn._cli.bench.peers import jax_calls
from fastnn._cli.bench.timing import Contender, Pace, lengthened, repeat

from . import NATIVE

TURN_SECONDS = 0.03
QUICK = Pace(rounds=3, pause_seconds=0.08)  # for the many rows of test_wide_*.py
SEEDED = {"random_state": 0, **NATIVE}
BRIEF = {"max_iter": 1, **SEEDED}
# A table's bins would make it another network than the one that is named.
PLAIN = {"standardize": True, **BRIEF}
PARTS = {"hidden_layer_sizes": 48, "weight_decay": 0.0, **PLAIN}
MACHINES = {
    "48 × 24": (48, 24, 0.5),
    "600 × 150": (600, 150, 0.5),
    "1000 × 400, 12% on": (1000, 400, 0.12),
}


def rows(n, width, density=1.0):
    rng = np.random.default_rng(0)
    return rng.random((n, width), np.float32) * (rng.random((n, width), np.float32) < density)


def labels(X, count):
    return (
        (X @ np.random.default_rng(1).normal(size=(X.shape[1], count)))
        .argsort(axis=0)
        .argsort(axis=0)
        .argmax(axis=1)
    )


def agrees_with(expected):
    def check(result):
        found = np.reshape(result, np.shape(expected))
        assert np.mean(np.abs(found - expected) <= 1e-3 * np.abs(expected).max()) > 0.999

    return check


def on(X, **functions):
    return {name.replace("_", " "): partial(function, X) for name, function in functions.items()}


def in_jax(function, *arguments):
    return lambda X: np.asarray(function(*arguments, X))


@cache
def machine(name):
    width, n_hidden, density = MACHINES[name]
    X = np.ceil(rows(20_000, width, density))
    model, peer = (
        fastnn.RBM(n_hidden, **BRIEF).fit(X[:500]),
        BernoulliRBM(n_hidden, n_iter=1).fit(X[:10]),
    )
    for attribute in "components_", "intercept_hidden_", "intercept_visible_":
        getattr(peer, attribute)[...] = getattr(model, attribute)
    return X, model, peer, jax_calls.on_device(*model._parameters())


def fewest(suffice, most):
    """The count up to `most` at which `suffice` begins to hold, by doubling and then halving."""
    low, high = 1, 1
    while high < most and not suffice(high):
        low, high = high + 1, min(2 * high, most)
    return bisect_left(range(most), True, low, high, key=suffice)


def repeated(calls, check):
    """A contender for each function of nothing, which repeats it until its turn can be timed."""

    def at_scale(name, scale):
        return Contender(name, partial(repeat, scale, calls[name]), check, scale)

    return [lengthened(partial(at_scale, name), TURN_SECONDS) for name in calls]


def factors(n, width):
    """Five factors and some noise, as z-scores."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 5)) @ rng.normal(size=(5, width))
    X += rng.normal(size=X.shape) / 2
    return np.float32((X - X.mean(axis=0)) / X.std(axis=0))


def graded(X, n_states):
    """Each column as the numbers of equally common categories."""
    return np.int32(X.argsort(axis=0).argsort(axis=0) * n_states // len(X))


def by_state(values, n_states):
    """A last axis of each site's states in turn, as the two axes of `jax_categories`."""
    return values.reshape(*values.shape[:-1], -1, n_states).swapaxes(-1, -2)
