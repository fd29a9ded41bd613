"""What the two ensembles share: training and asking the members."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.metaestimators import available_if

from fastnn._base.cells import take
from fastnn._base.schema import category_flags, schema_at
from fastnn._base.tables import row_blocks
from fastnn._base.types import Array, Table
from fastnn._engine.columns import join
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted
from fastnn._estimator.encoding import BINNED
from fastnn._estimator.fields import need
from fastnn._estimator.frames import pass_names
from fastnn._estimator.kept import Prediction, Question, as_given, kept_prediction
from fastnn._estimator.seeds import draw_seed
from fastnn._estimator.validation import read_real_targets
from fastnn._estimator.weights import Weights
from fastnn._kernels.ops import Buffer
from fastnn.combiners import COMBINERS
from fastnn.modular._base import CHOSEN_PENALTY
from fastnn.modular._ensemble import _foreign_members as foreign_members
from fastnn.modular._ensemble import _out_of_bag as out_of_bag
from fastnn.modular._ensemble import _sampling as sampling
from fastnn.modular._ensemble._design import EnsembleDesign
from fastnn.modular._ensemble._names import PLACES
from fastnn.modular._examples import ScaledExamples
from fastnn.modular._foreign import is_foreign
from fastnn.modular._member_checks import MEMBER, need_members
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._parts import checked, is_ours, record_run, runs_of, unrecordable
from fastnn.modular._scaled import on_own_rows
from fastnn.modular._side_by_side import on_all_columns
from fastnn.modular._training_set import TrainingSet
from fastnn.modular._workers import Shared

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
class Ensemble(EnsembleDesign):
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
    member_places_ = fitted(PLACES, "The place in `estimators_` of each member with a name.")
    penalty_ = CHOSEN_PENALTY
    oob_score_ = fitted(
        f.NUMBER, "With `oob_score`, the accuracy or R² of those predictions.", is_optional=True
    )
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {
        "is_scaled_": f.flags("members"),
        "member_places_": None,
    }

    _predicts_from = (
        "estimators_",
        "views_",
        "combiner_",
        "classes_",
        "target_scaler_",
        "never_negative_",
    )
    _auto_epochs, _style, _follows_penalty = 100, BINNED, True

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
        """Train the members that are not frozen, and then the combiner.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        y : array-like of shape (n,), or for a regressor (n, n_outputs)
        sample_weight : array-like of shape (n,), optional
            An estimator that you pass gets them unchanged. For the networks only their ratios
            matter. Rows of no weight, or far out with almost none, are left out.
        X_val, y_val, sample_weight_val : optional
            Held-out rows, in place of a share of X. docs/modular.md says how each model uses them.

        Returns
        -------
        self
        """
        given = X, y, sample_weight, (X_val, y_val, sample_weight_val)
        with self._fitting(False, *given), self._trainer() as trainer:
            rng = np.random.default_rng(draw_seed(self.random_state))
            data, designs = self._read_data(*given), self._designs()
            if is_classifier(self):
                self.classes_: Any = foreign_members.all_classes(self.classes_, designs)
            if isinstance(self.diversity, str):
                self.views_ = [self._own_view(design, rng) for design in designs]
            else:
                self.views_ = sampling.read_views(self.diversity, self)
            self.combiner_ = self._new_combiner(rng, len(designs))
            if self.oob_score:
                self._require_bags(self.combiner_, designs)

            everything, splits = np.arange(len(data.y)), []
            if self.combiner_.learns and not all(map(foreign_members.is_frozen, designs)):
                splits = self._splits(X, y, data, rng)
            row_sets = [everything, *(train for train, _ in splits)]
            teams, samples = self._fit_teams(designs, row_sets, data, rng, trainer)
            self.estimators_, *copies = teams
            self.member_places_ = self._places()
            # With no splits the members are all frozen, or a fixed rule needs only the shapes.
            tests = [held for _, held in splits] or [
                everything if self.combiner_.learns else everything[:1]
            ]
            self._fit_combiner(copies or [self.estimators_], tests, data)
            if self.oob_score:
                self._score_out_of_bag(samples, data)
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

    # Reading

    def _n_dense_rows(self, y: Array) -> int:
        fits_foreign = any(
            is_foreign(d) and not foreign_members.is_frozen(d) for d in self._designs()
        )
        return len(y) if fits_foreign or self._has_gate() else 0

    @property
    def _has_networks(self) -> bool:
        return not all(map(is_foreign, self._designs()))

    @property
    def _refuses_identifiers(self) -> bool:
        """Another estimator may know what to do with free text."""
        return self._has_networks

    @property
    def _uses_validation(self) -> bool:
        return self._has_networks and super()._uses_validation

    def _read_data(self, X: Any, y: Any, sample_weight: Any, held: Any) -> EnsembleData:
        examples = self._read_examples(X, y, sample_weight, held)
        kept, table = np.flatnonzero(examples.is_kept), examples.table
        shown = as_given(X, table, self._schema)
        given = examples.X.whole if shown is examples.X.whole.value else Shared(shown)
        targets = examples.y
        if not is_classifier(self):
            targets = read_real_targets(y)[0][kept]
            targets = targets[:, 0] if targets.shape[1] == 1 else targets
        return EnsembleData(examples, table, given, kept, targets, examples.training_set().strata)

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
    ) -> tuple[list[list[Any]], list[Array]]:
        """All the members for each set of rows, and the samples that the first team drew.

        Every network is trained in the one call.
        """
        share, first_samples = sampling.row_share(self.max_samples, len(data.y)), []
        repeats = isinstance(self.diversity, str) and self.diversity == "bootstrap"
        teams = [list(designs) for _ in row_sets]
        training_sets: dict[tuple[int, int], TrainingSet] = {}
        fits: dict[tuple[int, int], Callable[[], Any]] = {}
        for i, (design, view) in enumerate(zip(designs, self.views_, strict=True)):
            if foreign_members.is_frozen(design):
                continue
            samples = [sampling.draw_rows(r, data.strata, share, repeats, rng) for r in row_sets]
            first_samples.append(samples[0])
            if is_foreign(design):
                for t, rows in enumerate(samples):
                    fits[t, i] = self._foreign_member_fit(design, view, rows, data, rng)
            else:
                examples = data.examples.view(view)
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
        return teams, first_samples

    def _foreign_member_fit(
        self, design: Any, view: Array, rows: Array, data: EnsembleData, rng: np.random.Generator
    ) -> Callable[[], Any]:
        y, all_weights = data.y[rows], data.examples.weights
        has_gaps = data.examples.columns.has_gaps
        gaps = np.unique([np.isnan(data.table[:, c]).argmax() for c in view if has_gaps[c]])
        weights = all_weights.given[rows] if all_weights else None
        foreign_member = foreign_members.unfitted(design, y, is_classifier(self), rng)
        self._lend_precision(foreign_member)
        return partial(
            foreign_members.fit_foreign,
            foreign_member,
            data.given,
            data.places[rows],
            view,
            y,
            weights,
            schema_at(self._schema, view),
            gaps.astype(np.intp),
        )

    def _outputs_on(self, team: list[Any], rows: Array, data: EnsembleData) -> Iterator[Array]:
        """For some of the training rows, a block at a time."""
        prediction = Prediction.record(self, OUTPUTS._replace(arguments=(team,)), data.table)
        for block in row_blocks(len(rows), self.n_features_in_):
            places = data.places[rows[block]]
            given = take(data.given.value, places)
            yield self._by_member(prediction(self, data.table[places], given))

    def _score_out_of_bag(self, samples: list[Array], data: EnsembleData) -> None:
        n, is_kept = len(data.y), data.examples.is_kept
        says = out_of_bag.says(samples, n, self.combiner_._member_weights(len(samples)))
        found = np.full((len(is_kept), self._width), np.nan)
        outputs = self._outputs_on(self.estimators_, np.arange(n), data)
        found[is_kept] = out_of_bag.means(outputs, says)
        self._keep_out_of_bag(found)
        self.oob_score_ = out_of_bag.score(found[is_kept], data.y, self._classes)

    def _keep_out_of_bag(self, found: Array) -> None:
        """It may change them, as `predict` would."""
        raise NotImplementedError

    def _fit_combiner(self, teams: list[list[Any]], tests: list[Array], data: EnsembleData) -> None:
        """On each team's outputs for its test rows."""
        pairs, rows = zip(teams, tests, strict=True), np.concatenate(tests)
        if self.combiner_.learns or any(map(is_foreign, self._designs())):
            outputs = [out for team, held in pairs for out in self._outputs_on(team, held, data)]
        else:  # it takes only their shape, which is known
            outputs = [np.full((1, len(self.estimators_), self._width), 1 / self._width)]
        source = data.given.value if self._schema else data.table
        inputs = take(source, data.places[rows]) if self.combiner_.reads_inputs else None
        if self._schema and "categorical_features" in vars(self.combiner_):
            self.combiner_.set_params(categorical_features=category_flags(self._schema))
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
        pairs, outputs = on_all_columns(team or self.estimators_, self.views_, self.scaler_), []
        for view, neighbors in groupby(pairs, lambda pair: pair[1].tolist()):
            runs = runs_of(member for member, _ in neighbors)
            outputs += [self._record_run(forward, feed, run, np.array(view)) for run in runs]
        return join(forward.together(*outputs))

    def _record_run(self, forward: Forward, feed: Feed, run: list[Any], view: Array) -> Buffer:
        classes, width = self._classes, self._width
        if (maker := unrecordable(run[0])) is not None:
            answers = partial(
                foreign_members.answers, run[0], view, classes, width, self._placement
            )
            return forward.outside(maker, answers, width)
        outputs = record_run(forward, forward.at(feed, view), run, classes)
        if (found := outputs.columns // len(run)) != width:
            raise ValueError(f"One of estimators predicts {found} targets, but y has {width}.")
        return outputs

    def _record_shares(self, forward: Forward, feed: Feed) -> Buffer:
        return self.combiner_._record_shares(forward, feed)

    def _record_estimate(self, forward: Forward, feed: Feed) -> Buffer:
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
        self.member_places_ = {n: i for n, i in self._places().items() if i < len(self.estimators_)}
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
