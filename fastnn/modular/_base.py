"""What the modular estimators share: reading examples, training parts, and asking them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.dummy import DummyClassifier

from fastnn._estimator import scaling
from fastnn._estimator.base import Estimator
from fastnn._estimator.labels import class_weights, read_labels
from fastnn._estimator.validation import (
    draw_seed,
    read_real_targets,
    read_rows,
    read_sample_weight,
    require_some_weight,
    require_targets,
)
from fastnn._kernels.ops import Array, Cost
from fastnn._settings import AUTO, Allowed
from fastnn._steps.engine import Engine
from fastnn._steps.feed import Feed
from fastnn._tables import require_memory
from fastnn.deep._network import DeepNetwork
from fastnn.deep._stack import layer_sizes
from fastnn.modular._foreign import aligned_probabilities, seeded_clone
from fastnn.modular._lesson import Lesson
from fastnn.modular._members import Member, Recipe, train_together
from fastnn.modular._penalty import USUAL_PENALTY, choose_penalty

PREDICTION_ELEMENTS = 2**21  # at a time


class Examples(NamedTuple):
    """The rows of positive weight, scaled and in float64."""

    X: Array
    y: Array
    """Labels as given, or z-scored targets of shape (n, n_outputs)."""
    weights: Array | None
    is_kept: Array
    """For each row that was given, whether it is here."""

    def lesson(self, rows: Array | None = None) -> Lesson:
        rows = np.arange(len(self.X)) if rows is None else rows
        if self.y.ndim == 1:
            return Lesson.of_classes(self.X, rows, self.y, self.weights)
        return Lesson(self.X, rows, Cost.SQUARED_ERROR, self.y, self.weights)


class ModularEstimator(Estimator):
    """A subclass gives `_fit` and `_outputs`, both on scaled rows."""

    _also_allowed: ClassVar[dict[str, Allowed]] = dict.fromkeys(
        ("batch_size", "max_iter", "weight_decay"), AUTO
    )
    _auto_steps: ClassVar[int] = 500
    _auto_epochs: ClassVar[int] = 30
    """With ``max_iter="auto"`` a network takes at least so many of both."""
    _weights_are_counts: ClassVar[bool] = False

    standardize: bool | str
    random_state: Any
    # Those who build networks have these too.
    hidden_layer_sizes: Any
    activation: str
    learning_rate: float
    weight_decay: float | str
    batch_size: int | str
    max_iter: int | str
    early_stopping: Any = False
    validation_fraction: float
    n_iter_no_change: int

    def _fit(self, examples: Examples, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def _outputs(self, scaled: Array) -> Array:
        """Probabilities in the order of `classes_`, or z-scored predictions."""
        raise NotImplementedError

    def _read_targets(self, y: Any, n_rows: int, weights: Any) -> tuple[Array, Array | None]:
        """`Examples.y` and the weights, for all the rows."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Only the ratios of the weights matter. Rows of weight zero are left out."""
        with self._fitting(resume=False):
            rng = np.random.default_rng(draw_seed(self.random_state))
            self._fit(self._read_examples(X, y, sample_weight), rng)
        return self

    def _read_examples(self, X: Any, y: Any, sample_weight: Any) -> Examples:
        table = read_rows(self, X, reset=True)
        require_targets(self, y)
        n, n_features = table.shape
        weights = None if sample_weight is None else read_sample_weight(sample_weight, n)
        if weights is not None:
            require_some_weight(weights)
            if not self._weights_are_counts:  # a power of two, so that no sum overflows or vanishes
                weights = np.ldexp(weights, -np.frexp(weights.max())[1])
        targets, weights = self._read_targets(y, n, weights)
        is_kept = np.ones(n, bool) if weights is None else weights > 0
        feed = Feed.of(table, np.flatnonzero(is_kept))
        require_memory(32 * feed.n_rows * n_features, f"Holding {feed.n_rows:,} dense rows")
        self.scaler_ = scaling.for_network(scaling.Columns(self._engine(), feed), self.standardize)
        weights = None if weights is None else weights[is_kept]
        return Examples(
            self.scaler_.transform(table[feed.rows]), targets[is_kept], weights, is_kept
        )

    # Parts

    def _fit_parts(
        self,
        designs: Sequence[Any],
        lessons: Sequence[Lesson],
        rng: np.random.Generator,
        judges: Collection[int] | None = None,
        easy: Collection[int] = (),
    ) -> list[Any]:
        """A fitted estimator for each lesson. A design is an estimator, layer sizes or None.

        The networks are trained together. An "auto" penalty is chosen on those at the places
        `judges`, by default all that are not `easy`, and is not applied to the `easy` ones.
        """
        engine, parts, makers = self._engine(), {}, {}
        for i, (design, lesson) in enumerate(zip(designs, lessons, strict=True)):
            if lesson.classes is not None and len(lesson.classes) == 1:
                parts[i] = lesson.teach(DummyClassifier())
            elif hasattr(design, "fit"):
                parts[i] = lesson.teach(seeded_clone(design, rng))
            else:
                makers[i] = partial(self._member, engine, design, int(rng.integers(2**63)))

        self.penalty_ = None
        if self.weight_decay == "auto":
            places = [i for i in makers if i not in easy and (judges is None or i in judges)]
            networks = [(lessons[i], makers[i]) for i in places]
            self.penalty_ = choose_penalty(networks, rng, self._title)
        members = {
            i: make(lessons[i], USUAL_PENALTY if i in easy else self.penalty_)
            for i, make in makers.items()
        }
        train_together([*members.values()], self._title)

        self.n_iter_ = max((len(member.run.losses) for member in members.values()), default=1)
        parts |= {i: member.as_estimator(**self._placement) for i, member in members.items()}
        return [parts[i] for i in range(len(lessons))]

    @property
    def _placement(self) -> dict[str, Any]:
        return {"backend": self.backend, "n_threads": self.n_threads}

    def _member(
        self, engine: Engine, sizes: Any, seed: int, lesson: Lesson, penalty: Any
    ) -> Member:
        return Member(engine, lesson, self._recipe(sizes, len(lesson.rows), penalty), seed)

    def _recipe(self, sizes: Any, n_rows: int, penalty: Any) -> Recipe:
        """For a network of so many rows. The `penalty` stands in for an "auto" weight decay."""

        def setting(name: str, automatic: Callable[[], Any]) -> Any:
            return automatic() if getattr(self, name) == "auto" else getattr(self, name)

        batch_size = int(setting("batch_size", lambda: min(max(n_rows // 128, 32), 128)))
        epochs = max(-(-self._auto_steps // -(-n_rows // batch_size)), self._auto_epochs)
        recipe = Recipe(
            tuple(layer_sizes(self.hidden_layer_sizes if sizes is None else sizes)),
            setting("activation", lambda: "relu"),
            float(self.learning_rate),
            float(setting("weight_decay", lambda: penalty / n_rows)),
            batch_size,
            int(setting("max_iter", lambda: epochs)),
        )
        if self.early_stopping == "auto" or not self.early_stopping:
            return recipe
        return replace(
            recipe,
            early_stopping=True,
            validation_fraction=self.validation_fraction,
            n_iter_no_change=self.n_iter_no_change,
        )

    # Predicting

    def _in_blocks(self, function: Callable[[Array], Array], X: Any, width: int = 0) -> Array:
        """A function of the scaled rows, a few at a time. It may hold `width` numbers for each."""
        (table,) = self._read(X).tables
        self._check_settings()
        size = max(PREDICTION_ELEMENTS // max(table.shape[1], width), 1)
        blocks = (table[start : start + size] for start in range(0, table.shape[0], size))
        return np.concatenate([function(self.scaler_.transform(block)) for block in blocks])

    @property
    def _classes(self) -> Array | None:
        return getattr(self, "classes_", None)

    def _predict(self, X: Any) -> Array:
        return self._in_blocks(self._outputs, X)

    def _ask(self, part: Any, scaled: Array, classes: Array | None = None) -> Array:
        """A part's probabilities for these classes, or with none its predictions, as columns."""
        if isinstance(part, DeepNetwork):  # it runs where the whole model now does
            part = copy.copy(part)
            part.__dict__.update(self._placement)
        if classes is None:
            return np.reshape(part.predict(scaled), (len(scaled), -1))
        return aligned_probabilities(part, scaled, classes)


class ModularClassifier(ClassifierMixin, ModularEstimator):
    class_weight: Any

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`."""
        return self._predict(X)

    def predict(self, X: Any) -> Array:
        """The likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _read_targets(self, y: Any, n_rows: int, weights: Any) -> tuple[Array, Array | None]:
        labels = read_labels(y)
        if labels.shape != (n_rows,):
            raise ValueError(
                f"y must have one label for each of {n_rows} rows, not {labels.shape}."
            )
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if self.class_weight is not None:
            by_class = class_weights(self.class_weight, self.classes_, codes, weights)
            weights = by_class if weights is None else weights * by_class
            require_some_weight(weights)
        return labels, weights


class ModularRegressor(RegressorMixin, ModularEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Any) -> Array:
        """Predictions in the units of y, of shape (n,) if y was flat and else (n, n_outputs)."""
        outputs = self._predict(X)
        predictions = self.target_scaler_.inverse_transform(outputs)
        return predictions[:, 0] if self.flat_target_ else predictions

    def _read_targets(self, y: Any, n_rows: int, weights: Any) -> tuple[Array, Array | None]:
        targets, self.flat_target_ = read_real_targets(y)
        if len(targets) != n_rows:
            raise ValueError(f"y must have a target for each of {n_rows} rows, not {len(targets)}.")
        self.n_outputs_ = targets.shape[1]
        feed = Feed.of(targets, None if weights is None else np.flatnonzero(weights))
        self.target_scaler_ = scaling.z_scores(scaling.Columns(self._engine(), feed))
        return self.target_scaler_.transform(targets), weights
