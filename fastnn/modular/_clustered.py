"""A modular network whose task is decomposed by clustering (Santos, Alexandre, Marques de Sá)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from fastnn._base.tables import distinct_rows
from fastnn._base.types import Array, Table
from fastnn.modular._base import ModularClassifier, ScaledExamples
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._regions import find_regions, make_clusterer, rows_to_cluster
from fastnn.modular._rows import Rows
from fastnn.modular._scaled import on_own_rows


class ClusteredModularClassifier(ModularClassifier):
    """An expert for each cluster of the rows, and a gate that learns the clusters.

    With LEGClust this is EC-MNN, with k-means K-MNN, and with spectral clustering S-MNN. All the
    parts learn from the scaled rows. The built-in networks are trained together, by Adam.

    Parameters
    ----------
    n_experts : int, optional
        By default as many as `experts` lists, or as a given clusterer finds, or else 2. With 1
        this is a single network.
    clusterer : {"legclust", "kmeans", "spectral"} or a clusterer, default="legclust"
        A clusterer is cloned. Rows that it calls noise go with their nearest. So do the rest
        of the rows when "legclust" or "spectral" has been given a sample of 10,000.
    hidden_layer_sizes : sequence of int, default=(64,)
        For the networks that `experts` and `gate` leave open.
    experts : int, classifier or list, optional
        Hidden units or a classifier for every cluster; or one entry per cluster, from the largest
        down: a network's hidden layer sizes, a classifier or None.
    gate : int, sequence of int or classifier, optional
        The gate's hidden layer sizes, or a classifier to clone.
    gating : {"soft", "hard"}, default="soft"
        Mix the experts by the gate's probabilities, or take its top expert as the paper does.
    activation : {"auto", "sigmoid", "tanh", "relu"}, default="auto"
        "auto" is ReLU.
    weight_decay : float or "auto", default="auto"
        "auto" is `penalty_` divided by each network's rows, chosen by cross-validation.
    batch_size, max_iter : int or "auto", default="auto"
        "auto" gives each network batches of 32 to 128 rows, and at least 30 epochs and 500 steps.
    early_stopping : bool, default=False
        Each network holds out some of its rows, and ends on its best weights.
    class_weight : dict or "balanced", optional
        Multiplies each row's `sample_weight`.
    n_jobs : int, optional
        The joblib workers among which the parts are dealt out; see docs/scaling-out.md.
    learning_rate : float, default=0.01
        Adam's first rate. It falls linearly to zero.
    validation_fraction : float, default=0.2
        With `early_stopping`, the share of its rows that each network holds out.
    n_iter_no_change : int, default=20
        With `early_stopping`, the epochs without a gain after which a network stops.
    standardize, random_state, verbose, backend, n_threads, dtype
        As in `DeepClassifier`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    experts_ : list of classifiers
        Each takes X as the model does, and knows the classes of its cluster. A network is a
        `DeepClassifier`, a cluster of one class has a `DummyClassifier`, and any other classifier
        is the `estimator_` of a wrapper that scales the rows for it.
    gate_ : classifier
        Its classes are places in `experts_`.
    clusterer_ : clusterer or None
        In such a wrapper. None if one expert was asked for, or all rows are equal.
    regions_ : ndarray of shape (n,)
        Each training row's expert, or -1 if its weight was zero.
    penalty_ : float or None
        The penalty that cross-validation chose, or None unless `weight_decay` is "auto".
    n_iter_ : int
        The most epochs that a network took.
    scaler_ : Scaler
        The map from X to the scaled rows.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X had column names.
    """

    def __init__(
        self,
        n_experts: int | None = None,
        *,
        clusterer: Any = "legclust",
        hidden_layer_sizes: Sequence[int] | int = (64,),
        experts: Any = None,
        gate: Any = None,
        gating: str = "soft",
        activation: str = "auto",
        standardize: bool | str = "auto",
        weight_decay: float | str = "auto",
        learning_rate: float = 0.01,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.2,
        n_iter_no_change: int = 20,
        class_weight: Any = None,
        random_state: Any = None,
        verbose: bool | int = False,
        backend: str = "auto",
        n_threads: int | None = None,
        n_jobs: int | None = None,
        dtype: Any = "float32",
    ) -> None:
        self.n_experts = n_experts
        self.clusterer = clusterer
        self.hidden_layer_sizes = hidden_layer_sizes
        self.experts = experts
        self.gate = gate
        self.gating = gating
        self.activation = activation
        self.standardize = standardize
        self.weight_decay = weight_decay
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads
        self.n_jobs = n_jobs
        self.dtype = dtype

    def gate_weights(self, X: Any) -> Array:
        """Each expert's share in each row's prediction.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, len(experts_))
        """
        return self._in_blocks(self._shares, X)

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
        training_sets = [
            examples.training_set(np.flatnonzero(regions == region)) for region in range(count)
        ]
        training_sets.append(examples._replace(y=regions).training_set())
        designs = [*(self.experts[:count] if is_listed else [self.experts] * count), self.gate]
        if any(hasattr(design, "fit") and is_regressor(design) for design in designs):
            raise ValueError("The experts and the gate must be classifiers, not regressors.")
        # Clusters are clean classes, so the gate's penalty matters little.
        parts = self._fit_parts(designs, training_sets, rng, trainer, easy=[count])
        *self.experts_, self.gate_ = (on_own_rows(part, self) for part in parts)
        self.clusterer_: Any = on_own_rows(self.clusterer_, self)

    def _cluster(self, rows: Rows, n_experts: int | None, rng: np.random.Generator) -> Array:
        if n_experts == 1:
            self.clusterer_ = None
            return np.zeros(len(rows), np.intp)
        X = rows.dense()
        distinct, _ = distinct_rows(X)
        self.clusterer_ = make_clusterer(
            self.clusterer, n_experts, len(X), len(distinct), rng, **self._placement
        )
        return find_regions(self.clusterer_, X, rows_to_cluster(self.clusterer, distinct, rng))

    def _shares(self, rows: Table) -> Array:
        places = np.arange(len(self.experts_))
        shares = self._ask(self.gate_, rows, places)
        return 1.0 * (shares.argmax(axis=1)[:, None] == places) if self.gating == "hard" else shares

    def _outputs(self, rows: Table) -> Array:
        mixture = np.zeros((rows.shape[0], len(self.classes_)))
        for expert, shares in zip(self.experts_, self._shares(rows).T, strict=True):
            if len(own := np.flatnonzero(shares)):
                mixture[own] += shares[own, None] * self._ask(expert, rows[own], self.classes_)
        return mixture

    def _upgrade_fitted_format_1(self) -> None:
        parts = *self.experts_, self.gate_, self.clusterer_
        *self.experts_, self.gate_, self.clusterer_ = (on_own_rows(part, self) for part in parts)
