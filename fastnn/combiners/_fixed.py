"""The six rules that learn nothing."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import softmax

from fastnn._base.types import Array
from fastnn._estimator.declarations import declared
from fastnn.combiners._base import Combiner, safe_log

TIE_BREAK = 1e-9  # of a vote


class FixedRule(Combiner):
    learns = False


@declared
class Sum(FixedRule):
    """The mean of the members' probabilities or predictions."""

    regresses = True

    def _combine(self, outputs: Array, X: Any) -> Array:
        return outputs.mean(axis=1)


@declared
class Product(FixedRule):
    """The normalised product. If every class gets a zero, those that get the fewest remain."""

    def _combine(self, outputs: Array, X: Any) -> Array:
        return softmax(safe_log(outputs).sum(axis=1), axis=1)


@declared
class Min(FixedRule):
    """Each class's least probability, normalised. The mean stands in if all of those are zero."""

    def _combine(self, outputs: Array, X: Any) -> Array:
        return outputs.min(axis=1)


@declared
class Max(FixedRule):
    """Each class's greatest probability, normalised."""

    def _combine(self, outputs: Array, X: Any) -> Array:
        return outputs.max(axis=1)


@declared
class Median(FixedRule):
    """The median prediction, or the normalised medians. The mean stands in if all are zero."""

    regresses = True

    def _combine(self, outputs: Array, X: Any) -> Array:
        return np.median(outputs, axis=1)


@declared
class MajorityVote(FixedRule):
    """Each class's share of the votes. A tie goes to the higher mean probability."""

    def _combine(self, outputs: Array, X: Any) -> Array:
        votes = outputs.argmax(axis=2)[:, :, None] == np.arange(outputs.shape[2])
        return votes.sum(axis=1) + TIE_BREAK * outputs.mean(axis=1)
