"""The restricted Boltzmann machine with binary visible units."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy.special import expit

from fastnn._base.checks import AUTO
from fastnn._base.tables import as_numbers
from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.step import Step
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, setting
from fastnn._estimator.streaming import on_snapshot
from fastnn._estimator.validation import check_columns
from fastnn._kernels.ops import Buffer, Source
from fastnn._rules.boltzmann.conditionals import log_conditionals
from fastnn._rules.boltzmann.machine import Machine
from fastnn._rules.boltzmann.mixture import Mixture
from fastnn.blocks._binary import BinaryBlock
from fastnn.blocks._pooled import PooledMachine
from fastnn.blocks._unsupervised import Extras

UNITS_AT_ONCE = 64  # in one step of an exact pseudo-likelihood


@declared
class RBM(PooledMachine, BinaryBlock):
    """Restricted Boltzmann machine with binary visible units."""

    _active_blocks = 0.2  # with fewer, the filters of small or dense images die

    sparsity_target: float | str | None = setting(
        default="auto",
        help='The mean activation to pull each hidden unit toward. "auto" is 0.1 when the block '
        'pre-trains a classifier or regressor, which makes SGD\'s "auto" rate 0.3; otherwise'
        f" None, or {_active_blocks} for each block of a `Conv`.",
    )
    solver: str = setting(
        default="auto",
        also=AUTO,
        help='"auto" is Adam. For binary hidden units it is SGD if `learning_rate` or '
        "`weight_decay` is given, and in pre-training.",
    )
    learning_rate: float | str = setting(
        default="auto",
        help='The first rate. "auto" is 0.1 for SGD, and for Adam 0.1 / √n_components up to 0.03.',
    )

    @classmethod
    def from_weights(
        cls, W: Any, b_hidden: Any, b_visible: Any, X: Any = None, **settings: Any
    ) -> Self:
        """A fitted model with these weights, of shapes (hidden, visible), (hidden,) and (visible,).

        Units are 0 or 1. Rows `X` like those that it was trained on show sampling and log Z where
        its modes are. Without them, chains from random starts must find those. `settings` are the
        constructor's.
        """
        W, b_hidden, b_visible = _read_layer(W, b_hidden, b_visible)
        settings.setdefault("dtype", "float32" if W.dtype == np.float32 else "float64")
        model = cls(len(W), **settings)
        model._check_settings()
        if model.input_range != "check":
            raise ValueError('Given weights act on rows in [0, 1], so input_range must be "check".')
        model.n_features_in_, model.scaler_, model.validation_scores_ = W.shape[1], None, None
        model._begin(W.size)
        model._begin_images()
        model.components_ = np.array(W, model.dtype, order="F")
        model.intercept_hidden_ = np.zeros(len(W), model.dtype)
        model.intercept_visible_ = np.array(b_visible, model.dtype)
        model._keep_mixture(model._independent_units(b_visible + W.sum(axis=0) / 2))
        model._start_units(model.mixture_means_[0])
        model.intercept_hidden_[:], model.binarize_ = b_hidden, False
        if X is not None:
            check_columns(model, X, reset=True)  # for its names
            if (width := model.n_features_in_) != W.shape[1]:
                raise ValueError(f"X has {width} columns, but W has {W.shape[1]}.")
            rows = model._scale(model._read_whole_rows(X))
            model.offset_visible_ = Columns(model._engine(), rows).mean.astype(model.dtype)
            model._study(rows, Extras())
        return model

    @on_snapshot
    def pseudo_likelihood(self, X: Any, *, exact: bool = False, random_state: Any = None) -> Array:
        """Σ_i log P(v_i | the other units) for each binary row.

        Unless `exact`, it is estimated without bias from one random unit per row. That is the same
        unit in every call, unless `random_state` is given.
        """
        feed, rng = self._as_scored(self._read_whole_rows(X)), self._repeatable(random_state)
        n_units, total = self.n_features_in_, np.zeros(feed.n_rows)
        if not exact:
            units = rng.integers(n_units, size=feed.n_rows)
            return n_units * self._log_conditionals(feed, units, 1)
        for first in range(0, n_units, UNITS_AT_ONCE):
            count = min(UNITS_AT_ONCE, n_units - first)
            total += self._log_conditionals(feed, np.full(feed.n_rows, first), count)
        return total

    def _log_conditionals(self, feed: Feed, units: Array, count: int) -> Array:
        def record(step: Step, v: Buffer) -> Buffer:
            named = step.batch(Source(units.astype(np.float64)[:, None]))
            return log_conditionals(Machine(step, self._model), v, named, count)

        return self._engine(np.float64).evaluate(feed.through(record, 1))[:, 0]

    @property
    def _solver(self) -> str:
        if self.solver != "auto":
            return self.solver
        is_by_hand = (
            self.learning_rate != "auto" or self.weight_decay
        ) and not self._is_convolutional
        return "sgd" if is_by_hand and self.hidden == "binary" else "adam"

    def _prepare_as_layer(self) -> None:
        super()._prepare_as_layer()
        if self.solver == "auto" and not self._is_convolutional:
            self.solver = "sgd"

    def _prepare_for_fine_tuning(self) -> None:
        """The plain code is dense, and tells classes apart less well than a sparse one."""
        if self.sparsity_target == "auto":
            self.sparsity_target = 0.1
            self._raise_default_rate()

    def _raise_default_rate(self) -> None:
        """Sparse or sampled layers vary little, and at the plain rate they barely learn."""
        if (self.solver, self.learning_rate) == ("sgd", "auto") and not self._is_convolutional:
            self.learning_rate = 0.3

    def _independent_units(self, base: Array) -> Mixture:
        return Mixture(np.ones(1), expit(base[None].astype(np.float64)).clip(1e-6, 1 - 1e-6))

    def _upgrade_fitted_format_1(self) -> None:
        super()._upgrade_fitted_format_1()
        self.binarize_ = bool(self.binarize)


def _read_layer(*arrays: Any) -> list[Array]:
    names = "W", "b_hidden", "b_visible"
    W, *biases = layer = [as_numbers(*pair) for pair in zip(arrays, names, strict=True)]
    if W.ndim != 2 or W.size == 0 or [own.shape for own in biases] != [W.shape[:1], W.shape[1:]]:
        shapes = ", ".join(str(own.shape) for own in layer)
        raise ValueError(
            "W, b_hidden and b_visible must have the shapes (hidden, visible), (hidden,) and "
            f"(visible,), not {shapes}. Some libraries hold W transposed."
        )
    for name, array in zip(names, layer, strict=True):
        if not np.isfinite(array).all():
            raise ValueError(f"{name} contains NaN or infinity.")
    return layer
