"""The six rules that learn nothing."""

from __future__ import annotations

import numpy as np

from fastnn._engine.columns import log, share, softmax
from fastnn._estimator.declarations import declared
from fastnn._kernels.ops import Buffer, Reduction, Sharing
from fastnn.combiners._base import Combiner, Outputs

TIE_BREAK = 1e-9  # of a vote


class FixedRule(Combiner):
    learns = False


@declared
class Sum(FixedRule):
    """The mean of the members' probabilities or predictions."""

    regresses = True

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        return outputs.mean()


@declared
class Product(FixedRule):
    """The normalised product. If every class gets a zero, those that get the fewest remain."""

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        return softmax(outputs.reduce(Reduction.SUM, log(outputs.values)))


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
class MajorityVote(FixedRule):
    """Each class's share of the votes. A tie goes to the higher mean probability."""

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        votes, mean = outputs.reduce(Reduction.SUM, outputs.votes()), outputs.mean()
        if (dtype := votes.step.dtype) == np.float64:
            return share(TIE_BREAK * mean + votes, Sharing.PROPORTION)
        # Only an export is in float32, which would round that away. So the winner alone gains.
        winner = share(0.5 * mean + votes, Sharing.WINNER)
        least = 4 * outputs.n_members * float(np.finfo(dtype).eps)
        return share(least * winner + votes, Sharing.PROPORTION)
