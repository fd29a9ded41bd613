"""The auto-encoder with tied weights."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

import numpy as np

from fastnn._base.checks import (
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
)
from fastnn._engine.columns import clip
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.first_weights import glorot_uniform
from fastnn._estimator.scaling import common_scale
from fastnn._kernels.ops import Activation, Buffer, Family
from fastnn._rules.penalties import Contraction, Penalty, Sparsity
from fastnn._rules.settings import SETTINGS
from fastnn._rules.tied import TiedBackprop
from fastnn.blocks._block import TiedBlock

SPREAD = 0.25  # of scaled real data: as for pixels in [0, 1], and more would saturate tied sigmoids


@declared
class AutoEncoder(TiedBlock):
    """Auto-encoder with tied weights and sigmoid hidden units; denoising, contractive or sparse."""

    n_components: int = setting(default=256, kw_only=False, help="Hidden units.")
    loss: str = setting(
        default="cross_entropy",
        help="Sigmoid outputs for data in [0, 1], or linear outputs for any real data. The "
        "latter is centred and divided by one common factor, which `scaler_` holds.",
    )
    noise: str | None = setting(
        default=None,
        help="How the input is corrupted in training. Masked real data falls to its column's "
        "mean. Salt and pepper are the ends of the data's range.",
    )
    noise_level: float = setting(
        default=0.25,
        help="The probability that an input is corrupted, or the standard deviation of Gaussian "
        "noise: on the scale of [0, 1] for cross-entropy, and in the input's units for "
        "squared error.",
    )
    contraction: float = setting(
        default=0.0,
        allowed=NON_NEGATIVE,
        help="The weight of the squared Frobenius norm of the encoder's Jacobian. 0.1 is a usual"
        " one.",
    )
    curvature: float = setting(
        default=0.0,
        allowed=NON_NEGATIVE,
        help="The weight of the squared change in that Jacobian when the input moves a little: "
        "the higher-order contractive penalty.",
    )
    curvature_noise: float = setting(
        default=0.1, allowed=POSITIVE, help="The standard deviation of that move, on scaled data."
    )
    sparsity: float = setting(
        default=0.0,
        allowed=NON_NEGATIVE,
        help="The weight of `sparsity_penalty`, which is summed over the hidden units. At 0, the"
        " next two have no effect.",
    )
    sparsity_penalty: str = setting(
        default="kl",
        help="The divergence of a unit's mean in the batch from `sparsity_target`; h; or log(1 +"
        " h²).",
    )
    sparsity_target: float = setting(
        default=0.05, allowed=FRACTION, help='The mean activation that "kl" aims at.'
    )
    input_range: str = setting(
        default="check",
        help="For cross-entropy: refuse to train on data outside [0, 1], or scale it into that "
        "range.",
    )
    learning_rate: float | str = setting(
        default="auto", help='The first rate. "auto" is 0.01 for Adam.'
    )

    loss_curve_ = fitted(
        f.curve, "Each epoch's mean loss per row, on scaled data and without the penalties."
    )
    loss_ = fitted(f.scalar(SETTINGS["loss"]), "The one that it was fitted with.")
    noise_range_ = fitted(f.list_of(f.FINITE, 2, tuple), "The scaled values of pepper and salt.")
    factor_ = fitted(f.POSITIVE, "The one factor by which it scales its input for squared error.")
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {"factor_": None}

    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.005, "adam": 0.01}

    @property
    def _is_binary(self) -> bool:
        return getattr(self, "loss_", self.loss) == "cross_entropy"

    def _fit_scaler(self, columns: Columns) -> Scaler | None:
        self.loss_ = self.loss
        self.noise_range_, self.factor_ = (0.0, 1.0), 1.0
        if self._is_binary:
            return super()._fit_scaler(columns)
        scaler, (low, high, _) = common_scale(columns, SPREAD), columns.extent
        self.noise_range_ = float(scaler.transform(low).min()), float(scaler.transform(high).max())
        self.factor_ = float(scaler.scale[0])
        return scaler

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        self._start_weights(glorot_uniform(rng, self.n_components, self.n_features_in_), scaled)

    def _rule(self, scaled: Feed) -> Rule:
        self._require_unchanged("loss", self.loss_, self.loss)
        level = self.noise_level * (self.factor_ if self.noise == "gaussian" else 1)
        W, b_hidden, b_output = self._parameters()
        noise = self.noise, level, self.noise_range_
        return TiedBackprop(W, b_hidden, b_output, self.loss, *noise, self._penalties())

    def _row_scores(self, step: Step, x: Buffer) -> Buffer:
        if not self._is_binary:
            return super()._row_scores(step, x)
        decoder = replace(self._decoder(), activation=Activation.IDENTITY)
        logits = decoder(step, self._encoder()(step, x))
        return step.dot(clip(x, 0, 1) * logits) - step.cumulant(logits, Family.BINARY)

    def _penalties(self) -> list[Penalty]:
        penalties: list[Penalty] = []
        if self.contraction or self.curvature:
            penalties.append(Contraction(self.contraction, self.curvature, self.curvature_noise))
        if self.sparsity:
            penalties.append(Sparsity(self.sparsity, self.sparsity_penalty, self.sparsity_target))
        return penalties

    def _upgrade_fitted_format_1(self) -> None:
        self.factor_ = float(self.scaler_.scale[0]) if self.scaler_ and not self._is_binary else 1.0
