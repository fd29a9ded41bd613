"""The self-generating classifier and regressor."""

from __future__ import annotations

from fastnn._estimator.declarations import declared, setting
from fastnn.modular._base import ModularClassifier, ModularRegressor
from fastnn.modular._tree._model import SelfGeneratingTree


@declared
class SelfGeneratingClassifier(SelfGeneratingTree, ModularClassifier):
    """A tree that cuts the input space into overlapping regions until a network solves each.

    The tree grows a level at a time, and a level's networks are trained together, by Adam. The
    cuts are made, and the leaves learn, on the scaled rows.
    """


@declared
class SelfGeneratingRegressor(SelfGeneratingTree, ModularRegressor):
    """A tree of networks for real targets, whose overlaps make its prediction continuous."""

    partition: str = setting(
        default="fisher",
        help="As in `SelfGeneratingClassifier`. The first two take the rows below and above a "
        "region's mean target as its classes.",
    )
    tol: float = setting(
        default=0.001,
        help="The mean squared error that solves a region, as a share of the variance of all of y.",
    )
