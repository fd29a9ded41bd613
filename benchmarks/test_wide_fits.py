"""Fits to an equal held-out cost, each contender in the fewest epochs that bring it there."""

from functools import cache, partial

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, rel_entr
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss, mean_squared_error

import fastnn
from fastnn._cli.bench.peers import jax_blocks
from fastnn._cli.bench.timing import Contender

from . import datasets, jax_fits
from .calls import QUICK, SEEDED, fewest

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SIZES = pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
LADDER, SLACK = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20), 0.01
BATCHED = {"batch_size": jax_fits.BATCH, **SEEDED}
# Bins, or a search for the weight decay, would make it other work than the peer's.
PLAIN = {"standardize": True, "weight_decay": 0.0, **BATCHED}
PARTS = {"hidden_layer_sizes": 48, **PLAIN}
TREE = {"estimator": "mlp", "max_depth": 2, "prune": False, **PARTS}
CD = {"algorithm": "cd", "k": 1, "solver": "sgd", **BATCHED}
FLOAT32 = [{"ynnpack": True}, {"ynnpack": False}]
BINARY = [{"bf16": False} | form for form in FLOAT32] + [{"bf16": True, "ynnpack": True}]

SUPERVISED = {  # ours, the peer and its settings
    "7 members": [
        (fastnn.EnsembleClassifier(n_estimators=7, **PARTS), jax_fits.committee, (7, 48, 0)),
        (fastnn.EnsembleRegressor(n_estimators=7, **PARTS), jax_fits.committee, (7, 48, 0)),
        (fastnn.NegativeCorrelationClassifier(7, **PARTS), jax_fits.committee, (7, 48, 0.5)),
    ],
    "3 experts": [
        (
            fastnn.ClusteredModularClassifier(3, clusterer="kmeans", **PARTS),
            jax_fits.clustered,
            (3, 48),
        ),
        (
            fastnn.MixtureOfExpertsClassifier(3, n_init=1, tol=1e-5, standardize=True, **SEEDED),
            jax_fits.mixture,
            (3,),
        ),
    ],
    "depth 2": [
        (fastnn.SelfGeneratingClassifier(**TREE), jax_fits.tree, (2, 48)),
        (fastnn.SelfGeneratingRegressor(**TREE), jax_fits.tree, (2, 48)),
    ],
    "10-128-1": [(fastnn.DeepRegressor(128, **PLAIN), jax_fits.network, ([128],))],
    "10-300-150-1": [(fastnn.DeepRegressor((300, 150), **PLAIN), jax_fits.network, ([300, 150],))],
}


@pytest.fixture
def pace():
    return QUICK


@pytest.fixture
def to_equal_cost(race):
    """`ours` and `peer` take the epochs and a rate. Each gets the best of the same three rates.

    The goal is the worse of their costs after `most` epochs, and must be under `bound`. Each of the
    peer's `forms` is timed. A whole-batch solver, with no `ladder`, may stop at any iteration.
    """

    def run(work, n_rows, ours, peer, cost, *, most, rate, bound, forms=FLOAT32, ladder=LADDER):
        def best(fit):
            tried = [(cost(fit(most, own)), own) for own in (rate / 3, rate, rate * 3)]
            return min(own for own in tried if np.isfinite(own[0]))

        fits = ours, partial(peer, **forms[0])
        costs, rates = zip(*map(best, fits), strict=True)
        goal = max(costs) * (1 + SLACK)
        assert goal < bound

        def plan(fit, rate):
            def suffice(count):
                return cost(fit(count, rate)) <= goal

            if not ladder:
                return fewest(suffice, most), rate
            return next((n for n in ladder if n < most and suffice(n)), most), rate

        def contender(name, fit, epochs, rate):
            def check(result):
                reached = cost(result)
                assert reached <= goal * (1 + 2 * SLACK)  # the forms round differently
                return f"cost {reached:.4g} in {epochs} {'epochs' if ladder else 'iterations'}"

            return Contender(name, partial(fit, epochs, rate), check)

        own, theirs = map(plan, fits, rates)
        rivals = [
            contender(" ".join(["JAX", *filter(form.get, form)]), partial(peer, **form), *theirs)
            for form in forms
        ]
        race(
            f"{work}, {n_rows:,} rows",
            contender("fastnn", ours, *own),
            rivals,
            rows=n_rows,
            target=2,
        )

    return run


def fitting(model, *data, rates=("learning_rate",)):
    """The epochs are those of each stage. In a stack, the rate is that of its blocks."""
    model, names = clone(model), model.get_params()
    epochs = [name for name in names if name.endswith("max_iter")]
    rates = ["pretrain__learning_rate"] if names.get("pretrain") else rates

    def fit(count, rate):
        model.set_params(**dict.fromkeys(epochs, count), **dict.fromkeys(rates, rate))
        return model.fit(*data)

    return fit


@cache
def table(has_classes, is_large):
    """Training rows, held-out rows and their targets."""
    if has_classes:
        X, y = datasets.table(f"tabular/{'letter' if is_large else 'satellite'}.csv")
        y = np.unique(y, return_inverse=True)[1]
    else:
        X, y = make_friedman1(20_000, noise=1, random_state=0)
        y = np.float32(y)
    order, X = np.random.default_rng(0).permutation(len(y)), np.float32(X)
    kept, held = order[: 9600 if is_large else 960], order[-3000:]
    return X[kept], y[kept], X[held], y[held]


def class_cost(held, y):
    def cost(fitted):
        found = np.float64(getattr(fitted, "predict_proba", fitted)(held)).clip(1e-6)
        return log_loss(y, found / found.sum(axis=1, keepdims=True))

    return cost


@SIZES
@pytest.mark.parametrize(
    ("title", "model", "peer", "settings"),
    [
        pytest.param(title, *row, id=f"{type(row[0]).__name__}-{title}")
        for title, rows in SUPERVISED.items()
        for row in rows
    ],
)
def test_supervised(to_equal_cost, title, model, peer, settings, is_large):
    X, y, held, truth = table(is_classifier(model), is_large)
    plan = {"most": 6 if is_large else 24, "rate": 0.01}
    if is_classifier(model):
        cost, bound = class_cost(held, truth), np.log(y.max() + 1) / 3
    else:
        bound = 0.2 * truth.var()  # a linear model leaves a quarter

        def cost(fitted):
            return mean_squared_error(truth, getattr(fitted, "predict", fitted)(held))

    ours = fitting(model, X, y)
    if peer is jax_fits.mixture:  # it has no rate, but a penalty to choose
        ours = fitting(model, X, y, rates=["alpha", "gate_alpha"])
        plan = {"most": 600, "rate": 0.3 if is_large else 3, "forms": [{}], "ladder": ()}
    work = f"`{type(model).__name__}.fit`, {title}, {X.shape[1]} columns"
    peer = partial(peer, settings, X, y)
    to_equal_cost(work, len(X), ours, peer, cost, bound=bound, **plan)


@cache
def images(is_large, is_binary=False):
    """Training and held-out digits, cropped to 24 × 24 or pooled to 8 × 8, and their classes."""
    X = datasets.grey_mnist()[0][:5000].reshape(-1, 28, 28)[:, 2:-2, 2:-2]
    X = (X if is_large else X.reshape(-1, 8, 3, 8, 3).mean(axis=(2, 4))).reshape(len(X), -1)
    X, y = np.float32(X > 0.3 if is_binary else X), datasets.mnist_labels()[0][:5000]
    kept = slice(3840 if is_large else 1920)
    return X[kept], y[kept], X[-500:], y[-500:]


@SIZES
def test_machine_classifier(to_equal_cost, is_large):
    (X, y, held, truth), width = images(is_large), 150 if is_large else 40
    to_equal_cost(
        f"`RBMClassifier.fit`, {X.shape[1]} × {width}",
        len(X),
        fitting(fastnn.RBMClassifier(width, generative=0.01, **BATCHED), X, y),
        partial(jax_fits.machine_classifier, width, X, y),
        class_cost(held, truth),
        most=4 if is_large else 12,
        rate=0.02,
        bound=0.6,
    )


def layers_of(fitted):
    if isinstance(fitted, list):
        return fitted
    return [block._parameters() for block in getattr(fitted, "blocks_", [fitted])]


def there_and_back(layers, x):
    for W, c, _ in layers:
        x = expit(x @ W.T + c)
    for W, _, b in layers[::-1]:
        x = expit(x @ W + b)
    return x


def stack_cost(held, fitted):
    """Like the next three, this is about 1 for a model of independent columns."""
    return mean_squared_error(held, there_and_back(layers_of(fitted), held)) / held.var(0).mean()


def sparse_cost(held, fitted):
    ((W, c, _),) = layers = layers_of(fitted)

    def divergence(p, q):
        return rel_entr(p, q := np.float64(q).clip(1e-9, 1 - 1e-9)) + rel_entr(1 - p, 1 - q)

    misfit, trivial = (
        divergence(held, q).sum(1).mean() for q in (there_and_back(layers, held), held.mean(0))
    )
    return (misfit + 0.5 * divergence(0.05, expit(held @ W.T + c).mean(0)).sum()) / trivial


def belief_cost(held, fitted):
    if not isinstance(fitted, tuple):
        down = *fitted.generative_coefs_, *fitted.generative_intercepts_
        fitted = fitted.coefs_[0].T, *fitted.intercepts_, *down, *fitted.top_._parameters()
    R, r, G, g, *top = fitted
    found = expit(there_and_back([top], expit(held @ R.T + r)) @ G + g)
    return mean_squared_error(held, found) / held.var(0).mean()


def completion_cost(held, fitted):
    """The error in a fifth of the pixels, which mean field fills in from the rest."""
    W, U, b, c, d = fitted if isinstance(fitted, tuple) else (*fitted.coefs_, *fitted.intercepts_)
    gaps = np.random.default_rng(0).random(held.shape) < 0.2
    v, top = np.where(gaps, held.mean(0), held), np.full_like(d, 0.5)
    for _ in range(5):
        h = expit(v @ W + top @ U.T + c)
        v, top = np.where(gaps, expit(h @ W.T + b), held), expit(h @ U + d)
    return np.square(v - held)[gaps].mean() / held.var(0).mean()


DENOISING = jax_fits.as_rule(jax_blocks.masked_backprop_step(0.25))
UNSUPERVISED = {  # ours, the peer, its rate and forms, the cost, and the layers
    "`RBM.fit`, CD-1, grey": (
        fastnn.RBM(binarize=False, **CD),
        *(jax_fits.machines, 1.0, BINARY, stack_cost, 1),
    ),
    "`AutoEncoder.fit`, KL-sparse": (
        fastnn.AutoEncoder(sparsity=0.5, **BATCHED),
        *(partial(jax_fits.stack, jax_fits.sparse_rule(0.5, 0.05)), 0.01, FLOAT32, sparse_cost, 1),
    ),
    "`StackedEncoder.fit`, denoising": (
        fastnn.StackedEncoder(pretrain=fastnn.AutoEncoder(noise="masking", **BATCHED), **SEEDED),
        *(partial(jax_fits.stack, DENOISING), 0.01, FLOAT32, stack_cost, 2),
    ),
    "`DeepBeliefNetwork.fit`, binary": (
        fastnn.DeepBeliefNetwork(pretrain=fastnn.RBM(**CD), **BATCHED),
        *(jax_fits.belief_network, 0.5, BINARY, belief_cost, 2),
    ),
    "`DeepBoltzmannMachine.fit`, PCD-1, binary": (
        fastnn.DeepBoltzmannMachine(algorithm="pcd", k=1, n_chains=jax_fits.BATCH, **BATCHED),
        *(jax_fits.deep_machine, 0.01, BINARY, completion_cost, 2),
    ),
}


@SIZES
@pytest.mark.parametrize("title", UNSUPERVISED)
def test_unsupervised(to_equal_cost, title, is_large):
    model, peer, rate, forms, cost, depth = UNSUPERVISED[title]
    X, _, held, _ = images(is_large, "binary" in title)
    widths = ((300, 120) if is_large else (48, 24))[:depth]
    sizes = {"hidden_layer_sizes": widths} if depth > 1 else {"n_components": widths[0]}
    to_equal_cost(
        f"{title}, {'-'.join(map(str, (X.shape[1], *widths)))}",
        len(X),
        fitting(clone(model).set_params(**sizes), X),
        partial(peer, widths, X),
        partial(cost, held),
        most=3 if is_large else 12,
        rate=rate,
        bound=0.8,
        # XLA's own products are no match for YNNPACK's at the larger size.
        forms=[form for form in forms if form["ynnpack"] or not is_large],
    )


def test_machine_on_sparse_rows(to_equal_cost):
    """Documents of some 50 words from one of 12 topics. JAX is given them as a dense table."""
    rng = np.random.default_rng(0)
    topics = np.where(rng.random((12, 4000)) < 0.025, 0.45, 0.001)
    X, held = np.split(np.float32(rng.random((2220, 4000)) < rng.choice(topics, 2220)), [1920])
    to_equal_cost(
        "`RBM.fit`, CD-1, CSR with 1% on, 4000-64",
        len(X),
        fitting(fastnn.RBM(64, **CD), sparse.csr_array(X)),
        partial(jax_fits.machines, [64], X),
        partial(stack_cost, held),
        most=4,
        rate=0.5,
        bound=0.9,
        forms=BINARY[::2],
    )
