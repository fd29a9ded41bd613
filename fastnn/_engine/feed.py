"""Where a step's input comes from: tables, read in place, through scaling and frozen layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias, cast

import numpy as np

from fastnn._base.schema import Schema
from fastnn._base.tables import dense
from fastnn._base.types import Array, Table
from fastnn._engine.step import Step
from fastnn._kernels.contract import Batches
from fastnn._kernels.ops import Buffer, Source

Stage: TypeAlias = Callable[[Step, Buffer], Buffer]


@dataclass(frozen=True, eq=False)
class Scaler:
    """The map ``(x - shift) * scale`` on each column, held to [0, 1] if ``clip``.

    The columns that ``constant`` marks have not varied in training. They map to 0 whatever they
    hold, and back to their ``shift``. No result is further from 0 than ``limit``.
    """

    shift: Array
    scale: Array
    clip: bool = False
    constant: Array | None = None
    limit: float = math.inf

    _arrays: ClassVar[tuple[str, ...]] = "shift", "scale", "constant"
    schema = cast(Schema, None)
    """How it reads a table that is not all numbers."""

    def __post_init__(self) -> None:
        # Prepared calls rely on it that a scaler is only ever replaced.
        for name in self._arrays:
            if isinstance(values := getattr(self, name), np.ndarray | list | tuple):
                kind = None if isinstance(values, np.ndarray) or name == "constant" else np.float64
                vars(self)[name] = np.asarray(values, kind).view()
                vars(self)[name].flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @classmethod
    def identity(cls, n_features: int) -> Scaler:
        return cls(np.zeros(n_features), np.ones(n_features))

    @property
    def gain(self) -> Array:
        """`scale`, with zeros for the constant columns."""
        return self.scale if self.constant is None else self.scale * ~self.constant

    @property
    def unit(self) -> Array:
        """Likewise for the way back."""
        return 1 / self.scale if self.constant is None else 1 / self.scale * ~self.constant

    @property
    def bounds(self) -> tuple[float, float] | None:
        """What the results are held to, if anything."""
        if self.clip:
            return 0.0, 1.0
        return (-self.limit, self.limit) if self.limit < math.inf else None

    @property
    def n_outputs(self) -> int:
        return len(self.shift)

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for maps that do the same."""
        return self.shift.tobytes(), self.gain.tobytes(), self.bounds

    @property
    def is_identity(self) -> bool:
        return not (self.bounds or self.shift.any() or (self.gain != 1).any())

    @property
    def as_affine(self) -> Scaler | None:
        return self

    def transform(self, X: Any) -> Array:
        return self.apply(X)

    def apply(self, table: Table) -> Array:
        """For a table that has been read as numbers."""
        scaled = np.asarray(dense(table), np.float64) - self.shift
        scaled *= self.gain
        return scaled.clip(*self.bounds, scaled) if self.bounds else scaled

    def inverse_transform(self, X: Any) -> Array:
        values = np.asarray(X, np.float64) / self.scale
        return (values if self.constant is None else values * ~self.constant) + self.shift

    def at(self, columns: Array | slice) -> Scaler:
        constant = None if self.constant is None else self.constant[columns]
        return Scaler(self.shift[columns], self.scale[columns], self.clip, constant, self.limit)

    def then(self, other: Scaler | None) -> Scaler:
        """The map that does both, for another that was fitted on this one's output."""
        if other is None:
            return self
        if other.shift.shape != self.shift.shape:
            raise ValueError("The two scalers are for different columns.")
        marks = [scaler.constant for scaler in (self, other) if scaler.constant is not None]
        shift, scale = self.shift + other.shift / self.scale, self.scale * other.scale
        limit = min(float(np.max((self.limit + np.abs(other.shift)) * other.scale)), other.limit)
        constant = np.any(marks, 0) if marks else None
        return Scaler(shift, scale, self.clip or other.clip, constant, limit)

    def record(self, step: Step, x: Buffer) -> Buffer:
        scale, offset = step.constant(self.gain), step.constant(-self.shift * self.gain)
        bounds = self.bounds or (-math.inf, math.inf)
        return self.expand(step, step.multiply_add(x, scale, offset, bounds=bounds))

    def expand(self, step: Step, x: Buffer) -> Buffer:
        """What follows the shift and the scale."""
        return x

    def record_inverse(self, x: Buffer) -> Buffer:
        return x * self.unit + self.shift

    def source(self, table: Table) -> Source:
        shift, scale = (np.ascontiguousarray(v, np.float64) for v in (self.shift, self.gain))
        return Source(table, shift, scale, self.bounds)


@dataclass(frozen=True)
class Feed:
    """Rows that are made a batch at a time, so that no layer's input is ever held whole."""

    tables: tuple[Table, ...]
    n_features: int
    rows: Array | None = None
    """The rows to use, numbered through all the tables; None for every one."""
    scaler: Scaler | None = None
    stages: tuple[Stage, ...] = ()
    bounds: tuple[float, float] | None = None
    """The lowest and highest value in the tables, if a scan has found them."""
    schema: Schema = None
    """By which the tables were read."""
    has_gaps: bool = False

    @classmethod
    def of(cls, table: Table, rows: Array | None = None) -> Feed:
        return cls((table,), table.shape[1], rows)

    @property
    def n_rows(self) -> int:
        return sum(table.shape[0] for table in self.tables) if self.rows is None else len(self.rows)

    def only(self, positions: Array) -> Feed:
        """Some of these rows."""
        return replace(self, rows=positions if self.rows is None else self.rows[positions])

    def followed_by(self, other: Feed) -> Feed:
        """These rows, then all of another's table."""
        first, (table,) = sum(table.shape[0] for table in self.tables), other.tables
        rows = None if self.rows is None else np.r_[self.rows, first : first + table.shape[0]]
        tables, has_gaps = (*self.tables, table), self.has_gaps or other.has_gaps
        return replace(self, tables=tables, rows=rows, bounds=None, has_gaps=has_gaps)

    def scaled(self, scaler: Scaler | None) -> Feed:
        if scaler is None:
            return self
        if self.scaler or self.stages:
            return self.through(scaler.record, scaler.n_outputs)
        return replace(self, scaler=scaler, n_features=scaler.n_outputs)

    def through(self, stage: Stage, n_features: int) -> Feed:
        return replace(self, stages=(*self.stages, stage), n_features=n_features)

    def batches(
        self, batch_size: int, seed: int = 0, shuffle: bool = False, first_step: int = 0
    ) -> Batches:
        per_epoch = -(-self.n_rows // int(batch_size))
        return Batches(self.n_rows, per_epoch, int(seed), shuffle, int(first_step), self.rows)

    def record(self, step: Step) -> Buffer:
        x = step.batch(*map(self.scaler.source if self.scaler else Source, self.tables))
        x = self.scaler.expand(step, x) if self.scaler else x
        for stage in self.stages:
            x = stage(step, x)
        return x


Scaler.__module__ = "fastnn"  # for pickles
