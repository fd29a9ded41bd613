"""Levenberg-Marquardt: Gauss-Newton steps on all the rows, damped until they descend."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastnn._base.tables import require_memory
from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._estimator.loop import Progress
from fastnn._estimator.stopping import StoppingRules
from fastnn._kernels.ops import Cost
from fastnn._rules.network import Network, Targets
from fastnn.deep._curvature import NormalEquations, flatten
from fastnn.deep._gram import cholesky
from fastnn.deep._noise import distinct_examples, is_truth_table, noise_bound

MOST_WEIGHTS = 10_000  # biases included; the matrices of that order take up to 2 GB
# Both are shares of the curvature's largest entry.
FIRST_DAMPING, LEAST_DAMPING = 1e-1, 1e-15
LEAST_SINGLE_DAMPING = 1e-4  # the same, for a step that may be found in float32
# For an automatic decay. Far from a minimum the evidence says little, so it moves gradually.
FIRST_PENALTY, SETTLING, LEAST_CHANGE, MOST_CHANGE = 0.1, 5, 0.05, 3.0
LEAST_DECAY, MOST_DECAY = 1e-14, 1e3
TABLE_PENALTY = 1e-3  # the most for a truth table
NOISE_MARGIN = 1.5  # over a bound that is itself an estimate
# Of the first prior. A curve in one input needs large weights, which in many would fit the noise.
PRECISION_PER_PAIR, MOST_PRECISION = 0.15, 15.0


def require_few_weights(shapes: Sequence[tuple[int, int]]) -> None:
    count = sum((inputs + 1) * units for inputs, units in shapes)
    if count > MOST_WEIGHTS:
        widths = "-".join(map(str, [shapes[0][0], *(units for _, units in shapes)]))
        raise ValueError(
            f'solver="lm" takes at most {MOST_WEIGHTS:,} weights and biases, and this {widths} '
            f"network has {count:,}, whose matrices would need {20 * count**2 / 2**30:,.1f} GiB. "
            'Use smaller hidden_layer_sizes or fewer features, or solver="adam".'
        )
    require_memory(20 * count**2, f'solver="lm" with {count:,} weights')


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
    Use it under `one_thread`, or its bits depend on the threads of BLAS.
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
        coefs, biases = network.coefs, network.intercepts
        self._dtype, self._n_threads, self._n_outputs = (
            engine.dtype,
            engine.n_threads,
            len(biases[-1]),
        )
        self._equations = NormalEquations(engine, feed, targets, network)
        self._is_weight = flatten([*map(np.ones_like, coefs)], [*map(np.zeros_like, biases)])
        self._room = np.empty(len(self._is_weight) ** 2)  # for each Cholesky factor in turn
        self._adapts_from, self._n_rows, self._cost = adapts_from, feed.n_rows, targets.cost
        decay, self._most_noise, self._most_decay = float(weight_decay), math.inf, MOST_DECAY
        if adapts_from is not None:
            penalty, examples = FIRST_PENALTY, distinct_examples(engine, feed, targets)
            if is_truth_table(*examples):
                penalty, self._most_decay = TABLE_PENALTY, TABLE_PENALTY / feed.n_rows
            elif self._cost == Cost.SQUARED_ERROR and (bound := noise_bound(engine, *examples)):
                # Or a slow start passes for noise, and the decay grows until a constant is left.
                self._most_noise = NOISE_MARGIN * bound
                penalty = bound * min(PRECISION_PER_PAIR * feed.n_features**2, MOST_PRECISION)
            decay = decay or penalty / feed.n_rows
        self._rounding = float(np.finfo(engine.dtype).eps)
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
        here = self.point
        gradient, matrix = self._equations(here.weights)
        if self._adapts_from is not None and self.n_moves >= self._adapts_from:
            here = self.point = self._with_likeliest_decay(matrix)
        ridge = here.decay * self._is_weight
        gradient += ridge * here.weights
        diagonal = matrix.diagonal() + ridge
        unit = float(diagonal.max()) or 1.0
        if not math.isfinite(here.objective + unit + gradient.sum()):
            raise ValueError(
                f"The loss or its curvature is too large for {self._dtype}. Scale the data."
            )
        fresh = FIRST_DAMPING * unit
        damping = max(here.damping or fresh, LEAST_DAMPING * unit)
        found = self._search(gradient, matrix, diagonal, damping)
        if found is None and damping > fresh:  # left by other rows, or by a ReLU's corner
            found = self._search(gradient, matrix, diagonal, fresh)
        self.point, self.n_moves = found or here, self.n_moves + (found is not None)
        self.losses.append(self.point.loss)
        return found is not None

    def _search(
        self, gradient: Array, matrix: Array, diagonal: Array, damping: float
    ) -> Point | None:
        """Raise the damping until a step descends, or promises less than rounding would hide."""
        here, growth, coarse = self.point, 2.0, LEAST_SINGLE_DAMPING * diagonal.max()
        while math.isfinite(damping):
            is_coarse = self._dtype == np.float32 and coarse <= damping < 1e30
            root = self._root(matrix, diagonal + damping, np.float32 if is_coarse else np.float64)
            if root is not None:  # or rounding has left it indefinite, which more damping cures
                solve = lapack.spotrs if is_coarse else lapack.dpotrs
                step = solve(root, -gradient, lower=True)[0]
                promised = float(step @ (damping * step - gradient)) / 2
                if promised <= self._rounding * max(here.objective, self._rounding):
                    break
                there = self._visit(here.weights + step, damping, here.decay)
                if there.objective < here.objective:
                    # Nielsen's rule: the more of its promise a step keeps, the less damping.
                    kept = min((here.objective - there.objective) / promised, 1)
                    return there._replace(damping=damping * max(1 - (2 * kept - 1) ** 3, 1 / 3))
            damping, growth = damping * growth, 2 * growth
        return None

    def _root(self, matrix: Array, diagonal: Array, dtype: type) -> Array | None:
        """The lower Cholesky factor of the matrix with another diagonal, if there is one."""
        work: Array = self._room.view(dtype)[: matrix.size].reshape(matrix.shape)
        work[...] = matrix
        work.ravel()[:: len(work) + 1] = diagonal
        return work.T if cholesky(work, self._n_threads) else None

    def _with_likeliest_decay(self, matrix: Array) -> Point:
        """The prior's precision over the noise's, from the number of weights that the rows fix."""
        here = self.point
        root = self._root(matrix, matrix.diagonal() + np.float64(here.decay), np.float64)
        size = float(self._is_weight @ here.weights**2)
        if root is None or not size:
            return here
        inverse = lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
        variances = np.einsum("ij,ij->j", inverse, inverse)
        n_fixed = float(self._is_weight @ (1 - here.decay * variances))
        noise = 1.0
        if not self._cost.is_for_classes:
            n_free = self._n_rows * self._n_outputs - n_fixed
            noise = min(2 * here.loss * self._n_rows / max(n_free, 1), self._most_noise)
        decay = n_fixed * noise / (self._n_rows * size)
        least, most = here.decay / MOST_CHANGE, min(here.decay * MOST_CHANGE, self._most_decay)
        decay = min(max(decay, least, LEAST_DECAY), most)
        if abs(decay / here.decay - 1) < LEAST_CHANGE:  # or the fit would never converge
            return here
        return here._replace(objective=here.loss + decay * size / 2, decay=decay)

    def _visit(self, weights: Array, damping: float, decay: float) -> Point:
        weights = weights.astype(self._dtype).astype(np.float64)  # judge what would be kept
        loss = self._equations.loss(weights)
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
