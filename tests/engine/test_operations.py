"""Each operation, and each of its kinds, against NumPy on every back end."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, log_ndtr, logsumexp, ndtri_exp, softmax

from fastnn._engine import columns
from fastnn._engine.optimizers import Descent
from fastnn._engine.step import Layer, Step
from fastnn._kernels import ops
from fastnn._kernels.contract import Batches, Job
from fastnn._kernels.ops import (
    Activation,
    Cost,
    Curve,
    Family,
    Function,
    Noise,
    Reduction,
    Sharing,
    Source,
    Term,
)

from ..reference import rules
from ..reference.coding import lasso
from ..reference.random import Draws
from ..support import assert_close, make_engine

SEED, RATE = 7, 0.1
ACTIVATIONS = {Activation.IDENTITY: (lambda u: u, np.ones_like)} | {
    Activation[name.upper()]: pair for name, pair in rules.ACTIVATIONS.items()
}
FUNCTIONS = {
    Function.IDENTITY: lambda x: x,
    Function.SIGMOID: expit,
    Function.SOFTPLUS: lambda x: np.logaddexp(0, x),
    Function.EXP: np.exp,
    Function.RECIPROCAL: np.reciprocal,
    Function.INVERSE_SQRT: lambda x: x**-0.5,
    Function.LOG: np.log,
    Function.STEP: lambda x: 1.0 * (x >= 0),
    Function.ABS: np.abs,
    Function.LOG_MILLS: lambda x: log_ndtr(x) + (x * x + np.log(2 * np.pi)) / 2,
}
REDUCTIONS = {
    Reduction.SUM: np.sum,
    Reduction.MIN: np.min,
    Reduction.MAX: np.max,
    Reduction.LOG_SUM_EXP: logsumexp,
    Reduction.MEDIAN: np.median,
}
CASES = {}


def case(*kinds):
    """A case takes a `Bench` and a kind, and returns a buffer with what it must hold."""

    def register(function):
        for kind in kinds or [None]:
            name = f"{function.__name__}-{getattr(kind, 'name', kind)}".removesuffix("-None")
            CASES[name] = lambda bench, kind=kind: function(bench, *[kind] * bool(kinds))
        return function

    return register


class Bench:
    """One step on a batch that does not fill its buffers."""

    def __init__(self, dtype, n_rows, width):
        self.descent = Descent(RATE, "adam", 0.9, 0.5)
        self.step = Step(dtype, n_rows + 3, self.descent)
        self.n, self.width, self.rng = n_rows, width, np.random.default_rng(width)
        self.draws, self.loss = Draws(SEED, 0), 0.0

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32).astype(float)

    def rows(self, width=None, values=None):
        values = self.normal(self.n, width or self.width) if values is None else values
        return self.step.batch(Source(values)), values

    def constant(self, *shape):
        values = self.normal(*shape) / np.sqrt(shape[0])
        return self.step.constant(values), values

    def tall(self, height):
        """A batch with so many rows for each example."""
        x, values = self.rows(height * self.width)
        return columns.take(x, range(x.columns), height), values.reshape(-1, self.width)


@case((0, 1), (-0.5, 0.5))
def gather_with_scaling(b, bounds):
    values, shift, scale = b.normal(b.n, b.width), b.normal(b.width), b.normal(b.width)
    x = b.step.batch(Source(values, shift, scale, bounds))
    return x, ((values - shift) * scale).clip(*bounds)


@case(*Activation)
def affine(b, kind):
    (x, X), (w, W), (c, C) = b.rows(), b.constant(b.width, 19), b.constant(19)
    return b.step.forward(x, Layer(w, c, kind)), ACTIVATIONS[kind][0](X @ W + C)


@case(3, 140)
def affine_with_an_addend(b, outputs):
    (x, X), (w, W), (z, Z) = b.rows(), b.constant(outputs, b.width), b.rows(outputs)
    return b.step.forward(x, Layer(w, z, Activation.TANH, True)), np.tanh(X @ W.T + Z)


@case()
def sample_with_an_addend(b):
    (x, X), (w, W), (z, Z) = b.rows(), b.constant(b.width, 19), b.rows(19)
    return b.step.sample(x, Layer(w, z, Activation.SIGMOID)), b.draws.bernoulli(expit(X @ W + Z))


@case(False, True)
def blended_affine(b, is_sampled):
    (x, X), (w, W), (c, C) = b.rows(), b.constant(b.width, 9), b.constant(9)
    (beta, B), (base, Z) = b.rows(1), b.rows(9)
    layer, means = (
        Layer(w, c, Activation.SIGMOID, blend=(beta, base)),
        expit(B * (X @ W + C - Z) + Z),
    )
    return (
        (b.step.sample(x, layer), b.draws.bernoulli(means))
        if is_sampled
        else (b.step.forward(x, layer), means)
    )


@case(*Activation)
def backpropagate(b, kind):
    (d, D), (w, W), (value, slope) = b.rows(19), b.constant(b.width, 19), ACTIVATIONS[kind]
    U = b.normal(b.n, b.width)
    return b.step.backward(d, Layer(w), b.rows(values=value(U))[0], kind), D @ W.T * slope(U)


@case(1, 3)
def accumulate(b, height):
    (x, X), (y, Y), old = b.tall(height), b.tall(height), b.normal(b.width, b.width)
    total = b.step.total(Term(x, y, 2), into=b.step.constant(old), keep=0.5)
    return total, 0.5 * old + 2 * X.T @ Y / len(X)


@case(1, 2)
def descend(b, n_passes):
    """Each pass asks for the parameter anew, and none sees another's update."""
    W = b.normal(b.width, 5)
    expected, gradient = W.copy(), 0.5 * W
    b.descent.solver, b.descent.momentum = "sgd", 0.0
    for _ in range(n_passes):
        (x, X), w = b.rows(), b.step.parameter("W", W)
        b.step.descend(w, Term(x, b.step.forward(x, Layer(w))))
        gradient += X.T @ X @ W / b.n
    return w, expected - RATE * gradient


@case()
def descend_with_l1(b):
    W, (x, X), (pull, L) = b.normal(b.width, 5), b.rows(), b.constant(5)
    W[0] = 0
    b.descent.solver, b.descent.momentum, b.descent.weight_decay = "sgd", 0.0, 0.0
    w, (y, Y) = b.step.parameter("W", W.copy()), b.rows(5)
    b.step.descend(w, Term(x, y), column_l1=pull)
    return w, W - RATE * (X.T @ Y / b.n + L * np.sign(W))


@case()
def cut_normal(b):
    x, X = b.rows(values=np.float32(b.normal(b.n, b.width) ** 3 * 2).astype(float))
    expected = X - ndtri_exp(np.log(b.draws.uniform(X.shape)) + log_ndtr(X))
    return b.step.corrupt(x, Noise.CUT_NORMAL), expected


@case()
def log_mills_far_out(b):
    x, X = b.rows(values=np.float32(-10 * np.square(b.normal(b.n, b.width))).astype(float))
    return columns.apply(Function.LOG_MILLS, x), FUNCTIONS[Function.LOG_MILLS](X)


@case(*(kind for kind in Noise if kind not in (Noise.CUT_NORMAL, Noise.UNIFORM)))
def corrupt(b, kind):
    x, X = b.rows(values=b.rng.integers(256, size=(b.n, b.width)) / 256)
    if kind == Noise.BERNOULLI:
        expected = b.draws.bernoulli(X)
    elif kind == Noise.DROPOUT:
        expected = rules.corrupt(X, b.draws, "masking", 0.25, None) / 0.75
    else:
        expected = rules.corrupt(X, b.draws, kind.name.lower(), 0.25, (-1, 2))
    return b.step.corrupt(x, kind, 0.25, (-1, 2)), expected


@case(*Cost)
def loss(b, kind):
    shape = b.n, 1 if kind == Cost.SOFTMAX else b.width
    targets = b.rng.integers(b.width, size=shape) / (1 if kind == Cost.SOFTMAX else b.width)
    (u, U), (y, Y), (w, weights) = b.rows(), b.rows(values=targets), b.rows(1)
    costs, slopes = rules.cost_and_gradient(kind.name.lower(), U, Y, 0.3)
    b.loss = 2 * costs @ weights[:, 0]
    return b.step.loss(kind, u, y, w, scale=2, level=0.3), weights * slopes


@case()
def loss_of_tall_examples(b):
    (u, U), (y, Y) = b.tall(3), b.tall(3)
    b.loss = np.square(U - Y).sum() / 2
    return b.step.loss(Cost.SQUARED_ERROR, u, y), U - Y


@case(*Function)
def multiply_add(b, kind):
    (x, X), (y, Y), (z, Z) = b.rows(), b.constant(b.width), b.rows(1)
    low = 0.5 if kind in (Function.RECIPROCAL, Function.INVERSE_SQRT, Function.LOG) else -2
    result = b.step.multiply_add(x, y, z, 3, (low, 2), kind)
    return result, FUNCTIONS[kind]((3 * X * Y + Z).clip(low, 2))


@case()
def formula(b):
    (e, E), (t, T), gain = b.rows(), b.rows(), b.normal(b.width)
    return e * (1 - t * t) * gain - t / 2 + -e, E * (1 - T * T) * gain - T / 2 - E


@case()
def formula_whose_factor_is_overwritten(b):
    (x, X), (y, Y) = b.rows(), b.rows()
    product = x * y
    b.step.add(x, y, into=x)
    return product + x, X * Y + X + Y


@case()
def copy(b):
    (x, X), (y, Y) = b.rows(), b.rows(123)
    joined = b.step.resize(columns.join([x, y, x]), 2 * b.width + 130)
    return b.step.resize(joined, joined.columns - 2), np.c_[X, Y, X, np.zeros((b.n, 5))]


@case()
def pick(b):
    (x, X), places = b.constant(7, b.width), b.rng.integers(-2, 9, size=(b.n, 1))
    return b.step.pick(x, b.rows(values=1.0 * places)[0]), X[places[:, 0].clip(0, 6)]


@case(*Family)
def cumulant(b, kind):
    (x, X), (gain, G), (less, L) = b.rows(), b.rows(1), b.constant(1)

    def of(values):
        is_binary = kind == Family.BINARY
        return (np.logaddexp(0, values).sum(1) if is_binary else logsumexp(values, axis=1))[:, None]

    return b.step.cumulant(x, kind, gain, less, b.step.cumulant(x, kind)), of(G * X) - of(
        L * X
    ) + of(X)


@case()
def repeated_draws(b):
    x, X = b.rows()
    with b.step.repeating(3):
        b.step.corrupt(x * 0.5, Noise.GAUSSIAN, 1.0, into=x)
    for _ in range(3):
        X = X * 0.5 + b.draws.normal(X.shape)
    return b.step.corrupt(x, Noise.GAUSSIAN, 1.0), X + b.draws.normal(X.shape)


@case()
def sum_squares(b):
    w, W = b.constant(21, b.width)
    return b.step.sum_squares(w), np.square(W).sum(axis=0, keepdims=True)


@case(*Reduction)
def reduce(b, kind):
    x, X = b.tall(2)
    groups = [b.rng.integers(2 * b.width, size=size) for size in [1, 4, 0, 7, 2, 30] * 4]
    flat, function = X.reshape(b.n, -1), REDUCTIONS[kind]
    expected = [function(flat[:, g], axis=1) if len(g) else np.zeros(b.n) for g in groups]
    return columns.reduce(x, kind, groups, 3), np.transpose(expected).reshape(-1, 8)


@case(*Sharing)
def share(b, kind):
    X = b.rng.integers(1, 9, size=(b.n, b.width + 12)) / 4  # with ties
    (x, _), (old, expected) = b.rows(values=X), b.rows(X.shape[1])
    expected, edges, u = expected.copy(), [2, 3, 9, b.width + 10], b.draws.uniform(X.shape)
    for number, (first, stop) in enumerate(pairwise(edges)):
        group, one_hot = X[:, first:stop], np.eye(stop - first)
        drawn = (softmax(group, axis=1).cumsum(axis=1) > u[:, [number]]).argmax(axis=1)
        expected[:, first:stop] = {
            Sharing.SOFTMAX: softmax(group, axis=1),
            Sharing.PROPORTION: group / group.sum(axis=1, keepdims=True),
            Sharing.WINNER: one_hot[group.argmax(axis=1)],
            Sharing.DRAW: one_hot[drawn],
        }[kind]
    return columns.share(x, kind, edges, old), expected


@case()
def draws_of_many_groups(b):
    x, X = b.rows(3 * b.width)
    cumulative = softmax(X.reshape(b.n, -1, 3), axis=2).cumsum(axis=2)
    drawn = (cumulative > b.draws.uniform((b.n, b.width))[..., None]).argmax(axis=2)
    edges = np.arange(0, 3 * b.width + 1, 3)
    return columns.share(x, Sharing.DRAW, edges), np.eye(3)[drawn].reshape(b.n, -1)


@case(*Activation)
def stacked(b, kind):
    """On one input, and then with transposed weights on an input each."""
    (x, X), first, second = b.rows(), b.normal(3, b.width, 13) / b.width, b.normal(3, 2, 14)
    biases, weights = b.normal(3, 13), second[:, :, :-1].swapaxes(1, 2)
    result = columns.stacked(columns.stacked(x, first, biases, kind), weights, second[:, :, -1])
    expected = ACTIVATIONS[kind][0](X @ first + biases[:, None]) @ weights + second[:, None, :, -1]
    return result, np.hstack(expected)


@case(*Curve)
def encode(b, kind):
    """Its own columns first, then runs of any length from others, among other curves."""
    X = np.where(b.rng.random((b.n, b.width)) < 0.1, np.nan, b.normal(b.n, b.width))
    sources = np.r_[
        : b.width, b.rng.integers(b.width, size=9).repeat([40, 1, 1, 1, 2, 9, 70, 1, 5])
    ]
    curves = np.where(b.rng.random(len(sources)) < 0.8, kind, Curve.LINE)
    slope, offset, gain, bias, fill = b.normal(5, len(sources))
    low, high = -b.rng.random(len(sources)), 2 * b.rng.random(len(sources))
    t = X[:, sources] * slope + offset
    bent = np.choose(curves, [t, np.sin(np.arctan(t)), abs(t), np.minimum(t % 1, -t % 1)])
    (x, _), recipe = b.rows(values=X), [sources, curves, slope, offset, gain, bias, low, high, fill]
    output = b.step.like(x, len(sources), sparse=True)
    b.step.record(ops.Encode(x, b.step.constant(np.array(recipe)), output))
    return output, np.where(np.isnan(t), fill, (bent * gain + bias).clip(low, high))


@case()
def sparse_codes(b):
    X, D = b.normal(b.n, 30), b.normal(min(b.width, 9), 30) / 6
    ridge = ops.RIDGE[b.step.dtype == np.float64] * np.eye(len(D))  # which the solver adds
    (c, _), gram = b.rows(values=X @ D.T), b.step.constant(D @ D.T / (1 + ridge))
    codes = b.step.like(c)
    b.step.record(ops.Lasso(c, gram, None, 0.5, 0.0, 1e-13, codes))
    expected = lasso(X, D, 0.5)
    b.loss = 0.5 * np.abs(expected).sum()
    return codes, expected


def record(name, dtype, n_rows, width):
    bench = Bench(dtype, n_rows, width)
    result, expected = CASES[name](bench)
    found = np.zeros(np.shape(expected), dtype)
    if result.per_example:
        size = result.per_example * result.columns
        flat = result if result.per_example == 1 else columns.take(result, range(size), 1)
        bench.step.emit(flat, found.reshape(n_rows, -1))
    else:
        bench.step.multiply_add(result, into=bench.step.state(found))
    return SimpleNamespace(
        program=bench.step.program(), found=found, expected=expected, **vars(bench)
    )


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize(("n_rows", "width", "n_threads"), [(1, 3, 1), (37, 131, 3)])
@pytest.mark.parametrize("name", CASES)
def test_against_numpy(backend, dtype, name, n_rows, width, n_threads):
    own, engine = record(name, dtype, n_rows, width), make_engine(backend, dtype)
    machine, losses = engine.backend.assemble(own.program), np.zeros(1)
    engine.backend.run(
        [Job(machine, Batches(n_rows, 1, SEED), 0, np.full(1, RATE), losses)], n_threads
    )
    machine.store()
    assert_close([own.found, losses[0]], [own.expected, own.loss], dtype, slack=10)


def test_the_cases_use_every_operation():
    used = {type(op) for name in CASES for op in record(name, np.float32, 2, 3).program.operations}
    in_test_convolution = {ops.Convolve, ops.Deconvolve, ops.Correlate}
    assert used == set(ops.OPERATIONS) - in_test_convolution


def test_a_formula_takes_as_few_operations_as_by_hand():
    step = Step(np.float32, 2)
    error, t, gain = (step.zeros(3) for _ in range(3))
    step.emit((error - 2 * error * t) * gain + t, np.empty((2, 3)))
    program = step.program()
    assert [type(op) for op in program.operations] == [ops.MultiplyAdd] * 2 + [ops.Scatter]
    assert len(program.buffers) == 5


def test_a_parameter_cannot_silently_lose_an_update():
    step, W = Step(np.float32, 2, Descent(RATE)), np.zeros((3, 3))
    w, x = step.parameter("W", W), step.zeros(3)
    with pytest.raises(ValueError, match="another view"):
        step.parameter("V", W.T)
    with pytest.raises(ValueError, match="Two parameters"):
        step.parameter("W", W.copy())
    step.descend(w, Term(x, x))
    step.add(x, x, into=x)
    with pytest.raises(ValueError, match="overwritten"):
        step.descend(w, Term(x, x))


def test_a_kind_with_no_definition_is_an_error():
    from fastnn._kernels import scalar

    with pytest.raises(KeyError):
        scalar.switch([*Activation, 4], scalar.ACTIVATIONS)
