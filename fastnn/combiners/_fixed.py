"""The six rules that learn nothing."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import NON_NEGATIVE, NONE, Allowed
from fastnn._base.types import Array
from fastnn._engine.columns import apply, log, reduce, share, softmax
from fastnn._estimator.declarations import declared, setting
from fastnn._kernels.ops import Buffer, Function, Reduction, Sharing
from fastnn.combiners._base import Combiner, Outputs

TIE_BREAK = 1e-9  # of a vote


class FixedRule(Combiner):
    learns = False


def _are_weights(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
    return is_list and all(map(NON_NEGATIVE.accepts, value)) and any(value)


WEIGHTS = Allowed(_are_weights, "a list of numbers of at least 0, not all 0") | NONE


@declared
class WeightedRule(FixedRule):
    weights: Any = setting(
        default=None,
        kw_only=False,
        allowed=WEIGHTS,
        help="One for each member. Only their ratios matter; by default they are equal.",
    )
    _is_abstract = True
    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {"weights": None}
    _predicts_from = ("weights",)

    def _member_weights(self, n_members: int) -> Array:
        """Those of so many members, with a mean of 1."""
        self._check_settings()
        given = np.ones(n_members) if self.weights is None else np.array(self.weights, np.float64)
        if len(given) != n_members:
            raise ValueError(f"weights has {len(given)} numbers, for {n_members} members.")
        return (relative := given / given.max()) / relative.mean()

    def _total(self, outputs: Outputs, values: Buffer) -> Buffer:
        if self.weights is not None:
            values = values * outputs.for_each_column(self._member_weights(outputs.n_members))
        return outputs.reduce(Reduction.SUM, values)

    def _mean(self, outputs: Outputs) -> Buffer:
        return self._total(outputs, outputs.values) / outputs.n_members


@declared
class Sum(WeightedRule):
    """The mean of the members' probabilities or predictions."""

    regresses = True

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        return self._mean(outputs)


@declared
class Product(WeightedRule):
    """The normalised product. If every class gets a zero, those that get the fewest remain.

    Any `weights` are powers, once they are scaled to a mean of 1.
    """

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        return softmax(self._total(outputs, log(outputs.values)))


@declared
class Min(FixedRule):
    """Each class's least probability, normalised. The mean stands in if all of those are zero."""

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        return outputs.probabilities(outputs.reduce(Reduction.MIN))


@declared
class Max(FixedRule):
    """Each class's greatest probability, normalised."""

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        return share(outputs.reduce(Reduction.MAX), Sharing.PROPORTION)


@declared
class Median(FixedRule):
    """The median prediction, or the normalised medians. The mean stands in if all are zero."""

    regresses = True

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        medians = outputs.reduce(Reduction.MEDIAN)
        return outputs.probabilities(medians) if classifies else medians


@declared
class MajorityVote(WeightedRule):
    """Each class's share of the votes. A tie goes to the higher mean probability."""

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        votes, mean = self._total(outputs, outputs.votes()), self._mean(outputs)
        if (dtype := votes.step.dtype) == np.float64:
            return share(TIE_BREAK * mean + votes, Sharing.PROPORTION)
        # Only an export is in float32, which would round that away. So the winner alone gains.
        rounding = 2 * outputs.n_members * float(np.finfo(dtype).eps)
        leads = apply(Function.STEP, votes - reduce(votes, Reduction.MAX) + rounding)
        winner = share(leads * mean + leads, Sharing.WINNER)
        return share(4 * rounding * winner + votes, Sharing.PROPORTION)
