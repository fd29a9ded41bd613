"""The base of users' own blocks."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import check, one_of
from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import UNITS, Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import Setting, declared, fitted, setting
from fastnn._estimator.first_weights import glorot_uniform
from fastnn._estimator.scaling import common_scale, unit_range
from fastnn._kernels.ops import Buffer
from fastnn.blocks._block import Block

FIRST_ROWS = 4096
SCALINGS = {
    "centred": lambda columns: common_scale(columns, spread=0.25),
    "range": unit_range,
    None: lambda _: None,
}


def weights(*axes: str | int, help: str = "") -> Any:
    """Declare a fitted vector or matrix of floats, whose name ends with an underscore.

    Each axis is a length or a name, and axes of one name must have one length. "units" is
    `n_components`, and "features" is the number of columns.
    """
    if len(axes) not in (1, 2):
        raise ValueError(f"Weights have one axis or two, not {len(axes)}.")
    return fitted(f.floats(*axes), help)


@declared
class CustomBlock(Block):
    """One layer that learns by a rule of your own.

    A subclass declares any further `setting` and `weights`, and gives `rule`. It then has a
    constructor, `fit`, `partial_fit`, `transform` and the rest, can be saved and exported, and can
    pre-train a network.
    """

    n_components: int = setting(default=16, kw_only=False, help="Hidden units.")
    learning_rate: float | str = setting(
        default="auto", help='The first rate. "auto" is 0.01 for Adam, and 0.1 for SGD.'
    )

    scaler_ = fitted(
        f.maybe(f.scaler("features")), "The map from X to the rows that the rule sees, if any."
    )
    components_ = weights("units", "features", help="The encoder's weights.")

    activation: ClassVar[str] = "linear"
    """That of the hidden units: "linear", "sigmoid", "tanh" or "relu"."""
    scaling: ClassVar[str | None] = "centred"
    """"centred" divides centred columns by one factor, for a spread of 0.25 as pixels have.
    "range" maps each to [0, 1], and None leaves them as they are."""

    _is_abstract = True
    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.1, "adam": 0.01}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            raise TypeError(f"{cls.__name__} gets its constructor from its rules.setting lines.")
        for name in vars(cls).keys() & cls._settings.keys():
            if not isinstance(value := vars(cls)[name], Setting):
                setattr(cls, name, setting(default=value, kw_only=cls._settings[name].kw_only))
        declared(cls)
        own = [name for name in cls._attributes if name not in CustomBlock._attributes]
        if strays := [name for name in own if not name.endswith("_") or name.startswith("_")]:
            raise TypeError(f"{strays[0]} is fitted, so its name must only end with an underscore.")
        cls._parameter_names = "components_", *own
        check("activation", cls.activation, one_of(*UNITS))
        check("scaling", cls.scaling, one_of(*SCALINGS))

    def rule(self, step: Step, x: Buffer) -> None:
        """Record what a step does with `x`, its batch of scaled rows."""
        raise NotImplementedError(f"{type(self).__name__} has no rule(self, step, x).")

    def initialize(self, X: Array, rng: np.random.Generator) -> None:
        """Set any first weights, given up to 4,096 of the scaled rows.

        `components_` is already small and random, and any weights of known shape are zeros.
        """

    def encoder(self) -> Dense:
        """The layer of `transform`. By default it has `components_`, and no bias."""
        return Dense(self.components_.T, None, UNITS[self.activation])

    def decoder(self) -> Dense:
        """The layer of `inverse_transform`. By default it is linear, with `components_`."""
        return Dense(self.components_)

    @property
    def _activation(self) -> str:
        return self.activation

    @property
    def _can_pretrain(self) -> bool:
        return self.activation != "linear"

    def _fit_scaler(self, columns: Columns) -> Scaler | None:
        return SCALINGS[self.scaling](columns)

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        sizes = f.Sizes(units=self._width, features=self.n_features_in_)
        for name in self._parameter_names:
            shape = [sizes.get(axis, axis) for axis in self._attributes[name].field.axes]
            if not any(isinstance(length, str) for length in shape):
                setattr(self, name, np.zeros(shape))
        self.components_ = glorot_uniform(rng, self._width, self.n_features_in_)
        rows = rng.permutation(scaled.feed.n_rows)[:FIRST_ROWS]
        self.initialize(self._engine().evaluate(scaled.feed.only(rows)), rng)
        for name in self._parameter_names:
            try:
                f.need(
                    name in vars(self), 'must be set, since only "units" and "features" are known'
                )
                setattr(self, name, np.array(getattr(self, name), self.dtype))
                self._attributes[name].field(getattr(self, name), sizes)
            except ValueError as error:
                raise ValueError(f"In {type(self).__name__}.initialize, {name} {error}.") from None

    def _rule(self, scaled: Feed) -> Rule:
        def checked(step: Step, x: Buffer) -> None:
            self.rule(step, x)
            for name, home in step.parameters.items():
                if not any(np.shares_memory(home, own) for own in self._parameters()):
                    raise ValueError(
                        f"The parameter {name!r} is none of the block's declared weights, so what "
                        "it learns would be lost. Pass those, or their transpose, with no copy."
                    )
            if not step.changes_state:
                raise ValueError("The rule learns nothing: it needs a step.descend.")

        return checked

    def _streams(self, X: Any, *others: Array) -> bool:
        """A kept step would not see a change in anything that the rule works out in Python."""
        return False

    def _encoder(self) -> Dense:
        layer = _apart(self.encoder())
        if layer.activation != UNITS[self.activation]:
            raise ValueError(f"The encoder's activation must be the class's, {self.activation!r}.")
        return layer

    def _decoder(self) -> Dense:
        return _apart(self.decoder())


def _apart(layer: Dense) -> Dense:
    """With copies, so that a kept prediction is recorded again whenever any weight changes."""
    matrix = np.array(layer.weights)
    bias = np.zeros(matrix.shape[1], matrix.dtype) if layer.bias is None else np.array(layer.bias)
    return replace(layer, weights=matrix, bias=bias)
