"""L-BFGS from a metric that changes on the way, which SciPy's cannot do (Nocedal and Wright, 7.2).

With EM's curvature for that metric, a first step is close to an iteration of EM. Later ones also
learn what EM leaves out, which is how the responsibilities move (Jamshidian and Jennrich, 1997).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsv

from fastnn._base.types import Array

MEMORY = 12
SUFFICIENT = 1e-4  # of the gain that the slope promises
SHORTENING, MOST_TRIES = 0.3, 20
ROUNDING = 1e-13  # of the loss

Loss = Callable[[Array], tuple[float, Array]]
Preconditioner = Callable[[Array], Array]


class Point(NamedTuple):
    vector: Array
    loss: float
    gradient: Array
    steps: Array
    changes: Array
    """A row for each of the last steps, and for what it did to the gradient."""

    @classmethod
    def at(cls, vector: Array, loss: Loss) -> Point:
        return cls(vector, *loss(vector), *np.empty((2, 0, len(vector))))

    @np.errstate(over="ignore", invalid="ignore")
    def next(self, loss: Loss, metric: Preconditioner) -> Point:
        """A lower point, or else this one with no memory of the way here."""
        step = -self._newton(metric)
        for _ in range(MOST_TRIES):
            if not (promised := -step @ self.gradient) > ROUNDING * abs(self.loss):
                break
            value, gradient = loss(vector := self.vector + step)
            if value <= self.loss - SUFFICIENT * promised:
                if not step @ (change := gradient - self.gradient) > 0:
                    return Point(vector, value, gradient, self.steps, self.changes)
                steps = np.concatenate([self.steps[1 - MEMORY :], step[None]])
                changes = np.concatenate([self.changes[1 - MEMORY :], change[None]])
                return Point(vector, value, gradient, steps, changes)
            step = SHORTENING * step
        return self._replace(steps=self.steps[:0], changes=self.changes[:0])

    def _newton(self, metric: Preconditioner) -> Array:
        """The two loops of the recursion, each as a triangular system."""
        steps, changes = self.steps, self.changes
        if not len(steps):
            return metric(self.gradient)
        products = steps @ changes.T
        first = dtrsv(products, steps @ self.gradient)
        scale = products[-1, -1] / (changes[-1] @ metric(changes[-1]))
        inner = scale * metric(self.gradient - first @ changes)
        second = dtrsv(products, products.diagonal() * first - changes @ inner, trans=1)
        return inner + second @ steps
