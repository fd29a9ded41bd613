"""Predictive sparse decomposition."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import AUTO, NONE, one_of
from fastnn._base.masks import without_hidden
from fastnn._base.tables import require_memory
from fastnn._base.types import Array
from fastnn._engine.columns import apply
from fastnn._engine.dense import Dense, Unpooled
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.scaling import unit_length
from fastnn._estimator.streaming import on_snapshot
from fastnn._kernels.ops import Buffer, Function, Windows
from fastnn._rules.settings import SETTINGS
from fastnn._rules.sparse.coding import Objective, encode_exactly
from fastnn._rules.sparse.convolutional import ConvolutionalDecomposition, encode_images
from fastnn._rules.sparse.encoders import Encoder
from fastnn._rules.sparse.learning import FORGETTING, PredictiveSparseDecomposition, Statistics
from fastnn._rules.windows import unpooled
from fastnn.blocks._filters import FilterBlock
from fastnn.blocks._unsupervised import Extras

AUTO_ALPHA = 0.1  # of the rows' root-mean-square length
NOISE_ALPHA = 2.5  # deviations of the noise that a bound on the error allows
TANH_BETA = 0.1
FIRST_WEIGHTS = 0.25  # of a shrinkage encoder, as a share of the atoms
FEWEST_STEPS = 600


@declared
class PSD(FilterBlock):
    """A sparse-coding dictionary, learned together with a fast encoder that predicts the codes.

    The cost of a row x and a code h is ½‖h D - x‖² + α‖h‖₁ + β/2 ‖h - encoder(x)‖². It has no
    intercept, so centre data that has an offset. While it has seen only zeros, each `partial_fit`
    starts afresh.
    """

    n_components: Any = setting(
        default=256, kw_only=False, help="Atoms in the dictionary, or a `Conv` for images."
    )
    alpha: float | str = setting(
        default="auto",
        also=AUTO,
        help='The sparsity penalty, in the data\'s units. "auto" is a tenth of the typical length '
        "of a row, or of a filter's window. With `max_error` it is 2.5 √(max_error / features).",
    )
    max_error: float | None = setting(
        default=None,
        also=NONE,
        help="If given, an exact code is the one of least ‖h‖₁ with ‖h D - x‖² at most this. "
        "`alpha` then concerns only the encoder. For noise, take its variance times the features.",
    )
    positive: bool = setting(default=False, help="Allow no negative entries in a code.")
    encoder: str = setting(
        default="auto",
        allowed=one_of("auto", "shrinkage", "tanh"),
        help='"shrinkage" gives exact zeros, and much the lower cost. "auto" is that, except to '
        'pre-train a layer: it is then "tanh", unless the codes are `positive`, as they are made '
        "for a `Conv`.",
    )
    beta: float | str = setting(
        default="auto",
        also=AUTO,
        help="How strongly the exact codes are drawn toward the encoder's. "
        f'"auto" is {TANH_BETA} for "tanh" with no `max_error`, and else 0.',
    )
    learning_rate: float | str = setting(
        default="auto",
        help="The first rate of the encoder, and of a `Conv`'s atoms. Other atoms follow running "
        "statistics, and need none.",
    )
    batch_size: int | str = setting(
        default="auto", help='"auto" is the rows over 16, held between 16 and 256.'
    )
    max_iter: int | str = setting(
        default="auto", help=f'Epochs. "auto" makes at least {FEWEST_STEPS} steps.'
    )

    components_ = fitted(
        f.floats("atoms", "weights of an atom"),
        "The dictionary D, with atoms of unit length. For a `Conv`, each reshapes to (height, "
        "width, channels).",
    )
    alpha_ = fitted(f.scalar(SETTINGS["alpha"]), "The penalty that it was trained with.")
    encoder_ = fitted(
        f.scalar(one_of("shrinkage", "relu", "tanh")),
        "The encoder's unit. The first moves its input toward zero by ``alpha_ * factor_``, and "
        "the second does so for positive codes.",
    )
    encoder_weights_ = fitted(
        f.floats("atoms", "weights of an atom"),
        "The encoder is ``gain_ / factor_ * unit(scaler_.transform(x) @ encoder_weights_.T "
        "+ encoder_intercept_)``.",
    )
    encoder_intercept_ = fitted(f.floats("atoms"))
    gain_ = fitted(f.floats("atoms"))
    factor_ = fitted(f.POSITIVE, "The one factor by which the block scales its input.")
    loss_curve_ = fitted(
        f.curve, "Each epoch's mean cost, on data scaled to a mean squared length of 1."
    )
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = dict.fromkeys(
        ["factor_", "alpha_", "encoder_"]
    )
    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {
        "max_error": None,
        "positive": False,
        "encoder": "tanh",
    }

    _not_offered = ("precision",)  # the solver needs an exact Gram matrix

    _parameter_names = "components_", "encoder_weights_", "encoder_intercept_", "gain_"

    @on_snapshot
    def exact_codes(self, X: Any, mask: Any = None) -> Array:
        """The codes that minimise the cost, which those of `transform` only come near.

        A `mask` of X's shape is False where an entry is missing, and X may hold anything there.
        With a `Conv` there is a code for each place of a filter, with no pooling.
        """
        if mask is not None:
            X, mask = without_hidden(X, mask)
        feed, engine = self._scale(self._read(X)), self._fitted_engine()
        self._check_settings()
        objective, predict = self._objective, self._scaled_encoder()
        if windows := self._places:
            self._refuse_beside_conv(max_error=self.max_error is not None)
            codes = encode_images(engine, feed, self.components_, windows, objective, predict, mask)
        else:
            pull = predict if objective.beta else None
            codes = encode_exactly(engine, feed, self.components_, objective, 3.0, pull, mask)
        return np.divide(codes, self.factor_, out=codes)

    @property
    def _scaled_alpha(self) -> float:
        if self.alpha != "auto":
            return float(self.alpha) * self.factor_
        if self.max_error is None:
            return AUTO_ALPHA
        return NOISE_ALPHA * math.sqrt(self.max_error / self.n_features_in_) * self.factor_

    @property
    def _objective(self) -> Objective:
        bound = None if self.max_error is None else self.max_error * self.factor_**2
        auto_beta = TANH_BETA if self.encoder_ == "tanh" and bound is None else 0.0
        beta = auto_beta if self.beta == "auto" else float(self.beta)
        return Objective(self._scaled_alpha, beta, self.positive, bound)

    @property
    def _places(self) -> Windows | None:
        return (windows := self._own_windows) and unpooled(windows)

    @property
    def _unit(self) -> str:
        return "tanh" if self.encoder == "tanh" else "relu" if self.positive else "shrinkage"

    @property
    def _activation(self) -> str:
        return vars(self).get("encoder_", self._unit)

    @property
    def _can_pretrain(self) -> bool:
        return self.encoder != "shrinkage" or self.positive

    @property
    def _predicts_from(self) -> tuple[str, ...]:
        return *super()._predicts_from, "factor_", "alpha_", "encoder_"

    def _prepare_as_layer(self) -> None:
        if self.encoder == "auto" and self._is_convolutional:
            self.positive = True
        elif self.encoder == "auto" and not self.positive:
            self.encoder = "tanh"

    def _check_for_training(self) -> None:
        super()._check_for_training()
        self._refuse_beside_conv(max_error=self.max_error is not None)

    def _batch_size(self, n_rows: int) -> int:
        """Each step multiplies the dictionary twice by a matrix of atoms by atoms."""
        if self.batch_size == "auto" and not self.convolutions_:
            return min(max(n_rows // 16, 16), 256)
        return super()._batch_size(n_rows)

    def _epochs(self, n_rows: int) -> int:
        if self.max_iter == "auto":
            return self._epochs_to_make(FEWEST_STEPS, n_rows)
        return super()._epochs(n_rows)

    def _auto_rate(self) -> float:
        if self.encoder_ == "tanh" and not self.convolutions_:
            return 0.02 if self.solver == "adam" else 1.0
        return 0.12 / math.sqrt(max(self._fan_in, 16)) if self.solver == "adam" else 0.2

    @property
    def _is_blank(self) -> bool:
        """Whether it has seen only zeros, which give it neither a unit nor anything to learn."""
        return not (any(reversed(self.loss_curve_)) or self.encoder_intercept_.any())

    def _streams(self, X: Any, *others: Array) -> bool:
        return self.__sklearn_is_fitted__() and not self._is_blank and super()._streams(X, *others)

    def _fit_feed(self, feed: Feed, resume: bool, partial: bool, extras: Extras) -> None:
        if resume and self._is_blank:
            self._require_same_shape()
            resume = False
        super()._fit_feed(feed, resume, partial, extras)

    def _fit_scaler(self, columns: Columns) -> Scaler:
        scaler = unit_length(columns)
        scaler = replace(scaler, scale=scaler.scale * math.sqrt(self._n_visible / self._fan_in))
        self.factor_ = float(scaler.scale[0])
        return scaler

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        """Atoms start near rows of the data, so that each is soon used. Filters start as noise."""
        feed, atoms = scaled.feed, self._width
        dictionary = rng.normal(0, 0.1 / np.sqrt(self._fan_in), (atoms, self._fan_in))
        if not self.convolutions_:
            require_memory(32 * atoms**2, f"Coding with {atoms:,} atoms")
            picks = rng.choice(feed.n_rows, atoms, replace=atoms > feed.n_rows)
            dictionary += self._engine().evaluate(feed.only(picks))
        dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
        self.components_, self.encoder_ = dictionary.astype(self.dtype), self._unit
        self.encoder_weights_ = self.components_.copy("C" if self.convolutions_ else "F")
        self.encoder_weights_ *= 1 if self.encoder_ == "tanh" else FIRST_WEIGHTS
        self.encoder_intercept_ = np.zeros(atoms, self.dtype)
        self.gain_ = np.full(atoms, self._first_gain(), self.dtype)

    def _first_gain(self) -> float:
        """One at which the first codes do not overshoot, or their units would be turned off."""
        atoms = self.components_
        if self.convolutions_ or self.encoder_ == "tanh":
            return min(0.6 / len(atoms), 0.1) if self.convolutions_ else 0.1
        gram = atoms @ atoms.T if len(atoms) < atoms.shape[1] else atoms.T @ atoms
        gain = min(1 / (FIRST_WEIGHTS * np.linalg.norm(gram)), 1)
        return float(f"{gain:.2g}")  # the last bits depend on BLAS's threads

    def _rule(self, scaled: Feed) -> Rule:
        if self.encoder != "auto" or self.encoder_ != "tanh":
            self._require_unchanged("The encoder's unit", self.encoder_, self._unit)
        self.alpha_ = self._scaled_alpha / self.factor_
        problem = self.components_, self._arrays(self.gain_), self._objective
        state, (atoms, width) = self.optimizer_state_, self.components_.shape
        if windows := self._places:
            probe = state.setdefault("probe", np.zeros((1, windows.n_inputs), self.dtype))
            return ConvolutionalDecomposition(*problem, windows, probe)
        if not state.keys() >= set(Statistics._fields):
            # As if each atom had been used alone, and the first batches were as many rows as atoms.
            age = FORGETTING * max(atoms / self._batch_size(scaled.n_rows), 1) + self.n_steps_
            share = min(1 + self.n_steps_ / FORGETTING, 100) / (2 * max(atoms, width))
            first = share * np.eye(atoms), share * self.components_, [[age]]
            state |= {
                k: np.array(v, self.dtype) for k, v in zip(Statistics._fields, first, strict=True)
            }
        return PredictiveSparseDecomposition(
            *problem, Statistics(*map(state.get, Statistics._fields))
        )

    def _state_shapes(self) -> dict[str, tuple[int, ...]]:
        atoms = len(self.components_)
        shapes = (atoms, atoms), self.components_.shape, (1, 1), (1, self.n_features_in_)
        return dict(zip((*Statistics._fields, "probe"), shapes, strict=True))

    def _row_scores(self, step: Step, x: Buffer) -> Buffer:
        """By the encoder's codes."""
        codes = self._scaled_encoder()(step, x)
        error = self._decoding(self.components_, self._places)(step, codes) - x
        sizes = step.dot(apply(Function.ABS, codes))
        return -0.5 * step.dot(error * error) - self._scaled_alpha * sizes

    def _arrays(self, gain: Array) -> Encoder:
        return Encoder(self.encoder_weights_, self.encoder_intercept_, gain, self.encoder_)

    def _frozen(self, gain: Array, windows: Windows | None) -> Dense:
        return replace(self._arrays(gain).frozen(self.alpha_ * self.factor_), windows=windows)

    def _scaled_encoder(self) -> Dense:
        return self._frozen(self.gain_, self._places)

    def _encoder(self) -> Dense:
        return self._frozen(self.gain_ / self.factor_, self._own_windows)

    @staticmethod
    def _decoding(atoms: Array, windows: Windows | None) -> Dense:
        return Unpooled(atoms, windows=windows) if windows else Dense(atoms)

    def _decoder(self) -> Dense:
        return self._decoding(self.components_, self._own_windows)

    def _scaled_decoder(self) -> Dense:
        return self._decoding(self.components_ * self.factor_, self._own_windows)

    def _unscale(self, values: Array) -> Array:
        if self.scaler_.shift.any() or (self.scaler_.gain != self.factor_).any():  # a network's
            return self.scaler_.inverse_transform(values * self.factor_)
        return values

    def _upgrade(self, version: int) -> None:
        super()._upgrade(version)
        if "encoder_weights_" in vars(self) and not self.convolutions_:
            self.encoder_weights_ = np.asfortranarray(self.encoder_weights_)

    def _upgrade_fitted_format_1(self) -> None:
        self.factor_, self.encoder_ = float(self.scaler_.scale[0]), "tanh"
        self.alpha_ = self._scaled_alpha / self.factor_
