"""The estimators that take a table as it is: with text, categories, dates and gaps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._base import schema as schemas
from fastnn._base.cells import Cells, is_frame, read_cells
from fastnn._base.checks import Allowed, one_of
from fastnn._base.schema import Schema
from fastnn._base.tables import dense
from fastnn._base.types import Table
from fastnn._engine.encoder import Encoder
from fastnn._engine.feed import Feed
from fastnn._estimator.base import RowReader
from fastnn._estimator.declarations import declared, setting
from fastnn._estimator.frames import column_names, find_columns, has_plain_numbers
from fastnn._estimator.validation import (
    check_columns,
    checked_feed,
    read_feed,
    read_flat_feed,
    unmasked,
)
from fastnn._kernels.contract import Domain

COLUMNS = Allowed(
    lambda v: not isinstance(v, str) and np.ndim(np.array(v, object)) == 1,
    "a list of names, places or booleans",
)


@declared
class TableReader(RowReader):
    categorical_features: Any = setting(
        default="from_dtype",
        allowed=one_of("from_dtype", None) | COLUMNS,
        help="The columns that are categories, whatever their dtype. Any other is then read as "
        "numbers or dates if it can be. See docs/training.md.",
    )

    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {"categorical_features": "from_dtype"}
    _refuses_identifiers = cast(Any, True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _input_scaler(self) -> Any:
        return vars(self).get("scaler_")

    @property
    def _schema(self) -> Schema:
        return self._input_scaler and self._input_scaler.schema

    @property
    def _n_inputs(self) -> int:
        """Those of its weights; before there is a scaler, the fewest that they can be."""
        return self._input_scaler.n_outputs if self._input_scaler else self.n_features_in_

    @property
    def _domain(self) -> Domain:
        return Domain.GAPS if isinstance(self._input_scaler, Encoder) else Domain.FINITE

    def _read(self, X: Any) -> Feed:
        """A part is handed the feed that its owner has read."""
        if not self._input_scaler:  # it is slow
            check_is_fitted(self)
        return X if isinstance(X, Feed) else self._read_like(X, self._schema)

    def _read_first(self, X: Any, is_stream: bool = False) -> Feed:
        """Training rows, which define the features and what kind each is."""
        if isinstance(X, Feed):
            self._flatten(X.tables[0], True, "X")
            self.n_features_in_ = X.n_features
            return X
        listed = self.categorical_features
        is_listed = not (listed is None or isinstance(listed, str) or len(listed) == 0)
        X = self._flatten(X, True, "X")  # it finds out whether the rows are images
        if self._needs_whole_rows and is_listed:
            raise ValueError("categorical_features cannot be used with images.")
        if self._needs_whole_rows or (_is_numeric(X) and not is_listed):
            return read_flat_feed(self, X, True, "X", allows_gaps=True)
        if hasattr(X, "tocsr"):
            raise ValueError("categorical_features needs a dense X.")
        table = read_cells(unmasked(X), "X")
        check_columns(self, X, reset=True)
        pairs = zip(table, self._categories(), strict=True)
        schema = schemas.schema_of([self._describe(*pair, is_stream) for pair in pairs])
        return self._as_feed(table, schema, "X", in_row_order=True)

    def _read_like(self, X: Any, schema: Schema, name: str = "X") -> Feed:
        """More rows with the features that the model has."""
        if self._needs_whole_rows or (schema is None and _is_numeric(X)):
            feed = read_feed(self, X, False, name, allows_gaps=True)
        else:
            table = read_cells(dense(unmasked(X)), name)
            check_columns(self, X, False, name)
            feed = self._as_feed(table, schema, name)
        is_helpless = feed.has_gaps and self._input_scaler and self._domain != Domain.GAPS
        return Feed.of(self._filled(feed.tables[0], name)) if is_helpless else feed

    def _as_feed(
        self, table: Sequence[Cells], schema: Schema, name: str, in_row_order: bool = False
    ) -> Feed:
        codes, labels = schemas.encode_cells(table, schema, name), [own.label for own in table]
        feed = checked_feed(codes, name, labels, self.n_threads, True, in_row_order)
        return replace(feed, schema=schema)

    def _filled(self, table: Table, name: str) -> Table:
        """A plain map's shift is a column's mean, or the zero of pixels and counts."""
        if not getattr(self, "standardize", True):
            place, names = int(np.isnan(table).any(axis=0).argmax()), column_names(self)
            label = place if names is None else names[place]
            raise ValueError(
                f"{name} contains NaN (a missing value) in column {label!r}. With "
                "standardize=False the model has no value to put there, unless its training rows "
                "had gaps too."
            )
        return np.where(np.isnan(table), self._input_scaler.shift, table)

    def _categories(self) -> list[bool | None]:
        """Whether each column is one; None where its dtype is to say."""
        listed, count = self.categorical_features, self.n_features_in_
        if isinstance(listed, str):
            return [None] * count
        places = find_columns([[] if listed is None else listed], self, "categorical_features")[0]
        return np.isin(np.arange(count), places).tolist()

    def _describe(self, cells: Cells, is_category: bool | None, is_stream: bool) -> schemas.Column:
        try:
            column = schemas.describe(cells, is_category, is_stream)
        except ValueError as error:
            raise ValueError(f"Column {cells.label!r} of X cannot be read: {error}.") from None
        is_chosen = is_category or (is_stream and cells.is_declared)
        if column.kind == schemas.TEXT and not is_chosen and self._refuses_identifiers:
            schemas.refuse_identifiers(cells, "X")
        return column


def _is_numeric(X: Any) -> bool:
    """Or no table at all, which scikit-learn's checks then report."""
    if hasattr(X, "collect"):
        raise ValueError("X is a lazy frame. Call its collect() first.")
    if type(X) is not np.ndarray and is_frame(X):
        return has_plain_numbers(X)
    if not isinstance(X, np.ndarray | list | tuple):
        return True
    try:
        array = np.asarray(X)
    except ValueError:
        return True
    return array.dtype.kind in "biufc" or array.ndim != 2
