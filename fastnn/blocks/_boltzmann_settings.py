"""The Boltzmann machines' settings, and how the automatic ones follow the data."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from fastnn._base.checks import AUTO, FLAG, NON_NEGATIVE, integer, one_of
from fastnn._estimator.declarations import declared, setting
from fastnn._rules.boltzmann.hidden import HIDDEN_UNITS
from fastnn._rules.boltzmann.lasso import Lasso
from fastnn._rules.boltzmann.mixture_fit import NARROW, Separation
from fastnn.blocks._distribution import Distribution

MOST_CUT_OFF = 0.1  # of the rows. Balancing alone gives smaller modes their mass
FEW_VISIBLE = 256  # among so few, some rows lie between even the farthest modes
LARGE_JOB, FEWEST_COUNTED = 2**33, 10_000  # rows times weights; and rows
STEPS, MOST_WORK = 4000, 2**31  # the second is steps times weights
SCARCE, MOST_BOOST = 250, 5  # so few rows double the lasso's pull, or units learn them by heart
MOST_LADDERS = 48
HIDDEN = one_of(*HIDDEN_UNITS)


@declared
class BoltzmannSettings(Distribution):
    hidden: str = setting(
        default="binary",
        allowed=HIDDEN,
        help="The hidden units: on or off; normal; normal above zero; or with such a side of its "
        "own above and below zero, which can be anything from sparse to two-peaked.",
    )
    algorithm: str = setting(
        default="auto",
        help="Whether the model's samples come from persistent chains, start from each batch, or"
        " come from persistent chains that swap states with hotter ones (parallel tempering). "
        '"auto" is "pt" if the rows have clusters with few between, and otherwise "pcd".',
    )
    k: int | str = setting(
        default="auto", also=AUTO, help='Gibbs sweeps per update. "auto" is from 1 to 3.'
    )
    n_chains: int | None = setting(
        default=None,
        help=f'Persistent chains; by default the batch size, and for "pt" at most {MOST_LADDERS}.',
    )
    n_temperatures: int = setting(
        default=6, help='For "pt". Each has `n_chains` chains, and costs as much as the first.'
    )
    balance: bool | str = setting(
        default="auto",
        allowed=FLAG | AUTO,
        help="End `fit` by measuring each mode's mass, and moving the hidden biases to give it "
        'the data\'s. "auto" does for clustered rows, if `algorithm` is "auto" or "pt".',
    )
    l1: float | str = setting(
        default="auto",
        allowed=NON_NEGATIVE | AUTO,
        help="Each weight is pulled toward zero by this times the mean size of its hidden unit's "
        'weights. In `fit` by Adam, "auto" is such a pull up to about the sampling noise in a '
        "weight's gradient, and otherwise it is 0.",
    )
    centered: bool = setting(
        default=True,
        help="Follow the gradient of units centred on their means. The fitted model is a plain "
        "RBM.",
    )
    sparsity_cost: float = setting(
        default=1.0,
        help="The strength of the pull toward `sparsity_target`, beside the likelihood's gradient.",
    )
    sparsity_target: Any = setting(
        default=None, help="The mean activation to pull each hidden unit toward."
    )
    n_snapshots: int = setting(
        default=0, allowed=integer(0), help="How many models to keep along `fit`, in `snapshots_`."
    )
    learning_rate: float | str = setting(
        default="auto",
        help='The first rate. "auto" is 0.1 / √hidden units for Adam, and at most 0.03.',
    )
    momentum: float = setting(default=0.0)
    batch_size: int | str = setting(
        default="auto", help='"auto" is the rows over 16, or for SGD over 128, from 16 to 128.'
    )
    max_iter: int | str = setting(
        default="auto",
        help=f'Epochs. "auto" makes about {STEPS:,} steps, in 5 to 1,000 epochs; for SGD it is '
        "100,000 / rows, from 20 to 1,000.",
    )

    _tempered_sweeps: ClassVar[int] = 1

    @property
    def _can_pretrain(self) -> bool:
        return self.hidden == "binary"

    def _prepare_as_layer(self) -> None:
        """Features need neither the modes' masses nor a likelihood that holds on new rows."""
        for name, value in {"algorithm": "pcd", "k": 1, "balance": False, "l1": 0.0}.items():
            if getattr(self, name) == "auto":
                setattr(self, name, value)

    @property
    def _target(self) -> float | None:
        return None if self.sparsity_target == "auto" else self.sparsity_target

    @property
    def _first_spread(self) -> float:
        """From smaller weights, all the units learn the data's first principal component."""
        if self._solver == "sgd":
            return 0.01
        size = self._width + self._n_visible
        return min(0.1, (2 if self.hidden == "binary" else 0.5) / math.sqrt(size))

    def _auto_rate(self) -> float:
        if self._solver == "sgd":
            return 0.1 if self.hidden == "binary" else 0.1 / self._width
        return min(0.1 / math.sqrt(self._width), 0.03)

    def _batch_size(self, n_rows: int) -> int:
        is_own = self.batch_size == "auto" and self._solver == "adam"
        return min(max(n_rows // 16, 16), 128) if is_own else super()._batch_size(n_rows)

    def _epochs(self, n_rows: int) -> int:
        if self.max_iter != "auto" or self._solver == "sgd":
            return super()._epochs(n_rows)
        steps = min(STEPS, MOST_WORK // self.components_.size)
        return min(max(round(steps / math.ceil(n_rows / self._batch_size(n_rows))), 5), 1000)

    def _is_large(self, n_rows: int) -> bool:
        return max(n_rows, FEWEST_COUNTED) * self.components_.size > LARGE_JOB

    def _needs_tempering(self, separation: Separation, n_rows: int) -> bool:
        """Elsewhere plain chains do better, since they have longer to find spurious modes."""
        is_small = self._n_visible <= FEW_VISIBLE and not self._is_large(n_rows)
        return separation.cut_off > MOST_CUT_OFF or (is_small and separation.overlap < NARROW)

    def _is_thorough(self, n_rows: int, partial: bool) -> bool:
        """Whether plain chains can afford more sweeps, and jumps."""
        return self.algorithm == "auto" and not (partial or self._is_large(n_rows))

    def _sweeps(self, n_rows: int, partial: bool) -> int:
        if self.k != "auto":
            return int(self.k)
        if self.algorithm_ == "pt":
            return self._tempered_sweeps
        return 3 if self._is_thorough(n_rows, partial) else 1

    def _lasso(self, n_rows: float, partial: bool) -> Lasso | None:
        if self.l1 != "auto":
            return Lasso(float(self.l1)) if self.l1 else None
        if partial or self._solver == "sgd":
            return None
        boost = min(1 + SCARCE / n_rows, MOST_BOOST)
        most = boost * self._noise_in_gradient(n_rows) * (1 if self.hidden == "binary" else 3)
        return Lasso(None if self._is_large(int(n_rows)) else 0.15 * boost, most) if most else None

    def _noise_in_gradient(self, n_rows: float) -> float:
        """About what does best on held-out rows. A few binary columns cannot be overfitted."""
        n_hidden, n_visible = self.components_.shape
        spare = max(n_visible - 1.5 * math.log2(n_rows), 0)
        return 0.005 * math.sqrt(spare / n_rows * min(n_hidden / 64, 1))
