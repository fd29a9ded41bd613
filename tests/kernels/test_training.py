"""cd_k, tied_backprop and psd_train, in their three forms."""

import copy
from pickle import dumps, loads

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fastnn import DivergenceError, kernels

from ..reference import boltzmann, rules
from ..support import (
    BAD_ROWS,
    CONTAINERS,
    assert_close,
    assert_gradients,
    assert_same_bits,
    seeds,
    sizes,
    small_sizes,
    textures,
    tied_layer,
    unit_rows,
)

plans = st.fixed_dictionaries(
    {
        "batch_size": st.sampled_from([4, 13, 1000]),
        "seed": seeds,
        "epochs": st.integers(1, 2),
        "shuffle": st.booleans(),
        "first_step": st.sampled_from([0, 5]),
    }
)
NOISES = [None, "gaussian", "masking", "salt_pepper"]
LOSSES = ["cross_entropy", "squared_error"]


def psd_arrays(rng, atoms, features, dtype=np.float32):
    W, bias, _ = tied_layer(rng, atoms, features, dtype)
    D = rng.normal(size=W.shape)
    D /= np.linalg.norm(D, axis=1, keepdims=True)
    return [D.astype(dtype), W, bias, rng.uniform(0.5, 1, atoms).astype(dtype)]


@given(
    st.tuples(small_sizes, sizes, sizes),
    st.integers(1, 3),
    st.none() | small_sizes,
    textures,
    plans,
)
def test_cd_k(backend, dtype, shape, k, n_chains, texture, plan):
    (n, visible, hidden), rng = shape, np.random.default_rng(plan["seed"])
    X, layer = unit_rows(rng, (n, visible), texture), tied_layer(rng, hidden, visible, dtype)
    chains = n_chains and unit_rows(rng, (n_chains, visible), texture)
    our_chains = n_chains and chains.astype(dtype)

    def rule(rows, values, draws):
        return rules.contrastive_divergence(X[rows], values, draws, k, chains)

    losses, expected, closest_call = rules.train(rule, n, layer, 0.02, **plan)
    assume(closest_call > 1e-6)  # a draw within rounding of its probability may go either way
    ours = kernels.cd_k(
        X,
        *layer,
        k=k,
        chains=our_chains,
        learning_rate=0.02,
        backend=backend,
        precision="full",
        **plan,
    )
    assert_close([ours, *layer], [losses, *expected], dtype)
    np.testing.assert_array_equal(our_chains, chains)


@pytest.mark.parametrize("loss", LOSSES)
@given(st.tuples(small_sizes, sizes, sizes), st.sampled_from(NOISES), textures, plans)
def test_tied_backprop(backend, dtype, loss, shape, noise, texture, plan):
    (n, visible, hidden), rng = shape, np.random.default_rng(plan["seed"])
    X, layer = unit_rows(rng, (n, visible), texture), tied_layer(rng, hidden, visible, dtype)
    options = {
        "loss": loss,
        "noise": noise,
        "noise_level": 0.25 * bool(noise),
        "noise_range": (-1, 2),
    }

    def rule(rows, values, draws):
        return rules.tied_backprop(X[rows], values, draws, **options)

    losses, expected, _ = rules.train(rule, n, layer, 0.01, **plan)
    ours = kernels.tied_backprop(X, *layer, learning_rate=0.01, backend=backend, **options, **plan)
    assert_close([ours, *layer], [losses, *expected], dtype)


@given(st.tuples(small_sizes, sizes, small_sizes), st.sampled_from([0.1, 1.0]), plans)
def test_psd_train(backend, dtype, shape, beta, plan):
    (n, features, atoms), rng = shape, np.random.default_rng(plan["seed"])
    X, arrays = rng.normal(size=(n, features)), psd_arrays(rng, atoms, features, dtype)

    def normalize(values):
        values[0] /= np.linalg.norm(values[0], axis=1, keepdims=True)

    def rule(rows, values, draws):
        return rules.psd(X[rows], values, draws, 0.5, beta)

    losses, expected, _ = rules.train(rule, n, arrays, 0.01, after=normalize, **plan)
    ours = kernels.psd_train(
        X, *arrays, alpha=0.5, beta=beta, learning_rate=0.01, backend=backend, **plan
    )
    assert_close(
        [ours, *arrays], [losses, *expected], np.float32, slack=5
    )  # codes stop at their tol


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("noise", NOISES)
def test_tied_gradients_pass_finite_differences(backend, loss, noise):
    rng = np.random.default_rng(0)
    X, layer = rng.random((11, 19)), tied_layer(rng, 7, 19, np.float64)
    options = {"loss": loss, "noise": noise, "noise_level": 0.3 * bool(noise), "seed": 1}

    def evaluate(values):
        return kernels.tied_backprop_gradients(X, *values, backend=backend, **options)

    assert_gradients(lambda values: evaluate(values)[0], layer, evaluate(layer)[1], rng)


def test_psd_gradients_pass_finite_differences(backend):
    rng, beta = np.random.default_rng(0), 0.5
    X, arrays = rng.normal(size=(11, 9)), psd_arrays(rng, 18, 9, np.float64)

    def evaluate(values):
        return kernels.psd_gradients(X, *values, alpha=0.3, beta=beta, backend=backend)

    dictionary, *encoder = evaluate(arrays)[1]
    gradients = [dictionary, *(beta * gradient for gradient in encoder)]
    assert_gradients(lambda values: evaluate(values)[0], arrays, gradients, rng)


def test_long_cd_gives_the_gradient_of_the_likelihood(backend):
    rng = np.random.default_rng(0)
    X, layer = unit_rows(rng, (5, 4), "binary"), [3 * a for a in tied_layer(rng, 3, 4, np.float64)]
    _, gradients = kernels.cd_k_gradients(
        X.repeat(8000, axis=0), *layer, k=12, seed=0, backend=backend
    )
    loss = lambda values: -boltzmann.log_probability(X, *values).mean()  # noqa: E731
    assert_gradients(loss, layer, gradients, rng, tolerance=0.02)


class Rule:
    """One rule's three forms, on a small problem."""

    def __init__(self, train, gradients, prepare, make_arrays, seeded=True, **options):
        self._train, self._gradients, self._prepare = train, gradients, prepare
        self._options, self._seed = options, {"seed": 3} if seeded else {}
        self.X = unit_rows(np.random.default_rng(0), (30, 21), "binary")
        self.arrays = lambda dtype=np.float32: make_arrays(np.random.default_rng(1), 18, 21, dtype)

    def train(self, X, arrays, **changes):
        plan = {"learning_rate": 0.1, "batch_size": 10, "seed": 3}
        return self._train(X, *arrays, **self._options | plan | changes)

    def gradients(self, X, arrays, **changes):
        return self._gradients(X, *arrays, **self._options | self._seed | changes)

    def prepare(self, arrays, **changes):
        return self._prepare(*arrays, **self._options | self._seed | {"batch_size": 16} | changes)


RULES = {
    "cd": Rule(kernels.cd_k, kernels.cd_k_gradients, kernels.prepare_cd_k, tied_layer, k=2),
    "tied": Rule(
        kernels.tied_backprop,
        kernels.tied_backprop_gradients,
        kernels.prepare_tied_backprop,
        tied_layer,
        noise="masking",
        noise_level=0.3,
    ),
    "psd": Rule(
        kernels.psd_train, kernels.psd_gradients, kernels.prepare_psd, psd_arrays, False, alpha=0.3
    ),
}


@pytest.fixture(params=RULES)
def rule(request):
    return RULES[request.param]


def test_first_step_continues_a_run(backend, rule):
    once, twice = rule.arrays(), rule.arrays()
    losses = rule.train(rule.X, once, epochs=2, backend=backend)
    parts = [rule.train(rule.X, twice, first_step=step, backend=backend) for step in (0, 3)]
    assert_same_bits([*twice, np.concatenate(parts)], [*once, losses])


@pytest.mark.parametrize("room", [10, 16])
def test_trainer_equals_an_epoch_and_writes_only_when_asked(backend, rule, room):
    expected, arrays = rule.arrays(), rule.arrays()
    loss = rule.train(rule.X, expected, shuffle=False, backend=backend)
    with rule.prepare(arrays, batch_size=room, backend=backend) as trainer:
        losses = [trainer.step(batch, 0.1) for batch in np.split(rule.X, 3)]
        assert_same_bits(arrays, rule.arrays())
    if backend == "cuda" and room > 10:  # cuBLAS orders its sums by the shape
        assert_close(arrays, expected, np.float32, slack=0.1)
    else:
        assert_same_bits(arrays, expected)
    assert np.mean(losses) == pytest.approx(loss[0])
    assert trainer.next_step == 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda both: loads(dumps(both))])
def test_a_copy_of_a_trainer_goes_on_alone(backend, rule, duplicate):
    expected, arrays, (first, second, _) = rule.arrays(), rule.arrays(), np.split(rule.X, 3)
    with rule.prepare(expected, backend=backend) as trainer:
        trainer.step(first, 0.1), trainer.step(second, 0.1)
    trainer = rule.prepare(arrays, backend=backend)
    trainer.step(first, 0.1)
    twin, copies = duplicate((trainer, arrays))
    del trainer
    with twin:
        twin.step(second, 0.1)
    assert_same_bits([*copies, *arrays], [*expected, *rule.arrays()])


def test_trainer_reloads_and_refuses_a_larger_batch(rule):
    arrays = rule.arrays()
    with rule.prepare(arrays) as trainer:
        trainer.step(rule.X[:5], 0.1)
        trainer.reload()
        with pytest.raises(ValueError, match="more than batch_size=16"):
            trainer.step(rule.X, 0.1)
    assert_same_bits(arrays, rule.arrays())


def test_gradients_are_what_a_step_subtracts(backend, rule):
    arrays, stepped = rule.arrays(np.float64), rule.arrays(np.float64)
    for array in arrays:
        array.flags.writeable = False
    loss, gradients = rule.gradients(rule.X, arrays, backend=backend)
    losses = rule.train(rule.X, stepped, batch_size=30, shuffle=False, backend=backend)
    expected = [array - 0.1 * gradient for array, gradient in zip(arrays, gradients, strict=True)]
    if len(arrays) == 4:
        expected[0] /= np.linalg.norm(expected[0], axis=1, keepdims=True)
    assert_close([losses[0], *stepped], [loss, *expected], np.float64)


@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_gives_the_same_bits(backend, container, tmp_path):
    rule = RULES["tied"]
    expected, arrays = rule.arrays(), rule.arrays()
    rule.train(rule.X, expected, backend=backend)
    rule.train(CONTAINERS[container](rule.X, tmp_path), arrays, backend=backend)
    assert_same_bits(arrays, expected)


def test_weights_may_have_any_layout_and_out_is_filled(rule):
    expected, out = rule.arrays(), np.zeros(4)[::2]
    arrays = [np.asfortranarray(array.repeat(2, axis=0))[::2] for array in rule.arrays()]
    losses = rule.train(rule.X, expected, epochs=2)
    assert rule.train(rule.X, arrays, epochs=2, out=out, check_input=False) is out
    assert_same_bits([*arrays, out], [*expected, losses])


def assert_refused(rule, match, X=None, arrays=None, error=ValueError, **changes):
    arrays = rule.arrays() if arrays is None else arrays
    before = [np.array(array) for array in arrays]
    with pytest.raises(error, match=match):
        rule.train(rule.X if X is None else X, arrays, **changes)
    np.testing.assert_equal([np.array(array) for array in arrays], before)


@pytest.mark.parametrize("case", BAD_ROWS)
def test_bad_rows(rule, case):
    spoil, match = BAD_ROWS[case]
    assert_refused(rule, match, spoil(rule.X))


@pytest.mark.parametrize(
    "change",
    [
        {"learning_rate": -1},
        {"learning_rate": np.nan},
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"seed": -1},
        {"momentum": 1},
        {"weight_decay": -1},
        {"sample_weight": [1, 2]},
        {"epochs": -1},
        {"first_step": -1},
        {"n_threads": 0},
        {"backend": "tpu"},
        {"out": np.zeros(3)},
    ],
    ids=str,
)
def test_bad_settings_are_named(rule, change):
    assert_refused(rule, f"^{next(iter(change))} must", **change)


def test_bad_arrays(rule):
    first, *rest = rule.arrays()
    assert_refused(rule, "20 features", rule.X[:, 1:])
    assert_refused(rule, "must have shape", arrays=[first[1:], *rest])
    assert_refused(rule, "dtype", arrays=[first.astype(np.float64), *rest])
    assert_refused(rule, "float32 or float64", arrays=[a.astype(int) for a in rule.arrays()])
    assert_refused(rule, "read-only", arrays=[np.broadcast_to(first, first.shape), *rest])
    assert_refused(rule, "NumPy array", arrays=[first.tolist(), *rest], error=TypeError)
    assert_refused(rule, "NaN", arrays=[first * np.nan, *rest])
    assert_refused(rule, "share memory", arrays=[first, *rest[:-1], first[0, : len(rest[-1])]])
    assert_refused(rule, "too large for float32", rule.X * 1e60)


def test_binary_rules_name_the_range():
    for rule in RULES["cd"], RULES["tied"]:
        assert_refused(rule, r"\[0, 1\].*0 to 255.*Scale", 255 * rule.X)


def test_bad_noise_and_chains():
    assert_refused(RULES["tied"], "probability", noise_level=1.5)
    assert_refused(RULES["tied"], "noise is None", noise=None)
    assert_refused(RULES["cd"], "chains must have shape", chains=np.zeros((4, 5), np.float32))
    assert_refused(RULES["cd"], "chains ranges", chains=np.full((4, 21), 2, np.float32))


def test_a_csr_index_out_of_range_is_refused():
    X = CONTAINERS["csr"](RULES["cd"].X, None)
    X.indices[-1] = 10**6
    assert_refused(RULES["cd"], "indices", X, check_input=False)


def test_divergence_names_the_rate_and_keeps_the_weights(backend):
    rule, options = RULES["tied"], {"loss": "squared_error", "backend": backend}
    assert_refused(
        rule, "learning_rate=1000", error=DivergenceError, learning_rate=1e3, epochs=50, **options
    )

    arrays = rule.arrays()
    with pytest.raises(DivergenceError), rule.prepare(arrays, **options) as trainer:  # noqa: PT012
        for _ in range(200):
            trainer.step(rule.X[:10], 1e3)
    assert_same_bits(arrays, rule.arrays())


def test_a_blow_up_that_stays_finite_is_an_error_too():
    options = {"loss": "squared_error", "learning_rate": 10, "epochs": 3}
    assert_refused(
        RULES["tied"], "learning_rate=10", arrays=RULES["tied"].arrays(np.float64), **options
    )


def test_a_trainer_that_diverged_stores_nothing_until_it_is_reloaded(backend, rule):
    arrays, expected = rule.arrays(), rule.arrays()
    trainer = rule.prepare(arrays, check_input=False, backend=backend)
    with pytest.raises(DivergenceError):
        trainer.step(rule.X[:9] * np.nan, 0.1)
    with pytest.raises(DivergenceError):
        trainer.sync()
    trainer.reload()
    trainer.next_step = 0
    with trainer, rule.prepare(expected, backend=backend) as fresh:
        assert trainer.step(rule.X[:9], 0.1) == fresh.step(rule.X[:9], 0.1)
    assert_same_bits(arrays, expected)


@pytest.mark.heavy
def test_a_large_batch_is_rounded_into_the_weights_once(backend):
    rng = np.random.default_rng(0)
    X, layer = rng.random((16_384, 20), np.float32), tied_layer(rng, 9, 20, np.float32)
    _, (gradient, *_) = kernels.tied_backprop_gradients(X, *layer, seed=0, backend=backend)
    expected = layer[0] - 1e-4 * gradient.astype(np.float64)
    kernels.tied_backprop(X, *layer, learning_rate=1e-4, batch_size=len(X), seed=0, backend=backend)
    assert (np.abs(layer[0] - expected) <= np.abs(np.spacing(layer[0])) + 1e-10).all()
