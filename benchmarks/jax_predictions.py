"""Predictions of the modular models in JAX, in float32, with all the members in one product.

Each takes a fitted model and returns a function of columns: with the rows on the last axis, sums
over a few classes or members fill whole vectors. All scaling is folded into the weights.
"""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from sklearn.base import is_classifier

from fastnn._cli.bench.peers.jax_blocks import compiler_options

BLOCK = 500  # rows, whose hidden units stay in the cache


def in_forms(peer, model):
    """Functions of NumPy rows. The weights are constants of the compiled code."""
    function = peer(model)

    def in_blocks(X):
        if len(X) % BLOCK:
            return function(X.T).T
        blocks = X.reshape(-1, BLOCK, X.shape[1])
        return lax.map(lambda own: function(own.T).T, blocks).reshape(len(X), -1)

    def form(ynnpack):
        jitted = jax.jit(in_blocks, compiler_options=compiler_options(ynnpack))
        return lambda X: np.asarray(jitted(X))

    return {"JAX": form(True), "JAX without YNNPACK": form(False)}


def folded(W, b, scaler):
    """The layer that takes raw rows. `W` ends with the axes of inputs and outputs."""
    W = scaler.gain[:, None] * W
    return W, b - scaler.shift @ W


def _shared(W, b):
    """(members, inputs, outputs) weights on the same columns, as one product."""
    flat, b = np.float32(W.swapaxes(1, 2).reshape(-1, W.shape[1])), np.float32(b)
    return lambda x: (flat @ x).reshape(*b.shape, -1) + b[..., None]


def _separate(W, b):
    """The same, where each member has its own inputs."""
    W, b = np.float32(W.swapaxes(1, 2)), np.float32(b[..., None])
    if W.shape[1] == 1:
        return lambda x: (W.swapaxes(1, 2) * x).sum(axis=1, keepdims=True) + b
    return lambda x: W @ x + b


def _networks(W, b, *above):
    """With one hidden layer, or none."""
    first, second = _shared(W, b), above and _separate(*above)
    return (lambda x: second(nn.relu(first(x)))) if above else first


def _members(model, members, views=None):
    """Their logits or predictions, as (members, outputs, rows). A missing class has no chance."""
    width = len(model.classes_) if is_classifier(model) else 1

    def layers(member, view):
        (own, *coefs), (b, *biases) = member.coefs_, member.intercepts_
        W = np.zeros((model.n_features_in_, len(b)))
        W[view], b = folded(own, b, member.scaler_)
        *below, V, c = W, b, *coefs, *biases
        if not is_classifier(model):
            return *below, V / member.target_scaler_.scale, _in_units(member, c)
        if len(member.classes_) == 2:  # it has only the logit of the second
            V, c = np.c_[0 * V, V], np.r_[0, c]
        places = np.eye(width)[member.classes_]
        return *below, V @ places, np.where(places.any(axis=0), c @ places, -1e30)

    each = map(layers, members, views or [slice(None)] * len(members))
    return _networks(*map(np.stack, zip(*each, strict=True)))


def _in_units(model, z_scores):
    unit = model.target_scaler_
    return z_scores / np.float32(unit.scale) + np.float32(unit.shift)


def _answers(model, outputs):
    return nn.softmax(outputs, axis=1) if is_classifier(model) else outputs


def _floored(model, values):
    return nn.relu(values) if np.any(getattr(model, "never_negative_", False)) else values


def committee(model):
    outputs = _members(model, model.estimators_)
    return lambda x: _floored(model, _answers(model, outputs(x)).mean(axis=0))


def bayesian_votes(model):
    logits, fusion = _members(model, model.estimators_, model.views_), model.combiner_
    by_vote = np.log(fusion.confusions_).swapaxes(1, 2).reshape(1, -1, len(fusion.priors_))
    posterior = _shared(by_vote, np.log(fusion.priors_)[None])

    def predict(x):
        votes = (own := logits(x)) == own.max(axis=1, keepdims=True)
        return nn.softmax(posterior(votes.reshape(-1, x.shape[1]).astype(x.dtype))[0], axis=0)

    return predict


def clustered(model):
    """The gate is one more member, whose classes are the experts."""
    logits = _members(model, [*model.experts_, model.gate_])

    def predict(x):
        chances = nn.softmax(logits(x), axis=1)
        return (chances[-1, : len(model.experts_), None] * chances[:-1]).sum(axis=0)

    return predict


def tree(model):
    """Every leaf is asked, since compiled code cannot route a varying number of rows."""
    cuts, paths = np.flatnonzero(model.children_[:, 0] >= 0), {0: []}
    for number, node in enumerate(cuts):
        path, (left, right) = paths.pop(node), model.children_[node]
        paths[left], paths[right] = [*path, 1 + number], [*path, 1 + len(cuts) + number]
    depth, widths = max(map(len, paths.values())), 2 * model.half_widths_[cuts]
    levels = np.transpose([[*paths[leaf], *[0] * depth][:depth] for leaf in sorted(paths)])
    W, b = model.normals_[cuts].T / widths, 0.5 - model.offsets_[cuts] / widths
    ramps = _shared(*folded(W[None], b[None], model.scaler_))
    kinds = np.array([len(leaf.coefs_) for leaf in model.leaves_])  # some may be linear
    groups = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    leaves = [_members(model, [model.leaves_[i] for i in own]) for own in groups]

    def predict(x):
        right = ramps(x)[0].clip(0, 1)
        factors, total = jnp.vstack([jnp.ones_like(x[0]), 1 - right, right]), 0
        for own, outputs in zip(groups, leaves, strict=True):
            credits = factors[levels[:, own]].prod(axis=0)[:, None]
            total += (credits * _answers(model, outputs(x))).sum(axis=0)
        return _floored(model, total)

    return predict


def min_max(model):
    (W, V), (b, c), count = model.coefs_, model.intercepts_, len(model.classes_)
    logits, most = _networks(*folded(W, b, model.scaler_), V, c), np.arange(max(model.parts_))
    owners = np.argsort(np.transpose([*combinations(range(count), 2)]), axis=None)
    places, first = [], 0
    for own, other in combinations(model.parts_, 2):  # a repeat changes no least or greatest
        places.append(first + other * (most[:, None] % own) + most % other)
        first += own * other

    def predict(x):
        pairs = logits(x)[:, 0][np.array(places)].min(axis=2).max(axis=1)
        scores = nn.sigmoid(jnp.vstack([pairs, -pairs])[owners.reshape(count, -1)].min(axis=1))
        return scores / scores.sum(axis=0)

    return predict


def _gates_and_experts(model):
    """Of linear experts: the log of each one's share, and its outputs."""
    tables = [*model.gate_coefs_, *model.expert_coefs_]
    rows = np.vstack([own.reshape(-1, own.shape[2]) for own in tables])[None]
    layer = _shared(*folded(rows[..., :-1].swapaxes(1, 2), rows[..., -1], model.scaler_))
    ends = np.cumsum([own[..., 0].size for own in tables])

    def run(x):
        parts = zip(jnp.split(layer(x)[0], ends[:-1]), tables, strict=True)
        *gates, outputs = (own.reshape(*table.shape[:2], -1) for own, table in parts)
        logs = 0
        for own in gates:  # a choice between two has only the logit of the second
            own = jnp.hstack([0 * own, own]) if own.shape[1] == 1 else own
            logs = (logs + nn.log_softmax(own, axis=1)).reshape(-1, 1, x.shape[1])
        return logs, outputs

    return run


def mixture(model):
    parts = _gates_and_experts(model)

    def predict(x):
        logs, outputs = parts(x)
        mean = (jnp.exp(logs) * _answers(model, outputs)).sum(axis=0)
        return mean if is_classifier(model) else _floored(model, _in_units(model, mean))

    return predict


def mixture_log_density(model):
    """Of one real target, which follows the features."""
    parts, variances = _gates_and_experts(model), np.float32(model.variances_[..., None])

    def score(x):
        logs, means = parts(x[:-1])
        errors = (_in_units(model, means) - x[-1]) ** 2 / variances
        return nn.logsumexp(logs - (errors + np.log(2 * np.pi * variances)) / 2, axis=0)

    return score


def mixture_moments(model):
    """The mean and the standard deviation of one target."""
    parts, errors = _gates_and_experts(model), np.float32(model.error_variances_[..., None])

    def predict(x):
        logs, outputs = parts(x)
        mean = ((shares := jnp.exp(logs)) * outputs).sum(axis=0)
        variance = (shares * (errors + (outputs - mean) ** 2)).sum(axis=0)
        deviation = jnp.sqrt(variance) / np.float32(model.target_scaler_.scale)
        return jnp.vstack([_floored(model, _in_units(model, mean)), deviation])

    return predict


def _views(model):
    """Each expert's outputs, for equal runs of columns. It is spared the search for absent ones."""
    count, scaler, biases = len(model.views_), model.scaler_, model.intercepts_[:-1]
    W, V = np.stack(model.coefs_[::2])[:, :-count], np.stack(model.coefs_[1::2])
    W = scaler.scale.reshape(count, -1, 1) * W
    first = _separate(W, np.stack(biases[::2]) - (scaler.shift.reshape(count, 1, -1) @ W)[:, 0])
    second = _separate(V, np.stack(biases[1::2]))
    return lambda x: second(nn.relu(first(x.reshape(count, -1, x.shape[1]))))


def product(model):
    experts, bias = _views(model), model.intercepts_[-1]

    def predict(x):
        outputs = experts(x)
        if is_classifier(model):
            return nn.softmax(outputs.sum(axis=0) + bias[:, None], axis=0)
        shares = nn.softmax(12 * jnp.tanh(outputs[:, 1:] / 12), axis=0)
        return _floored(model, _in_units(model, (shares * outputs[:, :1]).sum(axis=0) + bias))

    return predict


def product_moments(model, coverage=None):
    """The mean and the standard deviation of one target, or else the ends of an interval."""
    experts, bias, sizes = _views(model), model.intercepts_[-1], model.error_quantiles_[0, 0]
    size = np.square(sizes[:-1]).mean() ** 0.5 if coverage is None else np.quantile(sizes, coverage)

    def predict(x):
        means, logs = jnp.split(experts(x), 2, axis=1)
        total = (precisions := jnp.exp(12 * jnp.tanh(logs / 12))).sum(axis=0)
        mean = _floored(model, _in_units(model, (precisions * means).sum(axis=0) / total + bias))
        reach = lax.rsqrt(total) * np.float32(size / model.target_scaler_.scale)
        ends = _floored(model, mean - reach), mean + reach
        return jnp.vstack([mean, reach] if coverage is None else ends)

    return predict
