"""Predictive sparse decomposition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import AUTO, Allowed
from fastnn._base.tables import require_memory
from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import ACTIVATIONS
from fastnn._estimator.columns import Columns
from fastnn._estimator.scaling import unit_length
from fastnn._estimator.streaming import on_snapshot
from fastnn._rules.sparse import PredictiveSparseDecomposition, encode_exactly
from fastnn.blocks._block import Block

AUTO_ALPHA = 0.1  # of the rows' root-mean-square length


class PSD(Block):
    """A sparse-coding dictionary, learned together with a fast encoder that predicts the codes.

    The cost of a row x and a code h is ½‖h D - x‖² + α‖h‖₁ + β/2 ‖h - encoder(x)‖². It has no
    intercept, so centre data that has an offset.

    Parameters
    ----------
    n_components : int, default=256
        Atoms in the dictionary.
    alpha : float or "auto", default="auto"
        The sparsity penalty, in the data's units; "auto" is a tenth of the rows' typical length.
    beta : float, default=0.1
        How strongly the codes are drawn toward what the encoder can predict.
    solver, learning_rate, schedule, momentum, weight_decay, batch_size, max_iter, tol, \
n_iter_no_change, warm_start, callback, random_state, verbose, backend, n_threads, dtype
        Common to all models; see docs/estimators.md. The "auto" rate is 0.02 for Adam.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The dictionary D, with atoms of unit length.
    encoder_weights_ : ndarray of shape (n_components, n_features)
    encoder_intercept_, gain_ : ndarrays of shape (n_components,)
        The encoder is
        ``gain_ / factor_ * tanh(scaler_.transform(x) @ encoder_weights_.T + encoder_intercept_)``.
    factor_ : float
        The one factor by which the block scales its input.
    loss_curve_ : list of float
        Each epoch's mean cost, on data scaled to a mean squared length of 1.
    scaler_, n_iter_, n_steps_, seed_, optimizer_state_, n_features_in_, feature_names_in_
        Common to all models; see docs/estimators.md.
    """

    _activation = "tanh"
    _also_allowed: ClassVar[dict[str, Allowed]] = {**Block._also_allowed, "alpha": AUTO}
    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 1.0, "adam": 0.02}

    scaler_: Scaler

    def __init__(
        self,
        n_components: int = 256,
        *,
        alpha: float | str = "auto",
        beta: float = 0.1,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: str = "linear",
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        batch_size: int | str = "auto",
        max_iter: int = 20,
        tol: float | None = None,
        n_iter_no_change: int = 10,
        warm_start: bool = False,
        callback: Callable[[Any], bool | None] | None = None,
        random_state: Any = None,
        verbose: bool | int = False,
        backend: str = "auto",
        n_threads: int | None = None,
        dtype: Any = "float32",
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.beta = beta
        self.solver = solver
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.callback = callback
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads
        self.dtype = dtype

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

    def _parameters(self) -> Sequence[Array]:
        return self.components_, self.encoder_weights_, self.encoder_intercept_, self.gain_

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
        self.encoder_weights_ = self.components_.copy()
        self.encoder_intercept_ = np.zeros(atoms, self.dtype)
        self.gain_ = np.full(atoms, 0.1, self.dtype)

    def _rule(self, scaled: Feed) -> Rule:
        dictionary, W, bias, gain = self._parameters()
        return PredictiveSparseDecomposition(
            dictionary, W, bias, gain, self._scaled_alpha, self.beta
        )

    def _encoder(self) -> Dense:
        activation, gain = ACTIVATIONS[self._activation], self.gain_ / self.factor_
        return Dense(self.encoder_weights_.T, self.encoder_intercept_, activation, gain)

    def _decode(self, codes: Feed) -> Array:
        rows = self._fitted_engine().evaluate(Dense(self.components_).after(codes))
        if self.scaler_.shift.any() or (self.scaler_.gain != self.factor_).any():  # a network's
            return self.scaler_.inverse_transform(rows * self.factor_)
        return rows

    def _upgrade_fitted_format_1(self) -> None:
        self.factor_ = float(self.scaler_.scale[0])
