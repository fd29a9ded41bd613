"""What the two ensembles share: choosing, training and asking the members."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.metaestimators import available_if

from fastnn._base.checks import (
    COUNT,
    FLAG,
    NONE,
)
from fastnn._base.tables import require_memory, row_blocks
from fastnn._base.types import Array, Table
from fastnn._engine.columns import join
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.fields import need
from fastnn._estimator.frames import column_names, is_frame, pass_names
from fastnn._estimator.kept import (
    Prediction,
    Question,
    kept_prediction,
)
from fastnn._estimator.validation import draw_seed, read_real_targets, read_rows
from fastnn._estimator.weights import Weights
from fastnn._kernels.ops import Buffer
from fastnn.combiners import COMBINERS, Combiner
from fastnn.modular._base import CHOSEN_PENALTY, ModularEstimator, ScaledExamples
from fastnn.modular._ensemble import _allowed as allowed
from fastnn.modular._ensemble import _foreign_members as foreign_members
from fastnn.modular._ensemble import _sampling as sampling
from fastnn.modular._foreign import seeded_clone
from fastnn.modular._member_checks import MEMBER, need_members
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._parts import checked, is_ours, record_part, unrecordable
from fastnn.modular._scaled import on_own_rows
from fastnn.modular._training_set import TrainingSet
from fastnn.modular._workers import Shared

USUAL_MEMBERS = 5


OUTPUTS = Question("_record_outputs")


class EnsembleData(NamedTuple):
    """The rows whose weight matters: scaled for the networks, and as given for other members."""

    examples: ScaledExamples
    table: Table
    given: Shared[Any]
    """The table, or the frame that it came from."""
    places: Array
    """Of these rows among the given ones."""
    y: Array
    strata: Array


@declared
class Ensemble(ModularEstimator):
    estimators: Any = setting(
        default=None,
        kw_only=False,
        allowed=allowed.ESTIMATORS,
        help="An estimator to clone for every member, or one entry per member: a network's "
        "hidden layer sizes, an estimator, or a name and an estimator. A `FrozenEstimator` "
        "is not fitted again. By default all are networks. The clones of one estimator get "
        "new seeds, while the entries of a list keep any that they have.",
    )
    n_estimators: int | None = setting(
        default=None,
        allowed=COUNT | NONE,
        help="By default as many as `estimators` or `diversity` lists, or else 5.",
    )
    diversity: Any = setting(
        default="initialization",
        allowed=allowed.DIVERSITY,
        help="Every member has its own seed. It may also have its own sample of the rows, its "
        "own random columns, or from a list its own view: column numbers, names, a mask or "
        "a slice. If X is a frame that has all those numbers for names, they are names.",
    )
    combiner: Any = setting(
        default="sum",
        allowed=allowed.combiners(regresses=False),
        help='The fixed rules are "sum", "product", "min", "max", "median" and "vote". The '
        "others are learned.",
    )
    max_features: float = setting(
        default=0.5,
        allowed=allowed.MAX_FEATURES,
        help="The number or the share of the columns in a subspace.",
    )
    cv: Any = setting(
        default=5,
        allowed=allowed.CV,
        help="A learned combiner is fitted on what copies of the members output for rows kept "
        "from them: in so many stratified folds, in one part of this share, or in these "
        "splits.",
    )
    prefit: bool = setting(
        default=False,
        allowed=FLAG,
        help="Treat every estimator in `estimators` as frozen. A learned combiner takes the rows"
        " given to `fit` to be new to frozen members.",
    )
    hidden_layer_sizes: Sequence[int] | int = setting(
        default=(256,), help="For the networks that `estimators` leaves open."
    )
    weight_decay: float | str = setting(
        default="auto",
        help='"auto" is `penalty_` divided by each network\'s rows, cross-validated on the first '
        "network.",
    )
    max_iter: int | str = setting(
        default="auto", help='"auto" gives each network at least 100 epochs and 500 steps.'
    )

    estimators_ = fitted(
        f.list_of(MEMBER, "members"),
        "Fitted on all the rows, or on a bootstrap of them. A network is a `DeepClassifier`"
        " or `DeepRegressor`.",
    )
    views_ = fitted(
        f.list_of(f.integers(None, below="features"), "members"),
        "Each member's column numbers. A member takes those columns of X, in their own units.",
    )
    combiner_ = fitted(
        f.part(*COMBINERS.values()),
        "As fitted. It takes what `member_outputs` gives and, if it reads the input, X.",
    )
    penalty_ = CHOSEN_PENALTY
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {
        "is_scaled_": f.flags("members")
    }

    _predicts_from = "estimators_", "views_", "combiner_", "classes_", "target_scaler_"
    _auto_epochs: ClassVar[int] = 100

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if FLAG.accepts(self.prefit) and self.prefit:
            twin.estimators = copy.copy(self.estimators) if self._is_listed else self.estimators
        return twin

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the members that are not frozen, and then the combiner.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        y : array-like of shape (n,), or for a regressor (n, n_outputs)
        sample_weight : array-like of shape (n,), optional
            An estimator that you pass gets them unchanged. For the networks only their ratios
            matter. Rows of no weight, or far out with almost none, are left out.

        Returns
        -------
        self
        """
        with self._fitting(False, X, y, sample_weight), self._trainer() as trainer:
            rng = np.random.default_rng(draw_seed(self.random_state))
            data, designs = self._read_data(X, y, sample_weight), self._designs()
            if is_classifier(self):
                self.classes_: Any = foreign_members.all_classes(self.classes_, designs)
            if isinstance(self.diversity, str):
                self.views_ = [self._own_view(design, rng) for design in designs]
            else:
                self.views_ = sampling.read_views(self.diversity, self)
            self.combiner_ = self._new_combiner(rng)

            everything, splits = np.arange(len(data.y)), []
            if self.combiner_.learns and not all(map(foreign_members.is_frozen, designs)):
                splits = self._splits(X, y, data, rng)
            row_sets = [everything, *(train for train, _ in splits)]
            self.estimators_, *copies = self._fit_teams(designs, row_sets, data, rng, trainer)
            # With no splits the members are all frozen, or a fixed rule needs only the shapes.
            tests = [held for _, held in splits] or [
                everything if self.combiner_.learns else everything[:1]
            ]
            self._fit_combiner(copies or [self.estimators_], tests, data)
        return self

    def member_outputs(self, X: Any) -> Array:
        """Each member's probabilities.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, n_members, n_classes)
        """
        return self._by_member(self._answer(OUTPUTS, X))

    def _has_gate(self) -> bool:
        combiner = getattr(self, "combiner_", self.combiner)
        kind = COMBINERS.get(combiner) if isinstance(combiner, str) else combiner
        return hasattr(kind, "gate_weights")

    @available_if(_has_gate)
    def gate_weights(self, X: Any) -> Array:
        """Each member's share in each row's result, under soft competition or the switch.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, n_members)
        """
        return self._answer(Question("_record_shares"), X)

    # Choosing

    @property
    def _is_listed(self) -> bool:
        return isinstance(self.estimators, list | tuple)

    def _n_dense_rows(self, y: Array) -> int:
        fits_foreign = any(
            foreign_members.is_foreign(d) and not foreign_members.is_frozen(d)
            for d in self._designs()
        )
        return len(y) if fits_foreign or self._has_gate() else 0

    def _read_data(self, X: Any, y: Any, sample_weight: Any) -> EnsembleData:
        examples = self._read_examples(X, y, sample_weight)
        kept = np.flatnonzero(examples.is_kept)
        given = examples.X.whole
        if examples.X.scaler is None:  # that table is a scaled copy
            given = Shared(read_rows(self, X, reset=False))
        targets = examples.y
        if not is_classifier(self):
            targets = read_real_targets(y)[0][kept]
            targets = targets[:, 0] if targets.shape[1] == 1 else targets
        table, given = given.value, Shared(X) if is_frame(X) else given
        return EnsembleData(examples, table, given, kept, targets, examples.training_set().strata)

    def _designs(self) -> list[Any]:
        counts = {
            "n_estimators": self.n_estimators,
            "estimators": len(self.estimators) if self._is_listed else None,
            "diversity": None if isinstance(self.diversity, str) else len(self.diversity),
        }
        stated = {name: int(count) for name, count in counts.items() if count}
        if len(set(stated.values())) > 1:
            raise ValueError(f"These settings disagree on the number of members: {stated}.")
        count = max(stated.values(), default=USUAL_MEMBERS)
        require_memory(count * 2**16, f"n_estimators={count:,}")
        entries = self.estimators if self._is_listed else [self.estimators] * count
        if self.prefit and not any(
            foreign_members.is_foreign(foreign_members.without_name(e)) for e in entries
        ):
            raise ValueError("prefit is set, but estimators holds no fitted estimator.")
        designs = [
            foreign_members.admit(
                foreign_members.without_name(entry), self.prefit, is_classifier(self)
            )
            for entry in entries
        ]
        return designs if self._is_listed else [foreign_members.without_seeds(designs[0])] * count

    def _own_view(self, design: Any, rng: np.random.Generator) -> Array:
        n_features, names = self.n_features_in_, column_names(self)
        if foreign_members.is_frozen(design):
            own = column_names(design)
            if names is not None and own is not None and set(own) <= set(names):
                return sampling.read_view(own, n_features, names)
        elif self.diversity == "subspace":
            return sampling.subspace(self.max_features, n_features, rng)
        return np.arange(n_features)

    def _new_combiner(self, rng: np.random.Generator) -> Combiner:
        is_named = isinstance(self.combiner, str)
        combiner = COMBINERS[self.combiner]() if is_named else self.combiner
        combiner._check_settings()  # before the members are trained for nothing
        combiner = seeded_clone(combiner, rng)
        return combiner.set_params(**self._placement) if "backend" in vars(combiner) else combiner

    def _splits(
        self, X: Any, y: Any, data: EnsembleData, rng: np.random.Generator
    ) -> list[tuple[Array, Array]]:
        if isinstance(self.cv, Real):
            return sampling.own_splits(self.cv, data.strata, rng)
        return sampling.given_splits(self.cv, X, y, data.examples.is_kept)

    # Training

    def _fit_teams(
        self,
        designs: list[Any],
        row_sets: list[Array],
        data: EnsembleData,
        rng: np.random.Generator,
        trainer: MemberTrainer,
    ) -> list[list[Any]]:
        """All the members, for each set of rows. Every network is trained in the one call."""
        teams = [list(designs) for _ in row_sets]
        training_sets: dict[tuple[int, int], TrainingSet] = {}
        fits: dict[tuple[int, int], Callable[[], Any]] = {}
        for i, (design, view) in enumerate(zip(designs, self.views_, strict=True)):
            if foreign_members.is_frozen(design):
                continue
            samples = [self._sample(rows, data, rng) for rows in row_sets]
            if foreign_members.is_foreign(design):
                for t, rows in enumerate(samples):
                    fits[t, i] = self._foreign_member_fit(design, view, rows, data, rng)
            else:
                examples = data.examples._replace(X=data.examples.X.view(view))
                training_sets |= {
                    (t, i): _training_set(examples, rows) for t, rows in enumerate(samples)
                }
        members = trainer.pool.call([*fits.values()], [data.given], self._title)
        sizes = [designs[i] for _, i in training_sets]
        networks = self._fit_parts(sizes, [*training_sets.values()], rng, trainer, judges=[0])
        views = (self.views_[i] for _, i in training_sets)
        members += [on_own_rows(net, self, view) for net, view in zip(networks, views, strict=True)]
        for (t, i), member in zip([*fits, *training_sets], members, strict=True):
            teams[t][i] = member
        return teams

    def _sample(self, rows: Array, data: EnsembleData, rng: np.random.Generator) -> Array:
        is_drawn = isinstance(self.diversity, str) and self.diversity == "bootstrap"
        return sampling.bootstrap(rows, data.strata, rng) if is_drawn else rows

    def _foreign_member_fit(
        self, design: Any, view: Array, rows: Array, data: EnsembleData, rng: np.random.Generator
    ) -> Callable[[], Any]:
        y, all_weights = data.y[rows], data.examples.weights
        weights = all_weights.given[rows] if all_weights else None
        foreign_member = foreign_members.unfitted(design, y, is_classifier(self), rng)
        return partial(
            foreign_members.fit_foreign,
            foreign_member,
            data.given,
            data.places[rows],
            view,
            y,
            weights,
        )

    def _fit_combiner(self, teams: list[list[Any]], tests: list[Array], data: EnsembleData) -> None:
        """On each team's outputs for its test rows."""
        outputs, rows = [], np.concatenate(tests)
        for team, held in zip(teams, tests, strict=True):
            question = OUTPUTS._replace(arguments=(team,))
            prediction = Prediction.record(self, question, data.table)
            for block in row_blocks(len(held), self.n_features_in_):
                places = data.places[held[block]]
                given = foreign_members.take(data.given.value, places)
                outputs.append(self._by_member(prediction(self, data.table[places], given)))
        inputs = data.table[data.places[rows]] if self.combiner_.reads_inputs else None
        answers, weights = data.examples.y[rows], data.examples.training_set().row_weights[rows]
        scaled = self._in_common_units(np.concatenate(outputs))
        self.combiner_.fit(scaled, answers, inputs, weights, classes=self._classes)
        if self.combiner_.reads_inputs:
            pass_names(self, self.combiner_)

    # Asking

    def _in_common_units(self, outputs: Array) -> Array:
        """Those in which the combiner learns, where no target outweighs another."""
        return outputs

    def _in_own_units(self, merged: Array) -> Array:
        return merged

    def _by_member(self, outputs: Array) -> Array:
        return outputs.reshape(len(outputs), -1, self._width)

    @property
    def _parts(self) -> list[Any]:
        return [*self.estimators_, self.combiner_]

    def _record_outputs(self, forward: Forward, feed: Feed, team: Any = None) -> Buffer:
        classes, width, outputs = self._classes, self._width, []
        for member, view in zip(team or self.estimators_, self.views_, strict=True):
            if (maker := unrecordable(member)) is None:
                outputs.append(record_part(forward, forward.at(feed, view), member, classes))
            else:
                answers = partial(
                    foreign_members.answers, member, view, classes, width, self._placement
                )
                outputs.append(forward.outside(maker, answers, width))
        if widths := {own.columns for own in outputs} - {width}:
            raise ValueError(
                f"One of estimators predicts {min(widths)} targets, but y has {width}."
            )
        return join(forward.together(*outputs))

    def _record_shares(self, forward: Forward, feed: Feed) -> Buffer:
        return self.combiner_._record_shares(forward, feed)

    def _record_prediction(self, forward: Forward, feed: Feed) -> Buffer:
        if not is_ours(self.combiner_):  # a copy, since a model's steps must not keep it alive
            return forward.outside(self.combiner_, copy.copy(self)._ask_combiner, self._width)
        # Every rule for real targets commutes with their scaling.
        return self.combiner_._record(forward, feed, self._record_outputs(forward, feed))

    def _ask_combiner(self, rows: Table, given: Any) -> Array:
        outputs = self._by_member(kept_prediction(self, OUTPUTS, rows)(self, rows, given))
        inputs = given if self.combiner_.reads_inputs else None
        merged = self.combiner_.combine(self._in_common_units(outputs), inputs)
        return checked(self._in_own_units(merged), self._width)

    def _upgrade_fitted_format_1(self) -> None:
        members = self.estimators_, self.views_, self.__dict__.pop("is_scaled_")
        self.estimators_ = [
            on_own_rows(member, self, view) if is_scaled else member
            for member, view, is_scaled in zip(*members, strict=True)
        ]
        if self.combiner_.reads_inputs:
            gate: Any = copy.copy(self.combiner_)
            gate._scale_first_by(self.scaler_)
            pass_names(self, gate)
            self.combiner_ = gate

    def _check_fitted(self) -> None:
        super()._check_fitted()
        need(all(map(len, self.views_)), "views_ has one with no columns.")
        need_members(self, "estimators_", self.estimators_, map(len, self.views_))
        combiner, shape = self.combiner_, (len(self.estimators_), self._width)
        need(combiner.outputs_shape_ == shape, f"combiner_ is not for outputs of shape {shape}.")
        own, given = (None if c is None else c.tolist() for c in (combiner.classes_, self._classes))
        need(own == given, "combiner_ has other classes.")
        if combiner.reads_inputs:
            need(combiner.n_features_in_ == self.n_features_in_, "combiner_ has other features.")


def _training_set(examples: ScaledExamples, sample: Array) -> TrainingSet:
    """Repeats become weights, so that a network never holds out a row that it also trains on."""
    counts = np.bincount(sample, minlength=len(examples.X))
    if counts.max() > 1:
        weights = examples.weights.times(counts) if examples.weights else Weights.of(counts)
        examples = examples._replace(weights=weights)
    return examples.training_set(np.flatnonzero(counts))
