"""A modular network whose task is decomposed by clustering (Santos, Alexandre, Marques de Sá)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_regressor

from fastnn._base.checks import NONE, one_of
from fastnn._base.types import Array
from fastnn._engine.columns import share, weighted_sum
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.fields import need
from fastnn._estimator.kept import Question
from fastnn._kernels.ops import Buffer, Sharing
from fastnn._rules.settings import CLASSIFIER, SIZES
from fastnn.modular._base import CHOSEN_PENALTY, ModularClassifier, is_network
from fastnn.modular._examples import ScaledExamples
from fastnn.modular._foreign import is_foreign
from fastnn.modular._member_checks import CLUSTERER, MEMBER, need_member, need_members
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._regions import (
    best_start,
    enough_distinct,
    find_regions,
    make_clusterer,
    nearest_rows,
    rows_to_cluster,
)
from fastnn.modular._rows import Rows
from fastnn.modular._scaled import on_own_rows, wrapped_clusterer


@declared
class ClusteredModularClassifier(ModularClassifier):
    """An expert for each cluster of the rows, and a gate that learns the clusters.

    With LEGClust this is EC-MNN, with k-means K-MNN, and with spectral clustering S-MNN. All the
    parts learn from the scaled rows. The built-in networks are trained together, by Adam.
    """

    n_experts: int | None = setting(
        default=None,
        kw_only=False,
        help="By default as many as `experts` lists, or as a given clusterer finds, or else 2. "
        "With 1 this is a single network.",
    )
    clusterer: Any = setting(
        default="legclust",
        help="A clusterer is cloned. Rows that it calls noise go with their nearest. So do the "
        'rest of the rows when "legclust" or "spectral" has been given a sample of 10,000.',
    )
    hidden_layer_sizes: Sequence[int] | int = setting(
        default=(64,), help="For the networks that `experts` and `gate` leave open."
    )
    experts: Any = setting(
        default=None,
        help="Hidden units or a classifier for every cluster; or one entry per cluster, from the"
        " largest down: a network's hidden layer sizes, a classifier or None.",
    )
    gate: Any = setting(
        default=None,
        allowed=SIZES | CLASSIFIER | NONE,
        help="The gate's hidden layer sizes, or a classifier to clone.",
    )
    gating: str = setting(
        default="soft",
        allowed=one_of("soft", "hard"),
        help="Mix the experts by the gate's probabilities, or take its top expert as the paper "
        "does.",
    )

    experts_ = fitted(
        f.list_of(MEMBER, "experts"),
        "Each takes X as the model does, and knows the classes of its cluster. A network is"
        " a `DeepClassifier`, a cluster of one class has a `DummyClassifier`, and any other"
        " classifier is the `estimator_` of a wrapper that scales the rows for it.",
    )
    gate_ = fitted(MEMBER, "Its classes are places in `experts_`.")
    clusterer_ = fitted(
        f.maybe(wrapped_clusterer),
        "In such a wrapper. None if one expert was asked for, or all rows are equal.",
    )
    regions_ = fitted(
        f.integers("rows", least=-1, below="experts"),
        "Each training row's expert, or -1 if its weight was zero.",
    )
    penalty_ = CHOSEN_PENALTY
    _predicts_from = "experts_", "gate_", "gating", "classes_"
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {
        "clusterer_": f.maybe(CLUSTERER)
    }

    def gate_weights(self, X: Any) -> Array:
        """Each expert's share in each row's prediction.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, len(experts_))
        """
        return self._answer(Question("_record_shares"), X)

    def _n_dense_rows(self, y: Array) -> int:
        return 0 if self.n_experts == 1 else len(y)

    def _fit(
        self, examples: ScaledExamples, rng: np.random.Generator, trainer: MemberTrainer
    ) -> None:
        is_listed = isinstance(self.experts, list | tuple)
        n_experts = len(self.experts) if is_listed else self.n_experts
        if self.n_experts not in (None, n_experts):
            raise ValueError(f"n_experts is {self.n_experts}, but experts lists {n_experts}.")
        regions = self._cluster(examples.X, n_experts, rng)
        self.regions_ = np.full(len(examples.is_kept), -1)
        self.regions_[examples.is_kept] = regions

        count = regions.max() + 1  # a clusterer may find fewer than it is asked for
        designs = [*(self.experts[:count] if is_listed else [self.experts] * count), self.gate]
        if any(is_foreign(design) and is_regressor(design) for design in designs):
            raise ValueError("The experts and the gate must be classifiers, not regressors.")
        held, nearest = examples.validation, self._nearest_regions(examples, regions)
        binned = self._with_bins(examples)
        sources = [binned if is_network(design) else examples for design in designs[:-1]]
        training_sets = [
            source.training_set(
                np.flatnonzero(regions == region), np.flatnonzero(nearest == region)
            )
            for region, source in enumerate(sources)
        ]
        routes = examples._replace(y=regions, validation=held._replace(y=nearest) if held else None)
        # Clusters are clean classes, so the gate's penalty matters little.
        *experts, gate = self._fit_parts(
            designs, [*training_sets, routes.training_set()], rng, trainer, easy=[count]
        )
        pairs = zip(experts, sources, strict=True)
        self.experts_ = [on_own_rows(part, self, scaler=source.scaler) for part, source in pairs]
        self.gate_ = on_own_rows(gate, self)
        self.clusterer_ = on_own_rows(self.clusterer_, self)

    def _nearest_regions(self, examples: ScaledExamples, regions: Array) -> Array:
        """For each validation row, that of its nearest training row."""
        held = examples.validation
        if held is None or not regions.any():
            return np.zeros(len(held.y) if held else 0, np.intp)
        return regions[nearest_rows(held.X.dense(), examples.X.dense())]

    def _cluster(self, rows: Rows, n_experts: int | None, rng: np.random.Generator) -> Array:
        if n_experts == 1:
            self.clusterer_ = None
            return np.zeros(len(rows), np.intp)
        X = rows.dense()
        distinct = enough_distinct(X, self.clusterer, n_experts)
        self.clusterer_ = make_clusterer(
            self.clusterer, n_experts, len(X), len(distinct), rng, **self._placement
        )
        if self.clusterer_ is not None and self.clusterer == "kmeans":
            with best_start(self.clusterer_, X, rng):
                return find_regions(self.clusterer_, X)
        return find_regions(self.clusterer_, X, rows_to_cluster(self.clusterer, distinct, rng))

    @property
    def _parts(self) -> list[Any]:
        return [*self.experts_, self.gate_]

    def _record_shares(self, forward: Forward, feed: Feed) -> Buffer:
        shares = self._record_parts(forward, feed, [self.gate_], np.arange(len(self.experts_)))
        return share(shares, Sharing.WINNER) if self.gating == "hard" else shares

    def _record_estimate(self, forward: Forward, feed: Feed) -> Buffer:
        outputs = self._record_parts(forward, feed, self.experts_, self.classes_)
        return weighted_sum(*forward.together(self._record_shares(forward, feed), outputs))

    def _upgrade_fitted_format_1(self) -> None:
        parts = *self.experts_, self.gate_, self.clusterer_
        *self.experts_, self.gate_, self.clusterer_ = (on_own_rows(part, self) for part in parts)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        need_members(self, "experts_", self.experts_)
        places = set(range(len(self.experts_)))
        need_member("gate_", self.gate_, self.n_features_in_, places, 0)
        if self.clusterer_ is not None:
            fits = self.clusterer_.n_features_in_ == self.n_features_in_
            need(fits, "clusterer_ has other features.")
