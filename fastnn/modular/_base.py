"""What the modular estimators share: reading examples, training parts, and asking them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin, is_regressor

from fastnn._base.checks import (
    AUTO,
)
from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator import scaling
from fastnn._estimator.base import Seeded
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.kept import (
    PREDICTION,
)
from fastnn._estimator.labels import class_weights, encode_labels, read_labels
from fastnn._estimator.targets import Classifier, RealTargets
from fastnn._estimator.validation import (
    draw_seed,
    layer_sizes,
    read_real_targets,
    read_rows,
    require_targets,
)
from fastnn._estimator.weights import Weights, for_statistics, read_weights, require_some_weight
from fastnn._kernels.ops import Buffer, Cost
from fastnn.modular._foreign import seeded_clone
from fastnn.modular._member_tasks import MemberTask, MemberTrainer
from fastnn.modular._members import Member, NetworkSettings
from fastnn.modular._parts import ask, checked, record_part, unrecordable
from fastnn.modular._penalty import USUAL_PENALTY, choose_penalty
from fastnn.modular._rows import Rows, require_dense_rows
from fastnn.modular._training_set import TrainingSet
from fastnn.modular._workers import EngineSpec, WorkerPool

EARLY_STOPPING = "early_stopping", "validation_fraction", "n_iter_no_change"
CHOSEN_PENALTY = fitted(
    f.maybe(f.NUMBER),
    'The penalty that cross-validation chose, or None unless `weight_decay` is "auto".',
)


class ScaledExamples(NamedTuple):
    """The rows whose weight matters."""

    X: Rows
    y: Array
    """Labels as given, or z-scored targets of shape (n, n_outputs)."""
    weights: Weights | None
    is_kept: Array
    """For each row that was given, whether it is here."""

    def training_set(self, rows: Array | None = None) -> TrainingSet:
        rows = np.arange(len(self.X)) if rows is None else rows
        if self.y.ndim == 1:
            return TrainingSet.of_classes(self.X, rows, self.y, self.weights)
        return TrainingSet(self.X, rows, Cost.SQUARED_ERROR, self.y, self.weights)


@declared
class ModularEstimator(Seeded):
    """A subclass gives `_fit`, on scaled rows, and `_record_estimate`, on the user's."""

    hidden_layer_sizes: Any = setting(default=(64,), help="Those of each network.")
    activation: str = setting(default="auto", help='"auto" is ReLU.')
    standardize: bool | str = setting(default="auto", help="As in `DeepClassifier`.")
    weight_decay: float | str = setting(
        default="auto",
        also=AUTO,
        help='"auto" is `penalty_` divided by each network\'s rows, chosen by cross-validation.',
    )
    learning_rate: float = setting(
        default=0.01, help="Adam's first rate. It falls linearly to zero."
    )
    batch_size: int | str = setting(
        default="auto", also=AUTO, help='"auto" gives each network batches of 32 to 128 rows.'
    )
    max_iter: int | str = setting(
        default="auto",
        also=AUTO,
        help='"auto" gives each network at least 30 epochs and 500 steps.',
    )
    early_stopping: Any = setting(
        default=False, help="Each network holds out some of its rows, and ends on its best weights."
    )
    validation_fraction: float = setting(
        default=0.2,
        help="With `early_stopping`, the share of its rows that each network holds out.",
    )
    n_iter_no_change: int = setting(
        default=20,
        help="With `early_stopping`, the epochs without a gain after which a network stops.",
    )
    n_jobs: int | None = setting(
        default=None,
        help="The joblib workers among which the parts are dealt out; see docs/scaling-out.md.",
    )

    scaler_ = fitted(f.scaler("features"), "The map from X to the scaled rows.")
    n_iter_ = fitted(f.TALLY, "The most epochs that a network took.")

    _auto_steps: ClassVar[int] = 500
    _auto_epochs: ClassVar[int] = 30
    """With ``max_iter="auto"`` a network takes at least so many of both."""

    def _fit(
        self, examples: ScaledExamples, rng: np.random.Generator, trainer: MemberTrainer
    ) -> None:
        raise NotImplementedError

    def _record_estimate(self, forward: Forward, feed: Feed) -> Buffer:
        """Probabilities in the order of `classes_`, or predictions as columns."""
        raise NotImplementedError

    def _record_prediction(self, forward: Forward, feed: Feed) -> Buffer:
        return self._record_estimate(forward, feed)

    def _read_targets(self, y: Any, n_rows: int) -> Array:
        """A label or a row of real targets for each of the rows."""
        raise NotImplementedError

    def _class_weights(self, y: Array, weights: Array) -> Array | None:
        return None

    def _scale_targets(self, y: Array, weights: Array | None) -> Array:
        return y

    def _statistical_weights(self, weights: Array | None, y: Array) -> Array | None:
        strata = encode_labels(y, self.classes_) if y.ndim == 1 else None
        return for_statistics(weights, strata)

    def _n_dense_rows(self, y: Array) -> int:
        """How many of the rows with these targets the fit must hold at once, as a dense array."""
        return len(y)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train all the parts of the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        y : array-like of shape (n,), or for a regressor (n, n_outputs)
        sample_weight : array-like of shape (n,), optional
            Only their ratios matter. Rows of no weight, or far out with almost none, are left out.

        Returns
        -------
        self
        """
        with self._fitting(False, X, y, sample_weight), self._trainer() as trainer:
            rng = np.random.default_rng(draw_seed(self.random_state))
            self._fit(self._read_examples(X, y, sample_weight), rng, trainer)
        return self

    @contextmanager
    def _trainer(self) -> Iterator[MemberTrainer]:
        with WorkerPool(getattr(self, "n_jobs", 1), self.n_threads) as pool:
            yield MemberTrainer(pool, EngineSpec.of(self._engine()), self._title)

    def _read_examples(self, X: Any, y: Any, sample_weight: Any) -> ScaledExamples:
        table = read_rows(self, X, reset=True)
        require_targets(self, y)
        n = table.shape[0]
        targets = self._read_targets(y, n)
        tables = [table, targets] if is_regressor(self) else [table]
        weights = read_weights(sample_weight, tables, partial(self._class_weights, targets))
        require_some_weight(weights)
        is_kept = np.ones(n, bool) if weights is None else weights.relative > 0
        kept = np.flatnonzero(is_kept)
        require_dense_rows(self._n_dense_rows(targets[kept]), table.shape[1])  # before a long scan
        weights = weights.at(kept) if weights else None
        says = self._statistical_weights(weights.unequal, targets[kept]) if weights else None
        columns = Columns(self._engine(), Feed.of(table, kept), says)
        self.scaler_ = scaling.for_network(columns, self.standardize)
        targets = self._scale_targets(targets[kept], says)
        return ScaledExamples(Rows.read(table, kept, self.scaler_), targets, weights, is_kept)

    # Parts

    def _fit_parts(
        self,
        designs: Sequence[Any],
        training_sets: Sequence[TrainingSet],
        rng: np.random.Generator,
        trainer: MemberTrainer,
        judges: Collection[int] | None = None,
        easy: Collection[int] = (),
    ) -> list[Any]:
        """A fitted estimator for each training set. A design is an estimator, layer sizes or None.

        The networks are trained together. An "auto" penalty is chosen on those at the places
        `judges`, by default all that are not `easy`, and is not applied to the `easy` ones.
        """
        parts, foreign, makers = {}, {}, {}
        for i, (design, training_set) in enumerate(zip(designs, training_sets, strict=True)):
            if training_set.classes is not None and len(training_set.classes) == 1:
                parts[i] = training_set.only_answer()
            elif hasattr(design, "fit"):
                foreign[i] = partial(training_set.fit_foreign, seeded_clone(design, rng))
            else:
                makers[i] = partial(self._task, design, int(rng.integers(2**63)))
        tables = [training_sets[i].table.whole for i in foreign]
        fitted = trainer.pool.call([*foreign.values()], tables, self._title)
        parts |= zip(foreign, fitted, strict=True)

        self.penalty_ = None
        if self.weight_decay == "auto":
            places = [i for i in makers if i not in easy and (judges is None or i in judges)]
            self.penalty_ = choose_penalty(
                [(training_sets[i], makers[i]) for i in places], rng, trainer
            )
        as_estimator = partial(Member.as_estimator, **self._placement)
        tasks = [
            make_task(training_sets[i], USUAL_PENALTY if i in easy else self.penalty_, as_estimator)
            for i, make_task in makers.items()
        ]
        parts |= zip(makers, trainer.train(tasks), strict=True)
        self.n_iter_ = max((parts[i].n_iter_ for i in makers), default=1)
        return [parts[i] for i in range(len(training_sets))]

    def _task(
        self,
        sizes: Any,
        seed: int,
        training_set: TrainingSet,
        penalty: Any,
        result: Callable[[Member], Any],
    ) -> MemberTask:
        return MemberTask(
            training_set, self._network_settings_for(training_set, sizes, penalty), seed, result
        )

    def _network_settings_for(
        self, training_set: TrainingSet, sizes: Any, penalty: float | None
    ) -> NetworkSettings:
        """Beside heavy rows, a penalty for the mean weight would keep the light ones unlearned."""
        return self._network_settings(
            sizes, len(training_set.rows), penalty and penalty * training_set.usual_share
        )

    def _network_settings(self, sizes: Any, n_rows: int, penalty: Any) -> NetworkSettings:
        """For a network of so many rows. The `penalty` stands in for an "auto" weight decay."""

        def resolved(name: str, automatic: Callable[[], Any]) -> Any:
            return automatic() if getattr(self, name) == "auto" else getattr(self, name)

        batch_size = int(resolved("batch_size", lambda: min(max(n_rows // 128, 32), 128)))
        epochs = max(-(-self._auto_steps // -(-n_rows // batch_size)), self._auto_epochs)
        network_settings = NetworkSettings(
            tuple(layer_sizes(self.hidden_layer_sizes if sizes is None else sizes)),
            resolved("activation", lambda: "relu"),
            float(self.learning_rate),
            float(resolved("weight_decay", lambda: penalty / n_rows)),
            batch_size,
            int(resolved("max_iter", lambda: epochs)),
        )
        if getattr(self, "early_stopping", False) in ("auto", False):
            return network_settings
        return replace(
            network_settings,
            early_stopping=True,
            validation_fraction=self.validation_fraction,
            n_iter_no_change=self.n_iter_no_change,
        )

    # Predicting

    def _read(self, X: Any) -> Feed:
        feed = super()._read(X)
        self._check_settings()
        return feed

    @property
    def _classes(self) -> Array | None:
        return getattr(self, "classes_", None)

    @property
    def _width(self) -> int:
        """That of a prediction."""
        return self.n_outputs_ if self._classes is None else len(self._classes)

    def _predict(self, X: Any) -> Array:
        return self._answer(PREDICTION, X)

    def _ask(self, part: Any, rows: Any, classes: Array | None) -> Array:
        return ask(part, rows, classes, self._placement)

    def _record_parts(
        self, forward: Forward, feed: Feed, parts: Sequence[Any], classes: Array | None
    ) -> list[Buffer]:
        width, placement = self.n_outputs_ if classes is None else len(classes), self._placement

        def record(part: Any) -> Buffer:
            if (maker := unrecordable(part)) is None:
                return record_part(forward, feed, part, classes)
            return forward.outside(
                maker, lambda rows, _: checked(ask(part, rows, classes, placement), width), width
            )

        return forward.together(*map(record, parts))


@declared
class ModularClassifier(Classifier, ModularEstimator):
    class_weight: Any = setting(default=None, help="Multiplies each row's `sample_weight`.")

    classes_ = fitted(f.labels("classes"))

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, n_classes)
        """
        return self._predict(X)

    def predict(self, X: Any) -> Array:
        """The likeliest class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n,)
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _read_targets(self, y: Any, n_rows: int) -> Array:
        labels = read_labels(y)
        if labels.shape != (n_rows,):
            raise ValueError(
                f"y must have one label for each of {n_rows} rows, not {labels.shape}."
            )
        self.classes_ = np.unique(labels)
        return labels

    def _class_weights(self, y: Array, weights: Array) -> Array | None:
        if self.class_weight is None:
            return None
        codes = encode_labels(y, self.classes_)
        return class_weights(self.class_weight, self.classes_, codes, weights)


@declared
class ModularRegressor(RegressorMixin, RealTargets, ModularEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Any) -> Array:
        """Predictions in the units of y.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n,) if y was flat, or else (n, n_outputs)
        """
        predictions = self._predict(X)
        return predictions[:, 0] if self.flat_target_ else predictions

    def _read_targets(self, y: Any, n_rows: int) -> Array:
        targets, self.flat_target_ = read_real_targets(y)
        if len(targets) != n_rows:
            raise ValueError(f"y must have a target for each of {n_rows} rows, not {len(targets)}.")
        self.n_outputs_ = targets.shape[1]
        return targets

    def _scale_targets(self, y: Array, weights: Array | None) -> Array:
        self.never_negative_ = y.min(axis=0) >= 0
        self.target_scaler_ = scaling.target_z_scores(Columns(self._engine(), Feed.of(y), weights))
        return self.target_scaler_.transform(y)
