"""A learning rule's settings, and what it asks of its arrays and its data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastnn._base.tables import read_sample_weight, require_unit_range
from fastnn._base.types import Array, Table
from fastnn._engine.engine import Engine, Rule
from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import Descent
from fastnn._engine.step import Optimizer, Step
from fastnn._engine.weighted import WeightedStep
from fastnn._kernels.arrays import finite_range
from fastnn._kernels.ops import Program
from fastnn._rules.settings import check_settings
from fastnn.kernels._arguments import (
    UNIT_REMEDY,
    Placement,
    require_features,
    require_finite,
    require_representable,
    require_shape,
)

Arrays = dict[str, Any]
"""By the names of a kernel's arguments: the parameters in their order, and then any others."""


@dataclass(frozen=True)
class Learner:
    """Equal ones record the same step on arrays of the same shapes."""

    parameters: ClassVar[dict[str, str]]
    """The rule's name for each. It holds its "weights" transposed."""
    state: ClassVar[tuple[str, ...]] = ()
    """The other arrays that a step changes."""
    constants: ClassVar[frozenset[str]] = frozenset()

    @property
    def is_binary(self) -> bool:
        return False

    def shapes(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        """Those that are due. The first is (units, features)."""
        raise NotImplementedError

    def rule(self, arrays: Arrays, in_place: bool) -> Rule:
        raise NotImplementedError

    def check_rows(self, table: Table) -> None:
        """Beyond their range."""

    def check_state(self, arrays: Arrays) -> None:
        """Beyond its being finite."""

    def as_held(self, arrays: Any) -> dict[str, Array]:
        """An array for each parameter, as the rule names and holds it."""
        names = self.parameters.values()
        return {k: own.T if k == "weights" else own for k, own in zip(names, arrays, strict=True)}

    def require_shapes(self, arrays: Arrays) -> None:
        shapes = self.shapes(arrays)
        for name, array in arrays.items():
            require_shape(array, name, shapes[name.rpartition(" of ")[2]])


def one_for_each(learner: Learner, arrays: Any, name: str) -> Arrays:
    """Such as the velocities, under names that say whose each is."""
    if not isinstance(arrays, tuple | list) or len(arrays) != len(learner.parameters):
        raise ValueError(f"{name} must be a tuple of arrays for {', '.join(learner.parameters)}.")
    return {
        f"{name} of {own}": array for own, array in zip(learner.parameters, arrays, strict=True)
    }


@dataclass(frozen=True)
class Momentum:
    """SGD's settings beside its rate."""

    momentum: float
    weight_decay: float

    def __post_init__(self) -> None:
        check_settings(momentum=self.momentum, weight_decay=self.weight_decay)

    def arrays(self, learner: Learner, velocities: Any) -> Arrays:
        if velocities is not None and not self.momentum:
            raise ValueError("velocities need a momentum above 0.")
        return {} if velocities is None else one_for_each(learner, velocities, "velocities")

    def descent(self, learner: Learner, arrays: Arrays, learning_rate: float) -> Descent:
        descent = Descent(learning_rate, "sgd", self.momentum, self.weight_decay)
        if given := [own for name, own in arrays.items() if name.startswith("velocities")]:
            for name, own in learner.as_held(given).items():
                descent.state[f"{name}.velocity"] = own if own.ndim == 2 else own[None]
        return descent


@dataclass(frozen=True, eq=False, repr=False)
class BoundRule:
    """A learner on checked arrays."""

    learner: Learner
    arrays: Arrays
    placement: Placement
    engine: Engine

    @classmethod
    def of(
        cls, learner: Learner, arrays: Arrays, placement: Placement, check_input: bool
    ) -> BoundRule:
        learner.require_shapes(arrays)
        engine = placement.engine(next(iter(arrays.values())).dtype)
        if check_input:
            require_finite(arrays, engine.n_threads)
            learner.check_state(arrays)
        return cls(learner, arrays, placement, engine)

    @property
    def n_features(self) -> int:
        return next(iter(self.arrays.values())).shape[1]

    def accept(self, X: Any, check_input: bool) -> Table:
        table = self.placement.table(X)
        require_features(table, self.n_features)
        if check_input:
            low, high = finite_range(table, n_threads=self.engine.n_threads)
            require_representable(low, high, self.engine.dtype)
            if self.learner.is_binary:
                require_unit_range(low, high, UNIT_REMEDY)
            self.learner.check_rows(table)
        return table

    def record(
        self, table: Table, batch_rows: int, optimizer: Optimizer, weights: Array | None = None
    ) -> Program:
        """`weights` is a column beside the table."""
        plan = self.engine.dtype, batch_rows, optimizer
        step = Step(*plan) if weights is None else WeightedStep(*plan, weights)
        rule = self.learner.rule(self.arrays, in_place=isinstance(optimizer, Descent))
        rule(step, Feed.of(table).record(step))
        return step.program()


def row_weights(placement: Placement, sample_weight: Any, n_rows: int) -> Array | None:
    """As a column with a mean of 1."""
    if sample_weight is None:
        return None
    weights = read_sample_weight(placement.on_host(sample_weight, "sample_weight"), n_rows)
    if not weights.any():
        raise ValueError("Every sample weight is zero: at least one must be positive.")
    relative = weights / weights.max()
    return np.divide(relative, relative.mean())[:, None]
