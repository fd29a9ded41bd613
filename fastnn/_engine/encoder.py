"""The map from a table's columns, of any kind and with gaps, to a network's inputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.schema import CODE, TEXT, Schema, as_codes, schema_at
from fastnn._base.tables import as_table
from fastnn._base.types import Array, Table
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import MOST_PLACES, Step
from fastnn._kernels import get_backend, ops
from fastnn._kernels.ops import Buffer, Curve


class Recipe(NamedTuple):
    """The rows of `ops.Encode`'s recipe. Each has a value for each output, or one for them all."""

    source: Any
    curve: Any = Curve.LINE
    slope: Any = 1.0
    offset: Any = 0.0
    gain: Any = 1.0
    bias: Any = 0.0
    low: Any = 0.0
    high: Any = 0.0
    fill: Any = 0.0

    def as_array(self) -> Array:
        result = np.empty((len(self), max(map(np.size, self))))
        for row, values in zip(result, self, strict=True):
            row[:] = values
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoder(Scaler):
    """Scales each column, and then makes one or more bounded inputs of it.

    The first outputs are one for each column: its number, or its first level. After them come the
    other levels, the flags for gaps, the parts of dates and the bins. `sources` has the column of
    each.
    """

    recipe: Array
    schema: Schema = None

    _arrays = (*Scaler._arrays, "recipe")

    @property
    def n_outputs(self) -> int:
        return self.recipe.shape[1]

    @property
    def sources(self) -> Array:
        return self.recipe[0].astype(np.intp)

    @property
    def key(self) -> tuple[Any, ...]:
        return *super().key, self.recipe.tobytes()

    def transform(self, X: Any) -> Array:
        return self.apply(as_table(X) if hasattr(X, "tocsr") else as_codes(X, self.schema))

    def apply(self, table: Table) -> Array:
        if table.shape[0] == 0:
            return np.empty((0, self.n_outputs))
        engine = Engine(get_backend("auto"), 1, np.dtype(np.float64))
        return engine.evaluate(Feed.of(table).scaled(self))

    def inverse_transform(self, X: Any) -> Array:
        """A date comes back as seconds since 1970, and a category as its place among the levels."""
        X, whole = np.asarray(X, np.float64), Recipe(*self.recipe)
        own = Recipe(*self.recipe[:, : len(self.shift)])
        t = (X[..., : len(self.shift)] - own.bias) / own.gain
        t = np.where(own.curve == Curve.SOFT, t / np.sqrt(np.maximum(1 - t * t, 1e-16)), t)
        result = super().inverse_transform((t - own.offset) / own.slope)
        for place, column in enumerate(self.schema or ()):
            if column.kind in (TEXT, CODE):
                levels = np.flatnonzero((whole.source == place) & (whole.curve == Curve.DISTANCE))
                distances = (X[..., levels] - whole.bias[levels]) / whole.gain[levels]
                result[..., place] = -whole.offset[levels][distances.argmin(axis=-1)]
        return result

    def at(self, columns: Array | slice) -> Encoder:
        everything = np.arange(len(self.shift))
        if np.array_equal(places := everything[columns], everything):
            return self
        others = len(everything) + np.argsort(self.sources[len(everything) :], kind="stable")
        groups = np.split(others, np.searchsorted(self.sources[others], everything[1:]))
        chosen, new = [groups[place] for place in places], np.arange(len(places))
        recipe = self.recipe[:, np.concatenate([places, *chosen])]
        recipe[0] = np.r_[new, new.repeat([*map(len, chosen)])]
        return replace(
            self, **vars(super().at(places)), recipe=recipe, schema=schema_at(self.schema, places)
        )

    def then(self, other: Scaler | None) -> Encoder:
        if other is None or other.is_identity:
            return self
        assert type(other) is Scaler
        old, shift, scale = Recipe(*self.recipe), other.shift, other.scale
        ends = (
            replace(other, constant=None).apply(values[None])[0]
            for values in (old.low, old.high, old.fill)
        )
        recipe = Recipe(*old[:4], old.gain * scale, (old.bias - shift) * scale, *ends)
        return replace(self, recipe=recipe.as_array())

    @property
    def is_identity(self) -> bool:
        return False

    @property
    def as_affine(self) -> Scaler | None:
        """The plain map that agrees with it within its bounds, if there is one."""
        own = Recipe(*self.recipe)
        if self.schema or self.n_outputs > len(self.shift) or own.curve.any():
            return None
        scale = self.scale * own.slope * own.gain
        shift = self.shift - (own.offset * own.gain + own.bias) / scale
        is_unit = bool(np.all((own.low == 0) & (own.high == 1)))
        return Scaler(shift, scale, is_unit, self.constant)

    def expand(self, step: Step, x: Buffer) -> Buffer:
        return encode(step, x, self.recipe)


def encode(step: Step, x: Buffer, recipe: Array) -> Buffer:
    sources = recipe[0]
    if not (0 <= sources.min() <= sources.max() < x.columns <= MOST_PLACES):
        raise ValueError(f"The encoder reads other columns than the {x.columns} that it has.")
    assert len(recipe) == len(Recipe._fields)
    x.sparse, output = False, step.like(x, len(sources), sparse=True)
    step.record(ops.Encode(x, step.constant(recipe), output))
    return output


Encoder.__module__ = "fastnn"  # for pickles
