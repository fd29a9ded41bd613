"""Min-max networks and mixtures, whose many small networks are stacks of arrays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.step import ACTIVATIONS
from fastnn._io.onnx.graph import Tensor, concatenate, weighted_sum
from fastnn._io.onnx.steps import activate
from fastnn.modular import MinMaxClassifier
from fastnn.modular._mixture.base import MixtureOfExperts
from fastnn.modular._mixture.linear import all_logits


def min_max(model: MinMaxClassifier, scaled: Tensor) -> Tensor:
    is_known = model.parts_ > 0
    if not model.coefs_:
        return scaled.graph.repeat(is_known)
    layers = zip(model.coefs_, model.intercepts_, strict=True)
    outputs = _side_by_side(scaled, layers, model.activation_).take(0, axis=2).expit()
    scores = _min_max_combine(outputs, model.parts_[is_known].tolist()).apply("Max", 1e-300)
    return (scores @ np.eye(len(is_known))[is_known]).normalized()


def _min_max_combine(outputs: Tensor, parts: list[int]) -> Tensor:
    """Pairs of classes whose modules make blocks of one shape are reduced together."""
    blocks: dict[tuple[int, int], dict[tuple[int, int], Array]] = defaultdict(dict)
    start = 0
    for i, j in combinations(range(len(parts)), 2):
        shape, stop = (parts[i], parts[j]), start + parts[i] * parts[j]
        blocks[shape][i, j], start = np.arange(start, stop).reshape(shape), stop
    groups = [outputs.take([*alike.values()], axis=1) for alike in blocks.values()]
    wins = concatenate([group.reduce("Min", 3).reduce("Max", 2) for group in groups], axis=1)

    pairs = [pair for alike in blocks.values() for pair in alike]
    owners = [i for i, _ in pairs] + [j for _, j in pairs]
    by_class = np.argsort(owners).reshape(len(parts), -1)
    return concatenate([wins, 1 - wins], axis=1).take(by_class, axis=1).reduce("Min", 2)


def mixture(model: MixtureOfExperts, scaled: Tensor) -> Tensor:
    shares = scaled.graph.repeat([1])
    for level in model.gate_coefs_:
        choices = _side_by_side(scaled, [_split(_for_softmax(level))]).softmax()
        shares = (shares.new_axis(2) * choices).apply("Flatten")
    *hidden, last = model.expert_coefs_
    is_regressor = model._classes is None
    layers = map(_split, [*hidden, last if is_regressor else _for_softmax(last)])
    outputs = _side_by_side(scaled, layers, model.activation_)
    return weighted_sum(shares, outputs if is_regressor else outputs.softmax())


def _for_softmax(layer: Array) -> Array:
    return np.stack([all_logits(weights) for weights in layer])


def _split(layer: Array) -> tuple[Array, Array]:
    return layer[:, :, :-1].swapaxes(1, 2), layer[:, :, -1]


def _side_by_side(x: Tensor, layers: Iterable[tuple[Array, Array]], activation: str = "") -> Tensor:
    """The (n, networks, outputs) of layers with (networks, inputs, outputs) weights."""
    for depth, (weights, bias) in enumerate(layers):
        x = (activate(x, ACTIVATIONS[activation]) if depth else x) @ weights + bias[:, None]
    return x.apply("Transpose", perm=[1, 0, 2])
