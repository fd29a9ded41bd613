"""Learned combiners that treat every input alike."""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls

from fastnn._base.checks import FLAG, NON_NEGATIVE
from fastnn._base.types import Array
from fastnn._engine.columns import apply, log, reduce, softmax
from fastnn._engine.dense import Dense
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._kernels.ops import Buffer, Function, Reduction
from fastnn.combiners._base import Combiner, Evidence, Outputs, safe_log

RIDGE = 1e-10  # of a member's own error: enough for identical members to share a weight


@declared
class BayesianFusion(Combiner):
    """The posterior given the members' votes, taken as independent within each class."""

    smoothing: float = setting(
        default=1.0,
        kw_only=False,
        allowed=NON_NEGATIVE,
        help="Rows added to each class, spread evenly over the votes. Unless it is 0, the "
        "members are taken to be as accurate on a class of one row or none as on the other "
        "classes.",
    )

    priors_ = fitted(f.floats("columns"), "Each class's share of the weight.")
    confusions_ = fitted(
        f.floats("members", "columns", "columns"),
        "The probability of each vote (the last axis) given the true class.",
    )

    _predicts_from = "priors_", "confusions_"

    def _learn(self, evidence: Evidence) -> None:
        _, n_members, n_classes = evidence.outputs.shape
        counts = np.full((n_members, n_classes, n_classes), self.smoothing / n_classes)
        truth, votes = evidence.answers.argmax(axis=1), evidence.outputs.argmax(axis=2)
        np.add.at(counts, (np.arange(n_members), truth[:, None], votes), evidence.weights[:, None])
        totals = counts.sum(axis=2, keepdims=True)
        self.confusions_ = counts / np.where(totals, totals, 1)
        self.priors_ = np.average(evidence.answers, axis=0, weights=evidence.weights)
        if self.smoothing and n_classes > 1:
            self._stand_in_for_scarce_classes(truth, votes, evidence.weights)

    def _stand_in_for_scarce_classes(self, truth: Array, votes: Array, weights: Array) -> None:
        """A class's only row was held out from members that therefore did not know the class.

        With its flat confusions it would win split votes, and with no row it would never win.
        """
        n_classes = len(self.priors_)
        sizes = np.bincount(truth, minlength=n_classes)
        weights = weights * (sizes[truth] > 1)
        right = weights @ (votes == truth[:, None]) + self.smoothing / n_classes
        accuracies = right[:, None, None] / (weights.sum() + self.smoothing)
        usual = np.where(np.eye(n_classes), accuracies, (1 - accuracies) / (n_classes - 1))
        self.confusions_[:, sizes < 2] = usual[:, sizes < 2]
        self.priors_[sizes == 0] = 1 / len(truth)
        self.priors_ /= self.priors_.sum()

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        by_vote = safe_log(self.confusions_).swapaxes(1, 2).reshape(-1, outputs.width)
        votes = outputs.votes()
        return softmax(Dense(by_vote, safe_log(self.priors_))(votes.step, votes))


@declared
class DempsterShafer(Combiner):
    """Dempster's rule, on probabilities that are discounted by each member's reliability.

    A member of reliability r puts the mass r p on each class, and 1 - r on the set of them all.
    What the rule leaves on that set is shared evenly. Under total conflict, where the rule is
    undefined, the classes that the fewest members rule out remain.
    """

    reliabilities_ = fitted(
        f.floats("members"),
        "The r in [0, 1] for which r p + (1 - r) / n_classes has the least squared error. "
        "For a member that only votes, that is its accuracy, rescaled so that a uniform "
        "guess has 0.",
    )

    _predicts_from = ("reliabilities_",)

    def _learn(self, evidence: Evidence) -> None:
        outputs, answers, weights, *_ = evidence
        claims = outputs - 1 / outputs.shape[2]
        borne_out = weights @ np.einsum("nmc,nc->nm", claims, answers)
        claimed = weights @ np.square(claims).sum(axis=2)
        self.reliabilities_ = np.clip(borne_out / np.where(claimed, claimed, 1), 0, 1)

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        # Commonalities multiply. A class's is its own mass plus that of the whole set.
        doubts = 1 - self.reliabilities_
        trust, doubt = map(outputs.for_each_column, (self.reliabilities_, doubts))
        classes = outputs.reduce(Reduction.SUM, log(outputs.values * trust + doubt))
        largest = reduce(classes, Reduction.MAX)
        whole = apply(Function.EXP, float(safe_log(doubts).sum()) - largest)
        masses = apply(Function.EXP, classes - largest) - whole * (1 - 1 / outputs.width)
        return outputs.probabilities(masses)


@declared
class LinearWeights(Combiner):
    """The weights of sum 1 that give the least squared error."""

    nonnegative: bool = setting(
        default=True,
        kw_only=False,
        allowed=FLAG,
        help="If False, the weights are proportional to C⁻¹1, where C holds the mean products of"
        " the members' errors. A negative probability is then raised to zero.",
    )

    weights_ = fitted(f.floats("members"), "They sum to 1.")

    regresses = True
    _predicts_from = ("weights_",)

    def _learn(self, evidence: Evidence) -> None:
        errors = evidence.errors * np.sqrt(evidence.weights)[:, None, None]
        products = np.tensordot(errors, errors, axes=([0, 2], [0, 2]))
        sizes = np.sqrt(products.diagonal())
        if not sizes.all():
            self.weights_ = (sizes == 0) / np.sum(sizes == 0)
            return
        # In units of each member's error, so that a wild member does not blur the rest.
        root = np.linalg.cholesky(products / np.outer(sizes, sizes) + RIDGE * np.eye(len(sizes)))
        units = sizes.min() / sizes
        # The least of w'Cw - 2 sum(w) lies along the least of w'Cw with sum(w) = 1.
        target = np.linalg.solve(root, units)
        found = nnls(root.T, target)[0] if self.nonnegative else np.linalg.solve(root.T, target)
        self.weights_ = found * units / (found @ units)

    def _combine(self, outputs: Outputs, classifies: bool) -> Buffer:
        merged = outputs.reduce(
            Reduction.SUM, outputs.values * outputs.for_each_column(self.weights_)
        )
        return outputs.probabilities(merged) if classifies else merged
