"""Predictive sparse decomposition."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import (
    AUTO,
)
from fastnn._base.tables import require_memory
from fastnn._base.types import Array
from fastnn._engine.columns import apply
from fastnn._engine.dense import Dense
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import ACTIVATIONS, Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.scaling import unit_length
from fastnn._estimator.streaming import on_snapshot
from fastnn._kernels.ops import Buffer, Function
from fastnn._rules.sparse import PredictiveSparseDecomposition, encode_exactly
from fastnn.blocks._block import Block

AUTO_ALPHA = 0.1  # of the rows' root-mean-square length


@declared
class PSD(Block):
    """A sparse-coding dictionary, learned together with a fast encoder that predicts the codes.

    The cost of a row x and a code h is ½‖h D - x‖² + α‖h‖₁ + β/2 ‖h - encoder(x)‖². It has no
    intercept, so centre data that has an offset.
    """

    n_components: int = setting(default=256, kw_only=False, help="Atoms in the dictionary.")
    alpha: float | str = setting(
        default="auto",
        also=AUTO,
        help="The sparsity penalty, in the data's units; \"auto\" is a tenth of the rows' typical "
        "length.",
    )
    beta: float = setting(
        default=0.1, help="How strongly the codes are drawn toward what the encoder can predict."
    )
    learning_rate: float | str = setting(
        default="auto", help='The first rate. "auto" is 0.02 for Adam.'
    )

    components_ = fitted(
        f.floats("atoms", "features"), "The dictionary D, with atoms of unit length."
    )
    encoder_weights_ = fitted(
        f.floats("atoms", "features"),
        "The encoder is ``gain_ / factor_ * tanh(scaler_.transform(x) @ encoder_weights_.T "
        "+ encoder_intercept_)``.",
    )
    encoder_intercept_ = fitted(f.floats("atoms"))
    gain_ = fitted(f.floats("atoms"))
    factor_ = fitted(f.POSITIVE, "The one factor by which the block scales its input.")
    loss_curve_ = fitted(
        f.curve, "Each epoch's mean cost, on data scaled to a mean squared length of 1."
    )
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {"factor_": None}

    _not_offered = ("precision",)  # the solver needs an exact Gram matrix

    _activation = "tanh"
    _parameter_names = "components_", "encoder_weights_", "encoder_intercept_", "gain_"
    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 1.0, "adam": 0.02}

    @on_snapshot
    def exact_codes(self, X: Any) -> Array:
        """The codes that minimise the cost. Unlike those of `transform`, they have exact zeros."""
        feed, predict = self._scale(self._read(X)), replace(self._encoder(), gain=self.gain_)
        self._check_settings()
        settings = self.components_, self._scaled_alpha, self.beta, predict
        codes = encode_exactly(self._fitted_engine(), feed, *settings, row_length=3.0)
        return np.divide(codes, self.factor_, out=codes)

    @property
    def _scaled_alpha(self) -> float:
        return AUTO_ALPHA if self.alpha == "auto" else float(self.alpha) * self.factor_

    @property
    def _predicts_from(self) -> tuple[str, ...]:
        return *super()._predicts_from, "factor_"

    def _fit_scaler(self, columns: Columns) -> Scaler:
        scaler = unit_length(columns)
        self.factor_ = float(scaler.scale[0])
        return scaler

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        """Atoms start near rows of the data, so that each is soon used."""
        feed, atoms = scaled.feed, int(self.n_components)
        require_memory(24 * atoms**2, f"Coding with {atoms:,} atoms")
        picks = rng.choice(feed.n_rows, atoms, replace=atoms > feed.n_rows)
        rows = self._engine().evaluate(feed.only(picks))
        dictionary = rows + rng.normal(0, 0.1 / np.sqrt(feed.n_features), rows.shape)
        dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
        self.components_ = dictionary.astype(self.dtype)
        self.encoder_weights_ = self.components_.copy(order="F")  # as the encoder reads them
        self.encoder_intercept_ = np.zeros(atoms, self.dtype)
        self.gain_ = np.full(atoms, 0.1, self.dtype)

    def _rule(self, scaled: Feed) -> Rule:
        dictionary, W, bias, gain = self._parameters()
        return PredictiveSparseDecomposition(
            dictionary, W, bias, gain, self._scaled_alpha, self.beta
        )

    def _row_scores(self, step: Step, x: Buffer) -> Buffer:
        """By the encoder's codes."""
        codes = replace(self._encoder(), gain=self.gain_)(step, x)
        error = self._decoder()(step, codes) - x
        sizes = step.dot(apply(Function.ABS, codes))
        return -0.5 * step.dot(error * error) - self._scaled_alpha * sizes

    def _encoder(self) -> Dense:
        activation, gain = ACTIVATIONS[self._activation], self.gain_ / self.factor_
        return Dense(self.encoder_weights_.T, self.encoder_intercept_, activation, gain)

    def _decoder(self) -> Dense:
        return Dense(self.components_)

    def _scaled_decoder(self) -> Dense:
        return Dense(self.components_ * self.factor_)

    def _unscale(self, values: Array) -> Array:
        if self.scaler_.shift.any() or (self.scaler_.gain != self.factor_).any():  # a network's
            return self.scaler_.inverse_transform(values * self.factor_)
        return values

    def _upgrade(self, version: int) -> None:
        super()._upgrade(version)
        if "encoder_weights_" in vars(self):
            self.encoder_weights_ = np.asfortranarray(self.encoder_weights_)

    def _upgrade_fitted_format_1(self) -> None:
        self.factor_ = float(self.scaler_.scale[0])
