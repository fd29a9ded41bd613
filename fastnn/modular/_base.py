"""What the modular estimators share: reading examples, training parts, and asking them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import RegressorMixin, is_regressor

from fastnn._base.checks import AUTO
from fastnn._base.types import Array
from fastnn._engine.columns import join
from fastnn._engine.encoder import Encoder
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import encoding, scaling
from fastnn._estimator import fields as f
from fastnn._estimator.base import PRECISION, Seeded
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.kept import PREDICTION
from fastnn._estimator.labels import class_weights, distinct_labels, encode_labels, read_labels
from fastnn._estimator.penalty import batch_size_for, decay_for, epochs_for, share_for
from fastnn._estimator.seeds import draw_seed
from fastnn._estimator.tables import TableReader
from fastnn._estimator.targets import Classifier, RealTargets
from fastnn._estimator.validation import (
    has_validation,
    layer_sizes,
    read_real_targets,
    require_targets,
)
from fastnn._estimator.weights import Weights, for_statistics, read_weights, require_some_weight
from fastnn._kernels.ops import Buffer
from fastnn.modular._examples import ScaledExamples
from fastnn.modular._foreign import is_foreign, seeded_clone
from fastnn.modular._member_tasks import MemberTask, MemberTrainer
from fastnn.modular._members import Member, NetworkSettings
from fastnn.modular._parts import ask, checked, record_run, runs_of, unrecordable
from fastnn.modular._rows import Rows, require_dense_rows
from fastnn.modular._training_set import TrainingSet
from fastnn.modular._workers import EngineSpec, WorkerPool

EARLY_STOPPING = "early_stopping", "validation_fraction", "n_iter_no_change"
EASY_PENALTY = 1.0
EXTRA_EFFORT = 1.4  # over a lone network's, on a table that has more to teach
CHOSEN_PENALTY = fitted(
    f.maybe(f.NUMBER), 'What the trials for ``weight_decay="auto"`` chose, if there were any.'
)


def is_network(design: Any) -> bool:
    """Whether it asks for a built-in network with a hidden layer."""
    return design is None or (not is_foreign(design) and np.size(design) > 0)


@declared
class ModularEstimator(Seeded, TableReader):
    """A subclass gives `_fit`, on scaled rows, and `_record_estimate`, on the user's."""

    hidden_layer_sizes: Any = setting(default=(64,), help="Those of each network.")
    activation: str = setting(default="auto", help='"auto" is ReLU.')
    standardize: bool | str = setting(default="auto", help="As in `DeepClassifier`.")
    weight_decay: float | str = setting(
        default="auto",
        also=AUTO,
        help='As in `DeepClassifier`. "auto" follows `penalty_` and each network\'s rows.',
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
        default="auto",
        help="Each network ends on the weights that did best on `X_val`, or on some of its rows "
        'that it holds out. "auto" does so when `fit` is given `X_val`.',
    )
    validation_fraction: float = setting(
        default=0.2,
        help="With `early_stopping`, the share of its rows that each network holds out.",
    )
    n_iter_no_change: int = setting(
        default=20,
        help="With `early_stopping`, the epochs without a gain after which a network stops.",
    )
    precision: str = PRECISION
    n_jobs: int | None = setting(
        default=None,
        help="The joblib workers that share the parts; see docs/speed.md.",
    )

    scaler_ = fitted(f.encoder("features", "inputs"), "The map from X to the scaled rows.")
    n_iter_ = fitted(f.TALLY, "The most epochs that a network took.")

    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {"precision": "full"}
    _auto_steps: ClassVar[int] = 500
    _auto_epochs: ClassVar[int] = 30
    """With ``max_iter="auto"`` a network takes at least so many of both."""
    _follows_penalty: ClassVar[bool] = False
    """Whether, on a table, it takes only as many as its penalty calls for."""
    _style = cast(Any, encoding.STRAIGHT)
    """Of `scaler_`. Bins would bend distances and planes."""

    def _fit(
        self, examples: ScaledExamples, rng: np.random.Generator, trainer: MemberTrainer
    ) -> None:
        raise NotImplementedError

    def _record_estimate(self, forward: Forward, feed: Feed) -> Buffer:
        """Probabilities in the order of `classes_`, or predictions as columns."""
        raise NotImplementedError

    def _record_prediction(self, forward: Forward, feed: Feed) -> Buffer:
        return self._record_estimate(forward, feed)

    def _read_targets(self, y: Any, n_rows: int, reset: bool) -> Array:
        """A label or a row of real targets for each of the rows."""
        raise NotImplementedError

    def _class_weights(self, y: Array, weights: Array) -> Array | None:
        return None

    def _fit_target_scaler(self, y: Array, weights: Array | None) -> None:
        pass

    def _statistical_weights(self, weights: Array | None, y: Array) -> Array | None:
        strata = encode_labels(y, self.classes_) if y.ndim == 1 else None
        return for_statistics(weights, strata)

    def _n_dense_rows(self, y: Array) -> int:
        """How many of the rows with these targets the fit must hold at once, as a dense array."""
        return len(y)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train all the parts of the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        y : array-like of shape (n,), or for a regressor (n, n_outputs)
        sample_weight : array-like of shape (n,), optional
            Only their ratios matter. Rows of no weight, or far out with almost none, are left out.
        X_val, y_val, sample_weight_val : optional
            Held-out rows, in place of a share of X. docs/modular.md says how each model uses them.

        Returns
        -------
        self
        """
        held = X_val, y_val, sample_weight_val
        with self._fitting(False, X, y, sample_weight, held), self._trainer() as trainer:
            rng = np.random.default_rng(draw_seed(self.random_state))
            self._fit(self._read_examples(X, y, sample_weight, held), rng, trainer)
        return self

    @contextmanager
    def _trainer(self) -> Iterator[MemberTrainer]:
        with WorkerPool(getattr(self, "n_jobs", 1), self.n_threads) as pool:
            yield MemberTrainer(pool, EngineSpec.of(self._engine()), self._title)

    def _read_examples(self, X: Any, y: Any, sample_weight: Any, held: Any) -> ScaledExamples:
        feed = self._read_first(X)
        require_targets(self, y)
        held_feed = (
            self._read_like(held[0], feed.schema, "X_val") if has_validation(*held) else None
        )
        if held_feed and not self._uses_validation:
            raise ValueError(f"With these settings, {type(self).__name__} has no use for X_val.")
        targets = self._read_targets(y, feed.n_rows, reset=True)
        weights, kept = self._weigh(feed, targets, sample_weight)
        require_dense_rows(self._n_dense_rows(targets[kept]), feed.n_features)  # before a long scan
        says = self._statistical_weights(weights.unequal, targets[kept]) if weights else None
        own = feed if len(kept) == feed.n_rows else feed.only(kept)
        own = replace(own, has_gaps=feed.has_gaps or bool(held_feed and held_feed.has_gaps))
        columns = Columns(self._engine(), own, says)
        self.scaler_ = encoding.for_supervised(columns, self.standardize, self._style)
        self._fit_target_scaler(targets[kept], says)
        examples = self._scaled(feed, targets, weights, kept)._replace(columns=columns)
        if held_feed is None:
            return examples
        targets = self._read_targets(held[1], held_feed.n_rows, reset=False)
        validation = self._scaled(held_feed, targets, *self._weigh(held_feed, targets, held[2]))
        return examples._replace(validation=validation)

    def _with_bins(self, examples: ScaledExamples) -> ScaledExamples:
        """For the networks of a model whose own `scaler_` has none."""
        if self.standardize != "auto" or not isinstance(self.scaler_, Encoder):
            return examples
        binned = encoding.fit_encoder(examples.columns, encoding.BINNED)
        return examples.under(binned) if binned.n_outputs > self._n_inputs else examples

    def _weigh(self, feed: Feed, y: Array, sample_weight: Any) -> tuple[Weights | None, Array]:
        """The weights of the rows that have any, and their places."""
        tables = [*feed.tables, y] if is_regressor(self) else feed.tables
        weights = read_weights(sample_weight, tables, partial(self._class_weights, y))
        require_some_weight(weights)
        kept = np.arange(len(y)) if weights is None else np.flatnonzero(weights.relative)
        return weights.at(kept) if weights else None, kept

    def _scaled(self, feed: Feed, y: Array, weights: Weights | None, kept: Array) -> ScaledExamples:
        (table,), is_kept = feed.tables, np.bincount(kept, minlength=len(y)) > 0
        y = self.target_scaler_.transform(y[kept]) if is_regressor(self) else y[kept]
        return ScaledExamples(
            Rows.read(table, kept, self.scaler_), y, weights, is_kept, table, self.scaler_
        )

    @property
    def _uses_validation(self) -> bool:
        return self.weight_decay == "auto" or bool(getattr(self, "early_stopping", False))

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
            elif is_foreign(design):
                copy = self._lend_precision(seeded_clone(design, rng))
                foreign[i] = partial(training_set.fit_foreign, copy)
            else:
                makers[i] = partial(self._task, design, int(rng.integers(2**63)))
        tables = [training_sets[i].table.whole for i in foreign]
        models = trainer.pool.call([*foreign.values()], tables, self._title)
        parts |= zip(foreign, models, strict=True)

        self.penalty_ = None
        if self.weight_decay == "auto":
            places = [i for i in makers if i not in easy and (judges is None or i in judges)]
            self.penalty_ = trainer.choose_penalty((training_sets[i] for i in places), rng)
        as_estimator = partial(Member.as_estimator, **self._placement)
        tasks = [
            make_task(training_sets[i], EASY_PENALTY if i in easy else self.penalty_, as_estimator)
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
        penalty = penalty and penalty * training_set.usual_share
        own = self._network_settings(sizes, len(training_set.rows), penalty, training_set.n_outputs)
        stops = getattr(self, "early_stopping", False)
        if not (training_set.validation if stops == "auto" else stops):
            return own
        return replace(
            own,
            early_stopping=True,
            validation_fraction=self.validation_fraction,
            n_iter_no_change=self.n_iter_no_change,
        )

    def _network_settings(
        self, sizes: Any, n_rows: int, penalty: Any, n_outputs: int = 1
    ) -> NetworkSettings:
        """For a network of so many rows. The `penalty` stands in for an "auto" weight decay."""

        def resolved(name: str, automatic: Callable[[], Any]) -> Any:
            return automatic() if getattr(self, name) == "auto" else getattr(self, name)

        rate = float(self.learning_rate)
        batch_size = int(resolved("batch_size", lambda: batch_size_for(n_rows)))
        hidden = tuple(layer_sizes(self.hidden_layer_sizes if sizes is None else sizes))
        activation = resolved("activation", lambda: "relu")
        penalty = penalty and penalty * share_for([activation] * len(hidden))
        epochs = max(-(-self._auto_steps // -(-n_rows // batch_size)), self._auto_epochs)
        if penalty and self._follows_penalty and isinstance(self.scaler_, Encoder):
            epochs = 0
        if penalty:
            epochs = max(
                epochs, epochs_for(penalty / EXTRA_EFFORT**2, n_rows, batch_size, n_outputs)
            )
        return NetworkSettings(
            hidden,
            activation,
            rate,
            float(resolved("weight_decay", lambda: decay_for(penalty, n_rows, batch_size, rate))),
            batch_size,
            int(resolved("max_iter", lambda: epochs)),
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
    ) -> Buffer:
        """Their answers, side by side."""
        width, placement = self.n_outputs_ if classes is None else len(classes), self._placement

        def record(run: list[Any]) -> Buffer:
            if (maker := unrecordable(part := run[0])) is None:
                return record_run(forward, feed, run, classes)
            return forward.outside(
                maker,
                lambda rows, _: checked(ask(part, Feed.of(rows), classes, placement), width),
                width,
            )

        return join(forward.together(*map(record, runs_of(parts))))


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

    def _read_targets(self, y: Any, n_rows: int, reset: bool) -> Array:
        labels = read_labels(y)
        if labels.shape != (n_rows,):
            raise ValueError(
                f"y must have one label for each of {n_rows} rows, not {labels.shape}."
            )
        if reset:
            self.classes_ = distinct_labels(labels)
            return labels
        return self.classes_[encode_labels(labels, self.classes_)]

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

    def _read_targets(self, y: Any, n_rows: int, reset: bool) -> Array:
        targets, is_flat = read_real_targets(y)
        if len(targets) != n_rows:
            raise ValueError(f"y must have a target for each of {n_rows} rows, not {len(targets)}.")
        if reset:
            self.flat_target_, self.n_outputs_ = is_flat, targets.shape[1]
        elif targets.shape[1] != self.n_outputs_:
            raise ValueError(f"y_val has {targets.shape[1]} columns, but y has {self.n_outputs_}.")
        return targets

    def _fit_target_scaler(self, y: Array, weights: Array | None) -> None:
        self.never_negative_ = y.min(axis=0) >= 0
        self.target_scaler_ = scaling.target_z_scores(Columns(self._engine(), Feed.of(y), weights))
