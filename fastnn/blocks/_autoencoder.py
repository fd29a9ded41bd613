"""The auto-encoder with tied weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import FRACTION, Allowed
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._estimator.columns import Columns
from fastnn._estimator.scaling import common_scale
from fastnn._estimator.training import glorot_uniform
from fastnn._rules.penalties import Contraction, Penalty, Sparsity
from fastnn._rules.tied import TiedBackprop
from fastnn.blocks._block import TiedBlock

SPREAD = 0.25  # of scaled real data: as for pixels in [0, 1], and more would saturate tied sigmoids


class AutoEncoder(TiedBlock):
    """Auto-encoder with tied weights and sigmoid hidden units; denoising, contractive or sparse.

    Parameters
    ----------
    n_components : int, default=256
        Hidden units.
    loss : {"cross_entropy", "squared_error"}, default="cross_entropy"
        Sigmoid outputs for data in [0, 1], or linear outputs for any real data. The latter is
        centred and divided by one common factor, which `scaler_` holds.
    noise : {None, "gaussian", "masking", "salt_pepper"}, default=None
        How the input is corrupted in training. Masked real data falls to its column's mean. Salt
        and pepper are the ends of the data's range.
    noise_level : float, default=0.25
        The probability that an input is corrupted, or the standard deviation of Gaussian noise:
        on the scale of [0, 1] for cross-entropy, and in the input's units for squared error.
    contraction : float, default=0.0
        The weight of the squared Frobenius norm of the encoder's Jacobian. 0.1 is a usual one.
    curvature : float, default=0.0
        The weight of the squared change in that Jacobian when the input moves a little: the
        higher-order contractive penalty.
    curvature_noise : float, default=0.1
        The standard deviation of that move, on scaled data.
    sparsity : float, default=0.0
        The weight of `sparsity_penalty`, which is summed over the hidden units. At 0, the next
        two have no effect.
    sparsity_penalty : {"kl", "l1", "student_t"}, default="kl"
        The divergence of a unit's mean in the batch from `sparsity_target`; h; or log(1 + h²).
    sparsity_target : float, default=0.05
    input_range : {"check", "scale"}, default="check"
        For cross-entropy: refuse to train on data outside [0, 1], or scale it into that range.
    solver, learning_rate, schedule, momentum, weight_decay, batch_size, max_iter, tol, \
n_iter_no_change, warm_start, callback, random_state, verbose, backend, n_threads, dtype, precision
        Common to all models; see docs/estimators.md. The "auto" rate is 0.01 for Adam.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    intercept_hidden_ : ndarray of shape (n_components,)
    intercept_visible_ : ndarray of shape (n_features,)
        All three act on scaled data, unless `scaler_` is None.
    loss_curve_ : list of float
        Each epoch's mean loss per row, on scaled data and without the penalties.
    scaler_, n_iter_, n_steps_, seed_, optimizer_state_, n_features_in_, feature_names_in_
        Common to all models; see docs/estimators.md.
    """

    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.005, "adam": 0.01}
    _own_settings: ClassVar[dict[str, Allowed]] = {"sparsity_target": FRACTION}

    def __init__(
        self,
        n_components: int = 256,
        *,
        loss: str = "cross_entropy",
        noise: str | None = None,
        noise_level: float = 0.25,
        contraction: float = 0.0,
        curvature: float = 0.0,
        curvature_noise: float = 0.1,
        sparsity: float = 0.0,
        sparsity_penalty: str = "kl",
        sparsity_target: float = 0.05,
        input_range: str = "check",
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
        precision: str = "full",
    ) -> None:
        self.n_components = n_components
        self.loss = loss
        self.noise = noise
        self.noise_level = noise_level
        self.contraction = contraction
        self.curvature = curvature
        self.curvature_noise = curvature_noise
        self.sparsity = sparsity
        self.sparsity_penalty = sparsity_penalty
        self.sparsity_target = sparsity_target
        self.input_range = input_range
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
        self.precision = precision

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

    def _penalties(self) -> list[Penalty]:
        penalties: list[Penalty] = []
        if self.contraction or self.curvature:
            penalties.append(Contraction(self.contraction, self.curvature, self.curvature_noise))
        if self.sparsity:
            penalties.append(Sparsity(self.sparsity, self.sparsity_penalty, self.sparsity_target))
        return penalties

    def _upgrade_fitted_format_1(self) -> None:
        self.factor_ = float(self.scaler_.scale[0]) if self.scaler_ and not self._is_binary else 1.0
