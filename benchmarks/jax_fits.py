"""Whole fits in JAX. An epoch is one compiled loop. The gradients in this file are by hand.

A rule takes the parameters, its chains, a key and a batch, and returns the gradient and the chains.
It is spared the loss. A fit takes its data, the epochs, the first rate and its compiled form.
"""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, random
from sklearn.cluster import KMeans

from fastnn._cli.bench.peers import jax_correlation, jax_mlp
from fastnn._cli.bench.peers.jax_blocks import GENERATOR, compiled, product, sample

from .jax_solvers import lbfgs

BATCH = 96


def descend(rule, is_adam, state, rate, *batch):
    """One step. The state has that of Adam, the chains and a key."""
    (solver, chains, key), (parameters, *rest) = state, state[0]
    key, own = random.split(key)
    gradient, chains = rule(parameters, chains, own, *batch)
    if is_adam:
        return jax_mlp.adam(solver, gradient, rate), chains, key
    return (jax.tree.map(lambda w, g: w - rate * g, parameters, gradient), *rest), chains, key


def start(parameters, chains=()):
    parameters = tuple(np.float32(own) for own in parameters)
    moments = (tuple(map(np.zeros_like, parameters)) for _ in range(2))
    return (parameters, *moments, np.ones(2, "f4")), chains, random.key(0, impl=GENERATOR)


def _epoch(rule, is_adam, state, tables, batches, count, first_rate, fall):
    def update(i, state):
        batch = (own[batches[i]] for own in tables)
        return descend(rule, is_adam, state, first_rate - fall * i, *batch)

    return lax.fori_loop(0, count, update, state)


def train(
    rule, parameters, tables, epochs, rate, ynnpack, rows=None, chains=(), is_adam=True, size=BATCH
):
    """The rate falls to zero. Any subset of `rows` runs the same compiled code."""
    rng, state, tables = np.random.default_rng(0), start(parameters, chains), jax.device_put(tables)
    rows = np.arange(len(tables[0])) if rows is None else rows
    count, shape = -(-len(rows) // size), (-(-len(tables[0]) // size), size)
    for number in range(epochs):
        batches = np.resize(rng.permutation(rows).astype(np.int32), shape)
        plan = batches, count, rate * (1 - number / epochs), rate / epochs / count
        state = compiled(_epoch, ynnpack)(rule, is_adam, state, tables, *plan)
    return jax.device_get(state[0][0])


@cache
def as_rule(step):
    """For a step in the form of `jax_blocks`."""

    def rule(layer, chains, key, x):
        return tuple(-own / len(x) for own in step(layer, x, key)[0]), chains

    return rule


# Networks on tables. Each fit returns its function of new rows.


def _outputs(logits):
    return nn.softmax(logits) if logits.shape[-1] > 1 else logits


def backprop(network, chains, _, x, y):
    h, logits = jax_mlp.forward(network, x)
    return jax_mlp.backward(network, x, h, (_outputs(logits) - y) / len(x)), chains


@cache
def _members_rule(penalty, is_joined):
    def rule(networks, chains, _, x, y):
        if is_joined:
            return jax_correlation.as_one_layer(networks, x, y, penalty)[0], chains
        h, logits = jax.vmap(jax_mlp.forward, (0, None))(networks, x)
        errors = jax_correlation._errors(_outputs(logits), y, penalty, axis=0)
        return jax.vmap(jax_mlp.backward, (0, None, 0, 0))(networks, x, h, errors), chains

    return rule


@jax.jit
def _predict(network, x):
    return _outputs(jax_mlp.forward(network, x)[1])


def new_network(hidden, x, targets, seed=0):
    """With small hidden weights, from which it converges sooner than from those of He."""
    widths = x.shape[1], *hidden, targets.shape[1]
    *below, W, b = jax_mlp.new_network(np.random.default_rng(seed), widths)
    return *(own / 4 for own in below), W, b


def on_z_scores(fit):
    """Scale the rows and any real targets for a fit, or make classes into indicators."""

    def scaled(settings, X, y, *plan, **form):
        mean, deviation, is_real = X.mean(axis=0), X.std(axis=0), y.dtype.kind == "f"
        shift, unit = (y.mean(), y.std()) if is_real else (0, 1)
        targets = (y[:, None] - shift) / unit if is_real else np.eye(y.max() + 1, dtype="f4")[y]
        predict = fit(*settings, (X - mean) / deviation, targets, *plan, **form)
        return lambda X: shift + unit * np.squeeze(predict((X - mean) / deviation))

    return scaled


def _network(hidden, x, targets, *plan, **form):
    first = new_network(hidden, x, targets)
    return partial(_predict, train(backprop, first, (x, targets), *plan, **form))


network = on_z_scores(_network)


@on_z_scores
def committee(count, width, penalty, x, targets, *plan, **form):
    """Members share their batches. With one output each, they are joined into one wide layer."""
    members = [new_network([width], x, targets, seed) for seed in range(count)]
    W, c, V, b = map(np.stack, zip(*members, strict=True))
    if is_joined := targets.shape[1] == 1:
        W, c, V, b = W.transpose(1, 2, 0).reshape(x.shape[1], -1), c.ravel(), V[..., 0].T, b[:, 0]
    rule = _members_rule(penalty, is_joined)
    W, c, V, b = train(rule, (W, c, V, b), (x, targets), *plan, **form)
    if is_joined:
        W, c = W.reshape(-1, width, count).transpose(2, 0, 1), c.reshape(width, count).T
        V, b = V.T[..., None], b[:, None]
    return lambda x: np.mean([_predict(own, x) for own in zip(W, c, V, b, strict=True)], axis=0)


@on_z_scores
def clustered(count, width, x, targets, *plan, **form):
    regions = KMeans(count, n_init=1, random_state=0).fit_predict(x)
    gate = _network([width], x, np.eye(count, dtype="f4")[regions], *plan, **form)
    experts = [
        _network([width], x, targets, *plan, rows=np.flatnonzero(regions == i), **form)
        for i in range(count)
    ]
    return lambda x: np.einsum("ne,enc->nc", gate(x), [expert(x) for expert in experts])


@on_z_scores
def tree(depth, width, x, targets, *plan, **form):
    """A region that its network does not solve is cut by Fisher's discriminant, with overlap."""
    is_real = targets.shape[1] == 1

    def grow(rows, depth):
        predict = _network([width], x, targets, *plan, rows=rows, **form)
        if depth == 0:
            return predict
        found, y, own = np.asarray(predict(x))[rows], targets[rows], x[rows]
        if np.mean((found - y) ** 2 if is_real else found.argmax(1) != y.argmax(1)) <= 1e-3:
            return predict
        y = np.c_[y < y.mean(), y >= y.mean()] if is_real else y > 0
        a, b = (own[y[:, i]] for i in np.argsort(y.sum(axis=0))[-2:])
        normal = np.linalg.solve(np.cov(a.T) + np.cov(b.T), a.mean(axis=0) - b.mean(axis=0))
        places = own @ normal
        low, high = np.quantile(places, [0.35, 0.65])
        left, right = grow(rows[places < high], depth - 1), grow(rows[places > low], depth - 1)

        def blend(x):
            share = ((x @ normal - low) / (high - low)).clip(0, 1)[:, None]
            return (1 - share) * left(x) + share * right(x)

        return blend

    return grow(np.arange(len(x)), depth)


def _mixed(table, design):
    """(classes, rows), from (experts, 1 + classes, inputs) weights, of which the gate's lead."""
    logits = (table.reshape(-1, len(design)) @ design).reshape(*table.shape[:2], -1)
    return (nn.softmax(logits[:, :1], axis=0) * nn.softmax(logits[:, 1:], axis=1)).sum(axis=0)


@jax.jit
def _mixture_loss(table, design, targets, penalty):
    """And its gradient."""
    logits = (table.reshape(-1, len(design)) @ design).reshape(*table.shape[:2], -1)
    shares, chances = nn.softmax(logits[:, :1], axis=0), nn.softmax(logits[:, 1:], axis=1)
    joint = shares * (chances * targets).sum(axis=1, keepdims=True) + 1e-30
    posterior, weights = joint / joint.sum(axis=0), table.at[..., -1].set(0)
    errors = jnp.hstack([shares - posterior, posterior * (chances - targets)])
    gradient = (errors.reshape(-1, design.shape[1]) @ design.T).reshape(table.shape)
    loss = penalty * jnp.square(weights).sum() / 2 - jnp.log(joint.sum(axis=0)).sum()
    return loss / design.shape[1], (gradient + penalty * weights) / design.shape[1]


@on_z_scores
def mixture(count, x, targets, n_iterations, penalty):
    """Linear experts by L-BFGS."""

    def design(x):
        return jnp.array(np.c_[x, np.ones(len(x))].T, "f4")

    data, shape = (design(x), jnp.array(targets.T)), (count, 1 + targets.shape[1], x.shape[1] + 1)

    def loss(flat):
        value, gradient = _mixture_loss(np.float32(flat).reshape(shape), *data, penalty)
        return float(value), np.asarray(gradient, np.float64).ravel()

    first = np.random.default_rng(0).normal(0, 0.1, np.prod(shape))
    flat = lbfgs(loss, first, options={"maxiter": n_iterations}).x
    return lambda x: np.asarray(_mixed(flat.reshape(shape), design(x))).T


# Blocks on rows in [0, 1]. Each fit returns its layers as weights, hidden and visible biases.


def new_layer(width, X, spread=None):
    spread, on = spread or np.sqrt(2 / (width + X.shape[1])), np.clip(X.mean(axis=0), 0.01, 0.99)
    W = spread * np.random.default_rng(0).standard_normal((width, X.shape[1]), np.float32)
    return W, -W @ on, np.log(on / (1 - on))


@jax.jit
def _up(W, c, _, x):
    return nn.sigmoid(x @ W.T + c)


def stack(rule, widths, X, *plan, **form):
    layers = []
    for width in widths:
        X = np.asarray(_up(*layers[-1], X)) if layers else X
        layers.append(train(rule, new_layer(width, X), (X,), *plan, **form))
    return layers


def _contrast(dot, layer, keys, v):
    """CD-1's gradient and fantasies. It is centred on the batch's means, and so learns sooner."""
    W, c, b = layer
    p = nn.sigmoid(dot(v, W.T) + c)
    u = sample(keys[1], nn.sigmoid(dot(sample(keys[0], p), W) + b))
    q, below, above = nn.sigmoid(dot(u, W.T) + c), v.mean(0), p.mean(0)
    slopes = (dot((q - above).T, u - below) - dot((p - above).T, v - below)) / len(v)
    return (slopes, q.mean(0) - above - slopes @ below, u.mean(0) - below - above @ slopes), u


@cache
def _divergence(bf16):
    def rule(layer, chains, key, v):
        return _contrast(partial(product, bf16=bf16), layer, random.split(key), v)[0], chains

    return rule


def machines(widths, X, *plan, bf16, **form):
    return stack(_divergence(bf16), widths, X, *plan, is_adam=False, **form)


@cache
def sparse_rule(weight, target):
    def rule(layer, chains, _, x):
        W, c, b = layer
        h = nn.sigmoid(x @ W.T + c)
        error, mean = (nn.sigmoid(h @ W + b) - x) / len(x), h.mean(axis=0).clip(1e-6, 1 - 1e-6)
        pull = weight * (mean - target) / (mean * (1 - mean) * len(x))
        back = (error @ W.T + pull) * h * (1 - h)
        return (h.T @ error + back.T @ x, back.sum(0), error.sum(0)), chains

    return rule


@cache
def _wake_sleep(bf16):
    def rule(parameters, chains, key, x):
        (R, r, G, g, *top), keys = parameters, random.split(key, 4)
        dot = partial(product, bf16=bf16)
        h = sample(keys[0], nn.sigmoid(dot(x, R.T) + r))
        slopes, dreamt = _contrast(dot, top, keys[1:3], h)
        v = sample(keys[3], nn.sigmoid(dot(dreamt, G) + g))
        down, up = nn.sigmoid(dot(h, G) + g) - x, nn.sigmoid(dot(v, R.T) + r) - dreamt
        sums = dot(up.T, v), up.sum(0), dot(h.T, down), down.sum(0)
        return (*(own / len(x) for own in sums), *slopes), chains

    return rule


def belief_network(widths, X, epochs, rate, bf16, ynnpack):
    """Two RBMs and then wake-sleep. Returns the weights up, those down, and the top."""
    (W, c, b), top = machines(widths, X, epochs, rate, bf16=bf16, ynnpack=ynnpack)
    first = W, c, W, b, *top
    return train(_wake_sleep(bf16), first, (X,), epochs, 0.02, ynnpack, is_adam=False)


@cache
def _deep_rule(bf16):
    """PCD-1, with four sweeps given the data. The units are centred on fixed means."""

    def rule(parameters, state, key, x):
        (W, U, b, c, d), (v, top, mean), keys = parameters, state, random.split(key, 11)
        dot = partial(product, bf16=bf16)

        def middle(below, top):
            return nn.sigmoid(below + dot(top - 0.5, U.T))

        def above(key, h):
            return sample(key, nn.sigmoid(dot(h - 0.5, U) + d))

        below, given = dot(x - mean, W) + c, jnp.full_like(top, 0.5)
        for i in range(4):
            given = above(keys[i], sample(keys[4 + i], middle(below, given)))
        h = sample(keys[8], middle(dot(v - mean, W) + c, top))
        v, top = sample(keys[9], nn.sigmoid(dot(h - 0.5, W.T) + b)), above(keys[10], h)
        p, q = middle(below, given) - 0.5, middle(dot(v - mean, W) + c, top) - 0.5
        sums = (
            dot((v - mean).T, q) - dot((x - mean).T, p),
            dot(q.T, top - 0.5) - dot(p.T, given - 0.5),
            *(own.sum(0) for own in (v - x, q - p, top - given)),
        )
        return tuple(own / len(x) for own in sums), (v, top, mean)

    return rule


def deep_machine(widths, X, epochs, rate, bf16, ynnpack):
    """Returns the two (lower, upper) matrices, and the three biases."""
    (W, c, b), mean = new_layer(widths[0], X, 0.01), X.mean(axis=0)
    U = np.random.default_rng(1).normal(0, 4 / np.sqrt(sum(widths)), widths)
    first, top = (W.T, U, b, 0 * c, 0 * U[0]), np.zeros((BATCH, widths[1]), "f4")
    chains = X[:BATCH], top, mean
    W, U, b, c, d = train(_deep_rule(bf16), first, (X,), epochs, rate, ynnpack, chains=chains)
    return W, U, b - W.sum(1) / 2, c - mean @ W - U.sum(1) / 2, d - U.sum(0) / 2


@jax.jit
def posterior(W, U, c, d, x):
    return nn.softmax(nn.softplus((x @ W.T + c)[:, None] + U).sum(axis=2) + d)


def _hybrid(parameters, mean, key, x, y):
    """-log P(y | x), and a hundredth of -log P(x, y) by CD-1, on centred rows."""
    (W, U, c, b, d), keys, x = parameters, random.split(key, 3), x - mean
    inputs = x @ W.T + c
    each = inputs[:, None] + U
    errors = nn.softmax(nn.softplus(each).sum(axis=2) + d) - y
    pulls, p = errors[..., None] * nn.sigmoid(each), nn.sigmoid(inputs + y @ U)
    h = sample(keys[0], p)
    x1 = sample(keys[1], nn.sigmoid(h @ W + b)) - mean
    y1 = nn.one_hot(random.categorical(keys[2], h @ U.T + d), len(d))
    q, p = nn.sigmoid(x1 @ W.T + c + y1 @ U) / 100, p / 100
    back, labels = pulls.sum(1) - p, pulls.sum(0) + y1.T @ q - y.T @ p
    biases = (own.sum(0) for own in (back + q, (x1 - x) / 100, errors + (y1 - y) / 100))
    return tuple(own / len(x) for own in (back.T @ x + q.T @ x1, labels, *biases)), mean


def machine_classifier(width, X, y, *plan, **form):
    (W, c, b), targets = new_layer(width, X), np.eye(y.max() + 1, dtype="f4")[y]
    first = W, np.zeros((targets.shape[1], width)), 0 * c, b, 0 * targets[0]
    mean = X.mean(axis=0)
    W, U, c, _, d = train(_hybrid, first, (X, targets), *plan, chains=mean, **form)
    return lambda X: np.asarray(posterior(W, U, c, d, X - mean))
