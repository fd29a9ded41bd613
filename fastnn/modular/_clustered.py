"""A modular network whose task is decomposed by clustering (Santos, Alexandre, Marques de Sá)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.dummy import DummyClassifier

from fastnn._estimator import scaling
from fastnn._estimator.base import Estimator
from fastnn._estimator.labels import class_weights, read_labels
from fastnn._estimator.validation import (
    draw_seed,
    read_rows,
    read_sample_weight,
    require_some_weight,
    require_targets,
)
from fastnn._kernels.ops import Array
from fastnn._settings import AUTO, Allowed
from fastnn._steps.engine import Engine
from fastnn._steps.feed import Feed
from fastnn._tables import require_memory
from fastnn.deep import DeepClassifier
from fastnn.deep._stack import layer_sizes
from fastnn.modular._foreign import aligned_probabilities, seeded_clone
from fastnn.modular._members import Lesson, Member, Recipe, train_together
from fastnn.modular._penalty import USUAL_PENALTY, choose_penalty
from fastnn.modular._regions import find_regions, make_clusterer

AUTO_STEPS, LEAST_EPOCHS = 500, 30
PREDICTION_ELEMENTS = 2**21  # at a time


class ClusteredModularClassifier(ClassifierMixin, Estimator):
    """An expert for each cluster of the rows, and a gate that learns the clusters.

    With LEGClust this is EC-MNN, with k-means K-MNN, and with spectral clustering S-MNN. All the
    parts act on the scaled rows. The built-in networks are trained together, by Adam.

    Parameters
    ----------
    n_experts : int, optional
        By default as many as `experts` lists, or as a given clusterer finds, or else 2. With 1
        this is a single network.
    clusterer : {"legclust", "kmeans", "spectral"} or a clusterer, default="legclust"
        A clusterer is cloned. Rows that it calls noise go with their nearest.
    hidden_layer_sizes : sequence of int, default=(64,)
        For the networks that `experts` and `gate` leave open.
    experts : classifier or list, optional
        A classifier to clone for every cluster, or one entry per cluster, from the largest down:
        a network's hidden layer sizes, or a classifier.
    gate : int, sequence of int or classifier, optional
    gating : {"soft", "hard"}, default="soft"
        Mix the experts by the gate's probabilities, or take its top expert as the paper does.
    activation : {"auto", "sigmoid", "tanh", "relu"}, default="auto"
        "auto" is ReLU.
    weight_decay : float or "auto", default="auto"
        "auto" is `penalty_` divided by each network's rows, chosen by cross-validation.
    batch_size, max_iter : int or "auto", default="auto"
        "auto" gives each network batches of 32 to 128 rows, and at least 30 epochs and 500 steps.
    early_stopping : bool, default=False
        Each network holds out `validation_fraction` of its rows, and ends on its best weights.
    class_weight : dict or "balanced", optional
    standardize, validation_fraction, learning_rate, n_iter_no_change, random_state, verbose, \
backend, n_threads, dtype
        As in `DeepClassifier`.

    Attributes
    ----------
    classes_ : ndarray
    experts_ : list of classifiers
        Each knows the classes of its cluster. A network is a `DeepClassifier`, and a cluster of
        one class has a `DummyClassifier`.
    gate_ : classifier
        Its classes are places in `experts_`.
    clusterer_ : clusterer or None
    regions_ : ndarray of shape (n,)
        Each training row's expert, or -1 if its weight was zero.
    penalty_ : float or None
    n_iter_ : int
        The most epochs that a network took.
    scaler_ : Scaler
    """

    _also_allowed: ClassVar[dict[str, Allowed]] = dict.fromkeys(
        ("batch_size", "max_iter", "weight_decay"), AUTO
    )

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
        self.dtype = dtype

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Cluster the rows, then train the experts and the gate.

        Only the ratios of the weights matter, and only to the classifiers. Rows of weight zero are
        left out.
        """
        with self._fitting(resume=False):
            rng = np.random.default_rng(draw_seed(self.random_state))
            table = read_rows(self, X, reset=True)
            labels, weights = self._read_classes(y, sample_weight, table.shape[0])
            kept = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
            scaled = self._fit_scaler(Feed.of(table, kept))
            regions = self._decompose(scaled, rng)
            self.regions_ = np.full(len(labels), -1)
            self.regions_[kept] = regions

            labels, weights = labels[kept], None if weights is None else weights[kept]
            lessons = [
                Lesson.of(scaled, np.flatnonzero(regions == region), labels, weights)
                for region in range(regions.max() + 1)
            ]
            lessons.append(Lesson.of(scaled, np.arange(len(kept)), regions, weights))
            *self.experts_, self.gate_ = self._fit_parts(lessons, rng)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`."""
        return self._in_blocks(self._mixture, X)

    def predict(self, X: Any) -> Array:
        """The likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def gate_weights(self, X: Any) -> Array:
        """Each expert's share in each row's prediction, of shape (n, len(experts_))."""
        return self._in_blocks(self._shares, X)

    # Predicting

    def _in_blocks(self, function: Callable[[Array], Array], X: Any) -> Array:
        (table,) = self._read(X).tables
        self._check_settings()
        size = max(PREDICTION_ELEMENTS // table.shape[1], 1)
        blocks = (table[start : start + size] for start in range(0, table.shape[0], size))
        return np.concatenate([function(self.scaler_.transform(block)) for block in blocks])

    def _ask(self, part: Any, scaled: Array, classes: Array) -> Array:
        if isinstance(part, DeepClassifier):  # it runs where the whole model now does
            part = copy.copy(part)
            part.backend, part.n_threads = self.backend, self.n_threads
        return aligned_probabilities(part, scaled, classes)

    def _shares(self, scaled: Array) -> Array:
        places = np.arange(len(self.experts_))
        shares = self._ask(self.gate_, scaled, places)
        return 1.0 * (shares.argmax(axis=1)[:, None] == places) if self.gating == "hard" else shares

    def _mixture(self, scaled: Array) -> Array:
        mixture = np.zeros((len(scaled), len(self.classes_)))
        for expert, shares in zip(self.experts_, self._shares(scaled).T, strict=True):
            if len(rows := np.flatnonzero(shares)):
                answers = self._ask(expert, scaled[rows], self.classes_)
                mixture[rows] += shares[rows, None] * answers
        return mixture

    # Fitting

    def _read_classes(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[Array, Array | None]:
        """Each row's label and weight."""
        require_targets(self, y)
        labels = read_labels(y)
        if labels.shape != (n_rows,):
            raise ValueError(
                f"y must have one label for each of {n_rows} rows, not {labels.shape}."
            )
        self.classes_, codes = np.unique(labels, return_inverse=True)
        weights = None if sample_weight is None else read_sample_weight(sample_weight, n_rows)
        if self.class_weight is not None:
            by_class = class_weights(self.class_weight, self.classes_, codes, weights)
            weights = by_class if weights is None else weights * by_class
        if weights is not None:
            require_some_weight(weights)
        return labels, weights

    def _fit_scaler(self, feed: Feed) -> Array:
        """Returns the scaled rows, in float64."""
        require_memory(32 * feed.n_rows * feed.n_features, f"Clustering {feed.n_rows:,} dense rows")
        self.scaler_ = scaling.for_network(scaling.Columns(self._engine(), feed), self.standardize)
        return self.scaler_.transform(feed.tables[0][feed.rows])

    def _decompose(self, scaled: Array, rng: np.random.Generator) -> Array:
        n_experts = len(self.experts) if isinstance(self.experts, list | tuple) else self.n_experts
        if self.n_experts not in (None, n_experts):
            raise ValueError(f"n_experts is {self.n_experts}, but experts lists {n_experts}.")
        placement = {"backend": self.backend, "n_threads": self.n_threads}
        self.clusterer_ = make_clusterer(self.clusterer, n_experts, scaled, rng, **placement)
        return find_regions(self.clusterer_, scaled)

    def _fit_parts(self, lessons: list[Lesson], rng: np.random.Generator) -> list[Any]:
        """The experts, and last the gate. A clusterer may have found fewer regions than asked."""
        gate, is_listed = len(lessons) - 1, isinstance(self.experts, list | tuple)
        designs = [*(self.experts[:gate] if is_listed else [self.experts] * gate), self.gate]
        engine, parts, makers = self._engine(), {}, {}
        for i, (design, lesson) in enumerate(zip(designs, lessons, strict=True)):
            if len(lesson.classes) == 1:
                parts[i] = lesson.teach(DummyClassifier())
            elif hasattr(design, "fit"):
                parts[i] = lesson.teach(seeded_clone(design, rng))
            else:
                makers[i] = partial(self._member, engine, design, int(rng.integers(2**63)))

        self.penalty_ = None
        if self.weight_decay == "auto":
            experts = [(lessons[i], make) for i, make in makers.items() if i != gate]
            self.penalty_ = choose_penalty(experts, rng, self._title)
        # Clusters are clean classes, so the gate's penalty matters little.
        penalties = [self.penalty_] * gate + [USUAL_PENALTY]
        members = {i: make(lessons[i], penalties[i]) for i, make in makers.items()}
        train_together([*members.values()], self._title)

        self.n_iter_ = max((len(member.run.losses) for member in members.values()), default=1)
        placement = {"backend": self.backend, "n_threads": self.n_threads, "dtype": self.dtype}
        parts |= {i: member.as_estimator(**placement) for i, member in members.items()}
        return [parts[i] for i in range(len(lessons))]

    def _member(
        self, engine: Engine, sizes: Any, seed: int, lesson: Lesson, penalty: Any
    ) -> Member:
        def setting(name: str, automatic: Any) -> Any:
            return automatic() if getattr(self, name) == "auto" else getattr(self, name)

        n_rows = len(lesson.rows)
        batch_size = int(setting("batch_size", lambda: min(max(n_rows // 128, 32), 128)))
        per_epoch = -(-n_rows // batch_size)
        recipe = Recipe(
            tuple(layer_sizes(self.hidden_layer_sizes if sizes is None else sizes)),
            setting("activation", lambda: "relu"),
            float(self.learning_rate),
            float(setting("weight_decay", lambda: penalty / n_rows)),
            batch_size,
            int(setting("max_iter", lambda: max(-(-AUTO_STEPS // per_epoch), LEAST_EPOCHS))),
            self.early_stopping != "auto" and bool(self.early_stopping),
            self.validation_fraction,
            self.n_iter_no_change,
        )
        return Member(engine, lesson, recipe, seed)
