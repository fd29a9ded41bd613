"""The restricted Boltzmann machine on categories."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted

from fastnn._base.cells import read_cells
from fastnn._base.checks import Allowed
from fastnn._base.schema import Column, Schema
from fastnn._base.types import Array
from fastnn._engine.encoder import Recipe, encode
from fastnn._engine.feed import Feed
from fastnn._engine.resampling import resample
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.frames import Shortcut, shortcut_for
from fastnn._estimator.kept import NAMED, kept_by
from fastnn._estimator.streaming import Stream, on_snapshot
from fastnn._estimator.validation import check_columns, checked_feed
from fastnn._kernels.contract import Domain
from fastnn._kernels.ops import Buffer, Curve
from fastnn._rules.boltzmann.couplings import couplings, mean_variances, zero_sum
from fastnn._rules.boltzmann.machine import Model
from fastnn.blocks import _categories
from fastnn.blocks._boltzmann import BoltzmannBlock
from fastnn.blocks._unsupervised import Extras

CATEGORIES = Allowed(
    lambda v: (
        isinstance(v, str | list | tuple | range | np.ndarray)
        and getattr(v, "ndim", 1) > 0
        and len(v) > 0
    ),
    '"auto", the states of every column, or a list of those of each',
)
COUPLING_ROWS = 1024


@f.described("ndarray")
def _states(value: Any, sizes: f.Sizes) -> None:
    f.labels("states", ordered=False)(value, f.Sizes())
    is_plain = value.dtype.kind in "Ui" or (value.dtype == np.float64 and np.isfinite(value).all())
    f.need(is_plain, "must hold text or numbers")


@declared
class CategoricalRBM(BoltzmannBlock):
    """Restricted Boltzmann machine whose columns each take one of their own states.

    X may hold codes, text or categories, with gaps, or be aligned sequences as one string each.
    Samples are an array of those values. `impute` gives each gap its likeliest state.
    """

    n_components: int = setting(default=50, kw_only=False, help="Hidden units.")
    categories: Any = setting(
        default="auto",
        allowed=CATEGORIES,
        help="The states of every column, such as an alphabet in a string, or a list of "
        'those of each. "auto" takes those that occur in each column.',
    )

    categories_ = fitted(f.list_of(_states, "features"), "Each column's states.")
    edges_ = fitted(
        f.integers(None),
        "A visible unit stands for each state of each column in turn. Those of column i are from "
        "`edges_[i]` up to `edges_[i + 1]`.",
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    @on_snapshot
    def couplings(self) -> Array:
        """How strongly each two columns are coupled, of shape (n_features, n_features).

        It is the norm of the couplings between their states, less the average product of the two
        columns' norms. The highest entries predict a protein's contacts.
        """
        check_is_fitted(self)
        return couplings(self.components_, self._unit_variances(), self.edges_, self.n_threads)

    def _unit_variances(self) -> Array:
        """Given a row, and on average over rows like the data's."""
        rows = resample(self.mixture_shares_, COUPLING_ROWS, self._repeatable(None))
        means = self.mixture_means_
        if (chains := self.chains_) is not None:  # a draw from one of these is itself
            rows, means = np.r_[rows, len(means) + np.arange(len(chains))], np.r_[means, chains]
        return mean_variances(self._fitted_engine(), self._model, means, rows)

    def unit_weights(self, unit: int) -> list[Array]:
        """A hidden unit's weights on each column's states, less their mean in that column."""
        check_is_fitted(self)
        return np.split(zero_sum(self.components_[[unit]], self.edges_)[0], self.edges_[1:-1])

    @property
    def _model(self) -> Model:
        return replace(super()._model, edges=self.edges_)

    @property
    def _predicts_from(self) -> tuple[str, ...]:
        return *super()._predicts_from, "edges_", "offset_visible_"

    @property
    def _n_visible(self) -> int:
        return int(self.edges_[-1])

    @property
    def _can_pretrain(self) -> bool:
        return False

    # Reading

    @property
    def _schema(self) -> Any:
        return self._readers[1] if "categories_" in vars(self) else None

    @property
    def _readers(self) -> tuple[list[Array], Schema, _categories.Lookup | None]:
        """The categories, and what is made from them."""
        own, kept = self.categories_, kept_by(self).get(Column)
        if not kept or kept[0] is not own:
            kept = self._kept[Column] = own, _categories.schema_of(own), _categories.Lookup.of(own)
        return kept

    def _shortcut(self, X: Any) -> Shortcut | None:
        categories, _, lookup = self._readers
        from_frame = shortcut_for(self, X)
        if lookup is None or (NAMED in vars(self) and not from_frame):
            return None

        def read(state: dict[str, Any], X: Any) -> Array | None:
            if state["categories_"] is not categories:
                return None
            return lookup.read(from_frame(state, X) if from_frame else _categories.as_table(X))

        return read

    @property
    def _domain(self) -> Domain:
        return Domain.FINITE

    def _read_with_gaps(self, X: Any) -> Feed:
        if "components_" not in vars(self):
            check_is_fitted(self)
        return self._read_codes_of(X, "X", False, is_strict=False)

    def _read_codes_of(self, X: Any, name: str, reset: bool, is_strict: bool) -> Feed:
        read = None if reset else self._shortcut(X)
        if read is None or (codes := read(self.__dict__, X)) is None:
            codes = self._read_by_column(X, name, reset, is_strict)
        codes = codes.astype(np.float64, copy=False)
        feed = checked_feed(codes, name, None, self.n_threads, True, in_row_order=True)
        return replace(feed, schema=self._schema)

    def _read_by_column(self, X: Any, name: str, reset: bool, is_strict: bool) -> Array:
        X = _categories.as_table(X)
        if isinstance(X, np.ndarray) and X.dtype.kind not in "OSTU":  # for scikit-learn's messages
            check_array(X, dtype=None, ensure_all_finite=False, input_name=name)
        table = read_cells(X, name)
        check_columns(self, X, reset, name)
        if reset:
            self.categories_ = _categories.find_categories(table, self.categories)
            self.edges_ = np.cumsum([0, *map(len, self.categories_)])
        rarest = None if is_strict else self._rarest
        return _categories.read_codes(table, self._schema, name, rarest)

    def _rarest(self) -> Array:
        return np.array([own.argmin() for own in np.split(self._frequencies, self.edges_[1:-1])])

    def _read_examples(self, X: Any, sample_weight: Any, resume: bool) -> tuple[Feed, Extras]:
        feed = self._read_codes_of(X, "X", not resume, is_strict=True)
        gaps = np.isnan(feed.tables[0]) if feed.has_gaps else None
        feed, extras = self._weigh(replace(feed, schema=None), sample_weight)
        return feed, extras._replace(gaps=gaps)

    def _streams(self, X: Any, *others: Array) -> bool:
        if not self.__sklearn_is_fitted__() or (stream := kept_by(self).get(Stream)) is None:
            return False
        return stream.go_on(self, *self._read_codes_of(X, "X", False, is_strict=True).tables)

    def _read_held_out(self, X_val: Any) -> Feed:
        return self._without_gaps(
            self._read_codes_of(X_val, "X_val", False, is_strict=False), "X_val"
        )

    def _copy_with_gaps(self, X: Any) -> Array:
        """A state that it does not know could not be given back."""
        return self._read_codes_of(X, "X", False, is_strict=True).tables[0].copy()

    def _read_start(self, X: Any) -> Feed:
        check_is_fitted(self)
        return self._without_gaps(self._read_codes_of(X, "X", False, is_strict=True), "X")

    def _filled(self, feed: Feed, fill: Array | None = None) -> Feed:
        return feed  # `_one_hot` does it

    def _refuse_raw_pixels(self, feed: Feed) -> None:
        pass

    def _fit_scaler(self, columns: Columns) -> None:
        return None

    def _inputs(self, feed: Feed) -> Feed:
        return feed.through(self._one_hot, self._n_visible)

    _scale = _as_scored = _inputs

    @property
    def _sources(self) -> Array:
        return np.arange(self.n_features_in_).repeat(np.diff(self.edges_))

    @property
    def _frequencies(self) -> Array:
        """Those of the states; before they are known, zeros."""
        return vars(self).get("offset_visible_", np.zeros(self._n_visible))

    def _one_hot(self, step: Step, codes: Buffer) -> Buffer:
        """A gap is spread over its column's states, by their frequencies."""
        sources = self._sources
        states = np.arange(len(sources)) - self.edges_[sources]
        recipe = Recipe(sources, Curve.DISTANCE, 1, -states, -1, 1, 0, 1, self._frequencies)
        return encode(step, codes, recipe.as_array())

    def _by_unit(self, flags: Array, others: bool) -> Array:
        return flags[:, self._sources]

    def _table_of(self, states: Array) -> Array:
        starts, certain = self.edges_[:-1], np.flatnonzero(states == 1)
        if len(certain) == len(states) * len(starts):  # draws, which need no search
            firsts = np.add.outer(np.arange(len(states)) * float(states.shape[1]), starts)
            return certain.reshape(firsts.shape) - firsts
        groups = np.split(states, starts[1:], axis=1)
        return np.stack([own.argmax(axis=1) for own in groups], axis=1).astype(np.float64)

    def _present(self, table: Array) -> Array:
        return _categories.labels_at(table, self.categories_)

    # Training

    def _start_weights(self, weights: Array, scaled: Columns) -> None:
        """Each state counts as seen once more than it was."""
        self.components_ = zero_sum(weights, self.edges_).astype(self.dtype, order="F")
        self.intercept_hidden_ = np.zeros(len(weights), self.dtype)
        logs = np.log(scaled.mean * scaled.feed.n_rows + 1)
        self.intercept_visible_ = zero_sum(logs[None], self.edges_)[0].astype(self.dtype)

    def _first_means(self, scaled: Columns) -> Array:
        """Among the cells that are not gaps."""
        means = scaled.mean + 1e-12
        return means / np.add.reduceat(means, self.edges_[:-1])[self._sources]

    def _check_fitted(self) -> None:
        is_due = np.array_equal(self.edges_, np.cumsum([0, *map(len, self.categories_)]))
        f.need(is_due, "edges_ does not suit categories_.")
        f.need(self.scaler_ is None, "scaler_ must be None.")
        super()._check_fitted()
