"""Growing a tree a level at a time (Algorithm 28.7), and pruning it on held-out rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._estimator.weights import relative
from fastnn.modular._examples import ScaledExamples
from fastnn.modular._tree._credits import Cut, Tree
from fastnn.modular._tree._partitions import Region, find_cut, high_targets

MAX_COPIES = 4.0  # the leaves together never hold more than so many times the rows
STANDARD_ERRORS = 1.0  # by which a subtree must beat its root's own network
OVERFITTING = 0.5  # a training loss under this share of the held-out one


@dataclass(eq=False)
class Node:
    rows: Array
    held: Array
    room: float = MAX_COPIES
    """The factor by which overlaps may still multiply the rows."""
    candidate: int = 0
    part: Any = None
    loss: float = np.inf
    overfits: bool = False
    outputs: Array = field(default_factory=lambda: np.empty(0))
    """The part's, for the held rows."""
    cut: Cut | None = None
    children: list[Node] = field(default_factory=list)


@dataclass
class Grower:
    """The settings are the estimators' own."""

    examples: ScaledExamples
    classes: Array | None
    train: Callable[[Sequence[int], Sequence[Array]], list[Any]]
    """Given places in the repository and rows for each, the fitted parts."""
    ask: Callable[[Any, int, Array], Array]
    """Given a part, its place in the repository and some rows, its outputs."""
    n_candidates: int
    partition: str
    overlap: float
    tol: float
    max_depth: int | None
    min_samples_leaf: int
    n_iter_no_change: int
    rng: np.random.Generator

    def grow(self, rows: Array, held: Array, retrains: bool) -> list[Node]:
        """The nodes, level by level. With no held rows nothing is pruned."""
        root = Node(rows, held)
        for depth in count():
            if depth == self.max_depth and self.n_candidates == 1 and not len(held):
                self._train_leaves(_level(root, depth))  # nothing hangs on how well they do
                break
            unsolved = self._test_compatibility(_level(root, depth))
            if len(held):
                self._give_up(root, depth)
            for node in _level(root, depth):
                if node in unsolved and depth != self.max_depth:
                    self._split(node)
            if not _level(root, depth + 1):
                break
        if len(held):
            self._judge(root, prune=True)
        nodes = [node for level in range(depth + 1) for node in _level(root, level)]
        if retrains:
            self._retrain([node for node in nodes if len(node.held) and not node.children])
        return nodes

    def _train_leaves(self, leaves: list[Node]) -> None:
        parts = self.train([0] * len(leaves), [leaf.rows for leaf in leaves])
        for leaf, part in zip(leaves, parts, strict=True):
            leaf.part = part

    def _retrain(self, leaves: list[Node]) -> None:
        """Learn the held rows too. A part that then does worse on them had an unlucky start."""
        if not leaves:
            return
        regions = [np.union1d(leaf.rows, leaf.held) for leaf in leaves]
        parts = self.train([leaf.candidate for leaf in leaves], regions)
        for leaf, part in zip(leaves, parts, strict=True):
            outputs = self.ask(part, leaf.candidate, leaf.held)
            if self._gains(leaf, outputs).sum() >= 0:
                leaf.part = part

    # Compatibility

    def _test_compatibility(self, nodes: list[Node]) -> set[Node]:
        """Give each node the first candidate that solves it, else its best. Returns the latter."""
        for candidate in range(self.n_candidates):
            if nodes:
                parts = self.train([candidate] * len(nodes), [node.rows for node in nodes])
                trials = zip(nodes, parts, strict=True)
                nodes = [node for node, part in trials if not self._offer(node, candidate, part)]
        return set(nodes)

    def _offer(self, node: Node, candidate: int, part: Any) -> bool:
        """Whether the part solves the node, which keeps it if so or if it is the best yet."""
        rows = np.concatenate([node.rows, node.held])
        outputs, n = self.ask(part, candidate, rows), len(node.rows)
        errors, weights = self._errors(rows, outputs), self._weights(rows)
        samples = [slice(n), slice(n, None)] if len(node.held) else [slice(n)]
        # Beside very heavy rows, a part could get all the others wrong within the plain tolerance.
        tol = (
            self.tol * self.examples.training_set(rows).usual_share
            if self.examples.weights
            else self.tol
        )
        solves = all(np.average(errors[s], weights=weights[s]) <= tol for s in samples)
        squares = self._losses(rows, outputs)
        losses = [float(np.average(squares[s], weights=weights[s])) for s in samples]
        if solves or node.part is None or losses[-1] < node.loss:
            node.candidate, node.part, node.loss = candidate, part, losses[-1]
            node.overfits = losses[0] < OVERFITTING * losses[-1]
            node.outputs = outputs[n:].copy()
        return solves

    def _weights(self, rows: Array) -> Array:
        weights = self.examples.weights
        return np.ones(len(rows)) if weights is None else relative(weights.relative[rows])

    def _losses(self, rows: Array, outputs: Array) -> Array:
        """Each row's mean squared error, against its targets or its class's indicator."""
        y = self.examples.y[rows]
        answers = y if self.classes is None else y[:, None] == self.classes
        return np.square(outputs - answers).mean(axis=1)

    def _gains(self, node: Node, outputs: Array) -> Array:
        """How much better these outputs are than the node's own, for each of its held rows."""
        gains = self._losses(node.held, node.outputs) - self._losses(node.held, outputs)
        return self._weights(node.held) * gains

    def _errors(self, rows: Array, outputs: Array) -> Array:
        if self.classes is None:
            return self._losses(rows, outputs)
        return self.classes[outputs.argmax(axis=1)] != self.examples.y[rows]

    # Splitting and pruning

    def _split(self, node: Node) -> None:
        X, y = self.examples.X[node.rows], self.examples.y[node.rows]
        weights = self._weights(node.rows)
        region = Region(X, high_targets(y, weights) if self.classes is None else y, weights)
        overlap = min(self.overlap, (node.room - 1) / 2)  # leave some room to the levels below
        node.cut = find_cut(region, self.partition, overlap, self.min_samples_leaf, self.rng)
        if node.cut is not None:
            rows = [node.rows[places] for places, _ in node.cut.branches(X)]
            held = [node.held[places] for places, _ in self._held_branches(node)]
            room = node.room * len(X) / sum(map(len, rows))
            node.children = [Node(*side, room) for side in zip(rows, held, strict=True)]

    def _give_up(self, root: Node, depth: int) -> None:
        """Undo the splits whose levels of grace end at this depth with no gain.

        On a hard problem, such as the spirals, the first cuts gain nothing and later ones do. But
        a node that overfits does not lack capacity, so its split must gain at once.
        """
        due = [node for node in _level(root, depth - 1) if node.overfits]
        for node in due + _level(root, depth - self.n_iter_no_change):
            if not self._judge(node, prune=False)[1]:
                _make_leaf(node)

    def _held_branches(self, node: Node) -> list[tuple[Array, Array]]:
        return [] if node.cut is None else [*node.cut.branches(self.examples.X[node.held])]

    def _judge(self, node: Node, prune: bool) -> tuple[Array, bool]:
        """The pruned subtree's outputs for the held rows, and whether it keeps the node's split."""
        if node.children and len(node.held):
            mixed = np.zeros_like(node.outputs)
            for child, (places, credits) in zip(
                node.children, self._held_branches(node), strict=True
            ):
                mixed[places] += credits[:, None] * self._judge(child, prune)[0]
            gains = self._gains(node, mixed)
            if gains.sum() > STANDARD_ERRORS * np.linalg.norm(gains):
                return mixed, True
        if prune:
            _make_leaf(node)
        return node.outputs, False


def _make_leaf(node: Node) -> None:
    node.cut, node.children = None, []


def _level(root: Node, depth: int) -> list[Node]:
    nodes = [root] if depth >= 0 else []
    for _ in range(depth):
        nodes = [child for node in nodes for child in node.children]
    return nodes


def flatten(nodes: Sequence[Node], n_features: int) -> Tree:
    places = {node: place for place, node in enumerate(nodes)}
    children = [[places[child] for child in node.children] or [-1, -1] for node in nodes]
    cuts = [node.cut or Cut(np.zeros(n_features), 0.0, 0.0) for node in nodes]
    return Tree(np.array(children), *map(np.array, zip(*cuts, strict=True)))
