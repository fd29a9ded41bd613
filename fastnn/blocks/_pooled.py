"""How an RBM trains when its `n_components` is a `Conv`."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from fastnn._base.checks import AUTO
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._kernels.ops import Activation, Buffer, Pooling
from fastnn._rules.boltzmann.divergence import PooledDivergence
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn.blocks._boltzmann import FEW_ROWS, BoltzmannBlock
from fastnn.blocks._filters import TiedFilterBlock
from fastnn.blocks._unsupervised import Extras

ACTIVE_BLOCKS, RATE, FIRST_SPREAD = 0.03, 0.1, 0.3


@declared
class PooledMachine(TiedFilterBlock, BoltzmannBlock):
    """With no `Conv`, it changes nothing."""

    sparsity_target: Any = setting(
        default="auto",
        also=AUTO,
        help=f'The mean activation to pull each hidden unit toward. "auto" is {ACTIVE_BLOCKS} for '
        "each block of a `Conv`, and otherwise None.",
    )

    components_ = fitted(*TiedFilterBlock._attributes["components_"])
    _active_blocks = ACTIVE_BLOCKS

    def _check_for_training(self) -> None:
        super()._check_for_training()
        self._refuse_beside_conv(
            hidden=self.hidden != "binary",
            algorithm=self.algorithm not in ("auto", "cd"),
            balance=self.balance not in ("auto", False),
            l1=self.l1 not in ("auto", 0),
        )

    @property
    def _model(self) -> Model:
        return replace(super()._model, windows=self._own_windows)

    @property
    def _target(self) -> float | None:
        is_own = self._is_convolutional and self.sparsity_target == "auto"
        return self._active_blocks if is_own else super()._target

    def _prepare_as_layer(self) -> None:
        if not self._is_convolutional:
            super()._prepare_as_layer()

    def _auto_rate(self) -> float:
        if not self.convolutions_:
            return super()._auto_rate()
        return (RATE if self._solver == "adam" else 1) / math.sqrt(self._fan_in)

    def _encoder(self) -> Dense:
        return replace(super()._encoder(), pooling=Pooling.SOFT)

    def _hidden_means(self, step: Step, v: Buffer) -> Buffer:
        if not self.convolutions_:
            return super()._hidden_means(step, v)
        rbm: Any = Machine(step, self._model)
        return rbm.hidden.filters.values(rbm.visible.signal(v), Activation.SIGMOID, Pooling.SOFT)

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        if not (w := self._own_windows):
            return super()._initialize(scaled, rng)
        shape = w.filters, w.filter_size
        self._start_weights(rng.normal(0, FIRST_SPREAD / math.sqrt(w.filter_size), shape), scaled)
        self._start_units(self._first_means(scaled))
        self.intercept_hidden_[:] = logit(self._target or 0.5) - math.log(w.block_size)
        return None

    def _study(self, scaled: Feed, extras: Extras) -> bool:
        if not self.convolutions_:
            return super()._study(scaled, extras)
        rows, _ = self._sample_rows(scaled, extras, FEW_ROWS)
        self._look_at(rows, extras.is_layer)
        self._keep_mixture(self._mixture_fit(rows, None).independent())
        self.algorithm_ = "cd"
        return False

    def _rule(self, scaled: Feed, partial: bool = False, extras: Extras | None = None) -> Any:
        if not self.convolutions_:
            return super()._rule(scaled, partial, extras)
        sparsity, k = (self._target, self.sparsity_cost), 1 if self.k == "auto" else int(self.k)
        return PooledDivergence(self._model, k, *sparsity, self._binarizes)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        f.need(not self._windows or self.hidden_ == "binary", "a Conv has binary hidden units.")
