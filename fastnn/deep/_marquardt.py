"""Levenberg-Marquardt: Gauss-Newton steps on all the rows, damped until they descend."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, blas, cho_factor, cho_solve, lapack
from scipy.special import expit, softmax

from fastnn._base.pools import one_thread
from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._estimator.holdout import LossMeter
from fastnn._estimator.loop import Progress
from fastnn._estimator.stopping import StoppingRules
from fastnn._kernels.ops import Cost
from fastnn._rules.jacobian import Factors
from fastnn._rules.network import Network, Targets

MOST_WEIGHTS = 5000  # biases included; two matrices of that order take 400 MB
CHUNK_ELEMENTS = 2**20  # of the Jacobian
# Both are shares of the curvature's largest entry.
FIRST_DAMPING, LEAST_DAMPING = 1e-1, 1e-15
# For an automatic decay. Far from a minimum the evidence says little, so it moves gradually.
FIRST_PENALTY, SETTLING, LEAST_CHANGE, MOST_CHANGE = 0.1, 5, 0.05, 3.0
LEAST_DECAY, MOST_DECAY = 1e-14, 1e3


def require_few_weights(shapes: Sequence[tuple[int, int]]) -> None:
    count = sum((inputs + 1) * units for inputs, units in shapes)
    if count > MOST_WEIGHTS:
        widths = "-".join(map(str, [shapes[0][0], *(units for _, units in shapes)]))
        raise ValueError(
            f'solver="lm" takes at most {MOST_WEIGHTS:,} weights and biases, and this {widths} '
            f"network has {count:,}, whose matrices would need {16 * count**2 / 2**30:,.1f} GiB. "
            'Use smaller hidden_layer_sizes or fewer features, or solver="adam".'
        )


def flatten(coefs: Sequence[Array], intercepts: Sequence[Array]) -> Array:
    """One float64 vector. A layer's biases follow its weights, as if for one more input."""
    layers = zip(coefs, intercepts, strict=True)
    return np.concatenate([part.ravel() for layer in layers for part in layer], dtype=np.float64)


def assign(network: Network, vector: Array) -> None:
    """The inverse of `flatten`, in place."""
    for layer in zip(network.coefs, network.intercepts, strict=True):
        for part in layer:
            part[...], vector = vector[: part.size].reshape(part.shape), vector[part.size :]


class NormalEquations:
    """The mean loss's gradient and Gauss-Newton matrix, at the network's present weights.

    The matrix is the mean of Jᵀ H J, where J is the Jacobian of a row's outputs, and H is the
    Hessian of its weighted cost in them.
    """

    def __init__(self, engine: Engine, feed: Feed, targets: Targets, network: Network) -> None:
        self._engine, self._feed = engine, feed
        self._size = len(flatten(network.coefs, network.intercepts))
        per_row = self._size * len(network.intercepts[-1])
        self._chunk_rows = min(max(CHUNK_ELEMENTS // per_row, 1), feed.n_rows)
        self._factors = Factors.empty(network, targets, self._chunk_rows)
        program = engine.record(feed, self._factors, self._chunk_rows)
        self._machine = engine.backend.assemble(program)

    def __call__(self) -> tuple[Array, Array]:
        """Only the matrix's upper triangle is filled."""
        gradient, matrix = np.zeros(self._size), np.zeros((self._size, self._size), order="F")
        factors, share = self._factors, 1 / self._feed.n_rows
        self._machine.load()
        for n in self._engine.run_in_chunks(self._machine, self._feed, self._chunk_rows):
            outputs, errors, weights = (
                array[:n].astype(np.float64)
                for array in (factors.outputs, factors.errors, factors.weights)
            )
            root, start = np.empty((outputs.shape[1], n, self._size)), 0
            for inputs, slopes in zip(factors.inputs, factors.slopes, strict=True):
                x, slopes = np.c_[inputs[:n], np.ones(n)], slopes[:, :n].astype(np.float64)
                layer = slice(start, start := start + x.shape[1] * slopes.shape[2])
                gradient[layer] += share * (x.T @ np.einsum("rk,krj->rj", errors, slopes)).ravel()
                slopes = np.sqrt(weights) * _times_root(factors.targets.cost, outputs, slopes)
                block = root[:, :, layer].reshape(*root.shape[:2], x.shape[1], -1)  # a view
                np.einsum("ri,krj->krij", x, slopes, out=block)
            matrix = blas.dsyrk(share, root.reshape(-1, self._size).T, 1, matrix, overwrite_c=True)
        return gradient, matrix


def _times_root(cost: Cost, outputs: Array, slopes: Array) -> Array:
    """R @ slopes along the outputs, for an R with RᵀR the Hessian of each row's cost."""
    if cost in (Cost.SQUARED_ERROR, Cost.HUBER):  # whose curvature is at most 1
        return slopes
    logits = outputs.T[:, :, None]
    if cost == Cost.POISSON:
        return np.exp(logits / 2) * slopes
    if cost == Cost.CROSS_ENTROPY:
        return np.sqrt(expit(logits) * expit(-logits)) * slopes
    p = softmax(logits, axis=0)  # diag(p) - ppᵀ is the covariance under p
    return np.sqrt(p) * (slopes - (p * slopes).sum(axis=0))


class Point(NamedTuple):
    weights: Array
    loss: float
    objective: float
    """The loss and the weight penalty."""
    damping: float
    """What the next iteration tries first; 0 to let it choose."""
    decay: float


class Marquardt:
    """Tries weights on a copy of the network. `point` only ever moves to a lower objective.

    After `adapts_from` moves, each iteration first sets the decay by the evidence (MacKay, 1992).
    """

    checkpointed = "state", "losses", "n_moves"

    def __init__(
        self,
        engine: Engine,
        feed: Feed,
        targets: Targets,
        network: Network,
        weight_decay: float,
        damping: float = 0.0,
        adapts_from: int | None = None,
    ) -> None:
        coefs, biases = [W.copy() for W in network.coefs], [b.copy() for b in network.intercepts]
        self._trial, self._dtype = replace(network, coefs=coefs, intercepts=biases), engine.dtype
        self._equations = NormalEquations(engine, feed, targets, self._trial)
        self._measure = LossMeter(engine, feed, targets, self._trial)
        self._is_weight = flatten([*map(np.ones_like, coefs)], [*map(np.zeros_like, biases)])
        self._adapts_from, self._n_rows, self._cost = adapts_from, feed.n_rows, targets.cost
        decay = float(weight_decay) or (adapts_from is not None) * FIRST_PENALTY / feed.n_rows
        with one_thread():
            self.point = self._visit(flatten(coefs, biases), damping, decay)
        self.losses: list[float] = []
        self.n_moves = 0

    @property
    def state(self) -> tuple[Any, ...]:
        return self.point

    @state.setter
    def state(self, fields: Sequence[Any]) -> None:
        self.point = Point(*fields)

    @np.errstate(over="ignore", invalid="ignore")
    def iterate(self) -> bool:
        """Take a step, and return whether there was one to take."""
        with one_thread():
            here = self.point
            assign(self._trial, here.weights)
            gradient, matrix = self._equations()
            if self._adapts_from is not None and self.n_moves >= self._adapts_from:
                here = self.point = self._with_likeliest_decay(matrix)
            gradient += here.decay * self._is_weight * here.weights
            matrix[np.diag_indices_from(matrix)] += here.decay * self._is_weight
            unit = float(matrix.diagonal().max()) or 1.0
            if not np.isfinite([here.objective, unit, *gradient]).all():
                raise ValueError(
                    f"The loss or its curvature is too large for {self._dtype}. Scale the data."
                )
            fresh = FIRST_DAMPING * unit
            damping = max(here.damping or fresh, LEAST_DAMPING * unit)
            found = self._search(gradient, matrix, damping)
            if found is None and damping > fresh:  # left by other rows, or by a ReLU's corner
                found = self._search(gradient, matrix, fresh)
        self.point, self.n_moves = found or here, self.n_moves + (found is not None)
        self.losses.append(self.point.loss)
        return found is not None

    def _search(self, gradient: Array, matrix: Array, damping: float) -> Point | None:
        """Raise the damping until a step descends, or promises less than rounding would hide."""
        here, growth, work = self.point, 2.0, np.empty_like(matrix)
        rounding = float(np.finfo(self._dtype).eps)
        while math.isfinite(damping):
            work[...] = matrix
            work[np.diag_indices_from(work)] += damping
            try:
                factor = cho_factor(work, overwrite_a=True, check_finite=False)
            except LinAlgError:
                pass  # rounding has left it indefinite, which more damping cures
            else:
                step = -cho_solve(factor, gradient, check_finite=False)
                promised = float(step @ (damping * step - gradient)) / 2
                if promised <= rounding * max(here.objective, rounding):
                    break
                there = self._visit(here.weights + step, damping, here.decay)
                if there.objective < here.objective:
                    # Nielsen's rule: the more of its promise a step keeps, the less damping.
                    kept = min((here.objective - there.objective) / promised, 1)
                    return there._replace(damping=damping * max(1 - (2 * kept - 1) ** 3, 1 / 3))
            damping, growth = damping * growth, 2 * growth
        return None

    def _with_likeliest_decay(self, matrix: Array) -> Point:
        """The prior's precision over the noise's, from the number of weights that the rows fix."""
        here, work = self.point, matrix.copy(order="F")
        work[np.diag_indices_from(work)] += here.decay
        root, failed = lapack.dpotrf(work, overwrite_a=True)
        size = float(self._is_weight @ here.weights**2)
        if failed or not size:
            return here
        inverse = lapack.dtrtri(root, overwrite_c=True)[0]
        n_fixed = float(
            self._is_weight @ (1 - here.decay * np.einsum("ij,ij->i", inverse, inverse))
        )
        noise = 1.0
        if not self._cost.is_for_classes:
            n_free = self._n_rows * len(self._trial.intercepts[-1]) - n_fixed
            noise = 2 * here.loss * self._n_rows / max(n_free, 1)
        decay = n_fixed * noise / (self._n_rows * size)
        decay = min(
            max(decay, here.decay / MOST_CHANGE, LEAST_DECAY), here.decay * MOST_CHANGE, MOST_DECAY
        )
        if abs(decay / here.decay - 1) < LEAST_CHANGE:  # or the fit would never converge
            return here
        return here._replace(objective=here.loss + decay * size / 2, decay=decay)

    def _visit(self, weights: Array, damping: float, decay: float) -> Point:
        weights = weights.astype(self._dtype).astype(np.float64)  # judge what would be kept
        assign(self._trial, weights)
        loss = self._measure()
        objective = loss + decay * float(self._is_weight @ weights**2) / 2
        return Point(weights, loss, objective, damping, decay)


@dataclass
class MarquardtSolver:
    method: Marquardt
    stopping: StoppingRules
    catch_up: Callable[[], None]
    """Brings the model up to date."""
    max_iter: int
    is_stopped: bool = False

    checkpointed = "method", "stopping", "is_stopped"

    @property
    def is_finished(self) -> bool:
        return self.is_stopped or len(self.method.losses) >= self.max_iter

    @property
    def progress(self) -> Progress:
        done = len(self.method.losses)
        total = done if self.is_stopped else self.max_iter
        return Progress(done, total, done, self.method.point.loss)

    def advance(self, report: Callable[[], None]) -> None:
        moved = self.method.iterate()
        self.catch_up()
        # Under weight decay the loss alone may rise while the fit improves.
        self.is_stopped = self.stopping.says_stop(self.method.point.objective) or not moved
