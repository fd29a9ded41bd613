"""The random numbers of a fitted model's calls, and what those have found out."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._estimator.kept import kept_by
from fastnn._estimator.seeds import draw_seed

DRAWS, KNOWN = "draws", "known"


class Draws:
    """Without a `random_state`, they follow from the model's seed."""

    seed_: Any
    n_draws_: Any
    backend: Any
    precision: Any

    def _begin_draws(self) -> None:
        self.n_draws_ = 0
        kept_by(self).pop(DRAWS, None)

    def _count_draw(self) -> int:
        """It counts apart from `n_draws_`, which a `partial_fit` beside it would put back."""
        counter = kept_by(self).setdefault(DRAWS, itertools.count(self.n_draws_ + 1))
        self.n_draws_ = number = next(counter)
        return number

    def _sampler(self, random_state: Any) -> np.random.Generator:
        """For a call that draws anew each time."""
        if random_state is not None:
            return self._repeatable(random_state)
        return np.random.default_rng([self.seed_, self._count_draw()])

    def _repeatable(self, random_state: Any) -> np.random.Generator:
        """For a call that gives the same answer each time."""
        return np.random.default_rng(
            [self.seed_, 0, 2] if random_state is None else draw_seed(random_state)
        )

    def _known_of(self, *arrays: Array) -> dict[Any, Any]:
        """What has been found out about these arrays, which a fit or their owner may change."""
        placement = self.seed_, self.backend, self.precision, [own.strides for own in arrays]
        copies, known = kept_by(self).get(KNOWN, (None, {}))
        if copies != [placement, *(array.ravel("K").data for array in arrays)]:
            copies, known = [placement, *(bytearray(array.ravel("K")) for array in arrays)], {}
            kept_by(self)[KNOWN] = copies, known
        return known
