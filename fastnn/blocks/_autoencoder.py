"""The auto-encoder with tied weights."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import AUTO, FRACTION, NON_NEGATIVE, POSITIVE, one_of
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.filters import Filters
from fastnn._engine.step import UNITS, Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.first_weights import glorot_uniform
from fastnn._estimator.scaling import common_scale
from fastnn._kernels.ops import Activation, Buffer
from fastnn._rules.penalties import Contraction, Penalty, Sparsity
from fastnn._rules.settings import SETTINGS
from fastnn._rules.tied import PooledBackprop, TiedBackprop, reconstruction_scores
from fastnn.blocks._filters import TiedFilterBlock

CODES, NARROW = one_of("sigmoid", "linear", "relu"), 32
SPREAD = 0.25  # of scaled real data: as for pixels in [0, 1], and more would saturate tied sigmoids


@declared
class AutoEncoder(TiedFilterBlock):
    """Auto-encoder with tied weights; denoising, contractive, sparse or convolutional."""

    code: str = setting(
        default="auto",
        allowed=CODES | AUTO,
        help=f'The hidden units. "auto" is "linear" for at most {NARROW}, and at most a quarter of '
        'the columns, where sigmoids would saturate. It is "relu" for a `Conv`. With a penalty, to '
        'pre-train a dense layer, and otherwise, it is "sigmoid".',
    )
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
        default="auto", help='The first rate. "auto" is 0.01 for Adam, or 0.003 with a `Conv`.'
    )

    loss_curve_ = fitted(
        f.curve, "Each epoch's mean loss per row, on scaled data and without the penalties."
    )
    loss_ = fitted(f.scalar(SETTINGS["loss"]), "The one that it was fitted with.")
    noise_range_ = fitted(f.list_of(f.FINITE, 2, tuple), "The scaled values of pepper and salt.")
    factor_ = fitted(f.POSITIVE, "The one factor by which it scales its input for squared error.")
    code_ = fitted(f.scalar(CODES), 'What "auto" stands for.')
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {"factor_": None, "code_": None}
    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {"code": "sigmoid"}

    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.005, "adam": 0.01}

    @property
    def _is_binary(self) -> bool:
        return getattr(self, "loss_", self.loss) == "cross_entropy"

    @property
    def _activation(self) -> str:
        if "code_" in vars(self) or self.code != "auto":
            return vars(self).get("code_", self.code)
        if self._is_convolutional:
            return "relu"
        is_narrow = self._width <= min(NARROW, self.n_features_in_ / 4)
        return "linear" if is_narrow and not self._penalties() else "sigmoid"

    @property
    def _can_pretrain(self) -> bool:
        return self.code != "linear"

    @property
    def _predicts_from(self) -> tuple[str, ...]:
        return *super()._predicts_from, "code_"

    def _auto_rate(self) -> float:
        return super()._auto_rate() * (0.3 if self.convolutions_ else 1)

    def _prepare_as_layer(self) -> None:
        if self.code == "auto" and not self._is_convolutional:
            self.code = "sigmoid"

    def _check_for_training(self) -> None:
        super()._check_for_training()
        penalties = {name: getattr(self, name) for name in ("contraction", "curvature", "sparsity")}
        self._refuse_beside_conv(**penalties)
        if self._penalties() and self.code not in ("auto", "sigmoid"):
            raise ValueError('contraction, curvature and sparsity need code="sigmoid".')

    def _fit_scaler(self, columns: Columns) -> Scaler | None:
        self.loss_, self.code_ = self.loss, self._activation
        self.noise_range_, self.factor_ = (0.0, 1.0), 1.0
        if self._is_binary:
            return super()._fit_scaler(columns)
        scaler, (low, high, _) = common_scale(columns, SPREAD), columns.extent
        if self.convolutions_:
            scaler = Scaler(self._alike_in_channels(scaler.shift), scaler.scale)
        self.noise_range_ = float(scaler.transform(low).min()), float(scaler.transform(high).max())
        self.factor_ = float(scaler.scale[0])
        return scaler

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        weights = glorot_uniform(rng, self._width, self._fan_in)
        if w := self._own_windows:  # a pixel gets so many more terms than in a dense layer
            weights /= math.sqrt(max(w.n_blocks * w.filter_size / w.n_inputs, 1))
        self._start_weights(weights, scaled)

    def _rule(self, scaled: Feed) -> Rule:
        self._require_unchanged("loss", self.loss_, self.loss)
        if self.code != "auto" or self._penalties():
            self._require_unchanged("code", self.code_, self.code.replace("auto", "sigmoid"))
        level = self.noise_level * (self.factor_ if self.noise == "gaussian" else 1)
        W, b_hidden, b_output = self._parameters()
        noise = self.noise, level, self.noise_range_
        settings = self.loss, *noise, self._penalties(), UNITS[self.code_]
        if windows := self._own_windows:
            return PooledBackprop(W, b_hidden, b_output, *settings, windows=windows)
        return TiedBackprop(W, b_hidden, b_output, *settings)

    def _row_scores(self, step: Step, x: Buffer) -> Buffer:
        decoder: Any = replace(self._decoder(), activation=Activation.IDENTITY)
        if windows := self._own_windows:
            layer = map(step.constant, (self.components_, self.intercept_hidden_))
            outputs = decoder(step, *Filters(step, windows, *layer).up(x, UNITS[self.code_]))
        else:
            outputs = decoder(step, self._encoder()(step, x))
        return reconstruction_scores(outputs, x, self.loss_)

    def _penalties(self) -> list[Penalty]:
        penalties: list[Penalty] = []
        if self.contraction or self.curvature:
            penalties.append(Contraction(self.contraction, self.curvature, self.curvature_noise))
        if self.sparsity:
            penalties.append(Sparsity(self.sparsity, self.sparsity_penalty, self.sparsity_target))
        return penalties

    def _upgrade_fitted_format_1(self) -> None:
        self.code_ = "sigmoid"
        self.factor_ = float(self.scaler_.scale[0]) if self.scaler_ and not self._is_binary else 1.0
