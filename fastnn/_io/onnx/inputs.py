"""A graph's inputs: one table of numbers, or for a mixed frame one for each column."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.schema import CODE, TEXT, UNSEEN, Column, Schema
from fastnn._base.types import Array
from fastnn._estimator.frames import column_names
from fastnn._io.onnx.graph import Graph, Tensor, concatenate

OUTPUT_NAMES = "predict", "predict_proba", "transform"
# onnxruntime spells out whatever else an array of objects holds.
EMPTY_CELLS = "", "nan", "None", "<NA>"


class Inputs:
    def __init__(self, model: Any, dtype: np.dtype[Any]) -> None:
        schema, names, count = model._schema, column_names(model), model.n_features_in_
        self._dtype, self._count = dtype, count
        self._is_split = bool(schema) and (names is not None or any(c.kind == TEXT for c in schema))
        if self._is_split:
            given = _distinct([f"x{i}" for i in range(count)] if names is None else names.tolist())
            kinds = [object if column.kind == TEXT else dtype for column in schema]
            self.graph = Graph([(name, kind, 1) for name, kind in zip(given, kinds, strict=True)])
        else:
            self.graph = Graph([("X", dtype, count)])

    def table(self, places: Array | None, schema: Schema) -> Tensor:
        """Those columns, or all, as `schema.as_codes` gives them."""
        first = self.graph.inputs[0]
        if not (self._is_split or schema):
            return first if places is None else first.take(places, axis=1)
        chosen = range(self._count) if places is None else places.tolist()
        cells = [
            self.graph.inputs[i] if self._is_split else first.take([i], axis=1) for i in chosen
        ]
        return concatenate([*map(self._read, cells, schema or [Column()] * len(cells))], axis=1)

    def _read(self, cells: Tensor, column: Column) -> Tensor:
        if (cells.dtype == object) != (column.kind == TEXT):
            raise TypeError("The model's parts disagree on whether a column holds text.")
        if column.kind == TEXT:
            codes = dict.fromkeys(EMPTY_CELLS, np.nan) | {
                level: float(place) for place, level in enumerate(column.levels)
            }
            table: Any = {"keys_strings": [*codes], "values_floats": [*codes.values()]}
            found = cells.apply(
                "LabelEncoder", dtype=np.float32, domain="ai.onnx.ml", default_float=UNSEEN, **table
            )
            return found.astype(self._dtype)
        if column.kind == CODE and column.levels:
            values = np.array(column.levels, float).astype(self._dtype)
            if len(np.unique(values)) < len(values):
                raise ValueError(f"A category has codes that {self._dtype} cannot tell apart.")
            matches = cells.compare("Equal", values).astype(self._dtype)
            numbers = np.arange(len(column.levels), dtype=float)[:, None] - UNSEEN
            return matches @ numbers + UNSEEN + cells * 0  # which keeps a NaN
        return cells


def _distinct(names: list[str]) -> list[str]:
    taken = dict.fromkeys(("", *OUTPUT_NAMES))
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return [*taken][-len(names) :]
