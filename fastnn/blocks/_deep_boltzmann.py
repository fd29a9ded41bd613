"""The deep Boltzmann machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fastnn._base.checks import COUNT, integer
from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.validation import layer_sizes
from fastnn._kernels.ops import Activation, Buffer
from fastnn._rules.boltzmann.centring import Offsets
from fastnn._rules.boltzmann.deep import beside, entropy, even_layers, with_even_layers
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn.blocks._binary import BinaryBlock
from fastnn.blocks._boltzmann_settings import SCARCE

PASSES_TO_INFER = 30
UPPER_SPREAD = 4  # from smaller weights, the first layer has learned all before the second begins


@declared
class DeepBoltzmannMachine(BinaryBlock):
    """Layers of binary units, each linked in both directions to the next, and trained as one.

    Centring takes the place of pre-training. `transform` gives the top layer's means, and
    `score_samples` a lower bound on the log-likelihood, both by mean field.
    """

    hidden_layer_sizes: Sequence[int] = setting(
        default=(256, 64), kw_only=False, help="The units of two or more layers, from the input up."
    )
    n_passes: int = setting(
        default=4,
        allowed=integer(1, 1000),
        help="Gibbs sweeps of the hidden layers given the data, per update. Mean field in their "
        "place would shrink the upper weights to nothing.",
    )

    components_ = fitted(
        f.floats("hidden units", "visible units"),
        "It is an RBM, whose hidden units are the odd layers, and whose visible ones are the data "
        "and the even layers. `coefs_` and `intercepts_` are views of its parts, by layer.",
    )
    layer_sizes_ = fitted(f.list_of(f.scalar(COUNT)), "Those of the hidden layers.")

    _not_offered = "hidden", "sparsity_target", "sparsity_cost"
    hidden, sparsity_target, sparsity_cost = "binary", None, 0.0

    @property
    def coefs_(self) -> list[Array]:
        """The (lower, upper) weights between each two layers, from the data up."""
        return self._blocks(self.components_)

    @property
    def intercepts_(self) -> list[Array]:
        """The biases of each layer, from the data up."""
        sides = self.intercept_visible_, self.intercept_hidden_
        return [sides[number % 2][own] for number, own in enumerate(self._places())]

    def _places(self) -> list[slice]:
        """Those of each layer on its own side."""
        sizes = [self.n_features_in_, *self.layer_sizes_]
        firsts = [sum(sizes[number % 2 : number : 2]) for number in range(len(sizes))]
        return [slice(first, first + size) for first, size in zip(firsts, sizes, strict=True)]

    def _blocks(self, joint: Array) -> list[Array]:
        pairs = enumerate(pairwise(self._places()))
        return [(joint if number % 2 else joint.T)[own] for number, own in pairs]

    @property
    def _sizes(self) -> list[int]:
        sizes = layer_sizes(self.hidden_layer_sizes)
        if len(sizes) < 2:
            raise ValueError("hidden_layer_sizes must have two layers or more. For one, use RBM.")
        return vars(self).get("layer_sizes_", sizes)

    @property
    def _width(self) -> int:
        return sum(self._sizes[::2])

    @property
    def _n_visible(self) -> int:
        return self.n_features_in_ + sum(self._sizes[1::2])

    @property
    def _n_features_out(self) -> int:
        return self.layer_sizes_[-1]

    @property
    def _can_pretrain(self) -> bool:
        return False

    @property
    def _predicts_from(self) -> tuple[str, ...]:
        return *super()._predicts_from, "offset_visible_", "offset_hidden_", "layer_sizes_"

    @property
    def _links(self) -> Array | None:
        """With two hidden layers, every weight joins neighbours."""
        if len(self.layer_sizes_) == 2:
            return None
        links = np.zeros_like(self.components_, bool)
        for block in self._blocks(links):
            block[...] = True
        return links

    @property
    def _model(self) -> Model:
        return replace(super()._model, links=self._links)

    # Inference

    def _inferred(self, rbm: Machine, x: Buffer) -> Buffer:
        return with_even_layers(rbm, x, PASSES_TO_INFER)

    def _whole(self, inputs: Feed) -> Feed:
        return inputs.through(
            lambda s, x: self._inferred(Machine(s, self._model), x), self._n_visible
        )

    def _by_unit(self, flags: Array, others: bool) -> Array:
        return np.pad(
            flags, ((0, 0), (0, self._n_visible - flags.shape[1])), constant_values=others
        )

    def _table_of(self, states: Array) -> Array:
        return super()._table_of(np.ascontiguousarray(states[..., : self.n_features_in_]))

    def _row_scores(self, step: Step, x: Buffer) -> Buffer:
        return self._bound(x, self._even_layers(step, x))

    def _record_free_energy(self, forward: Forward, feed: Feed) -> Buffer:
        """Any means give a true bound, so only its sums need float64."""
        rows = self._as_scored(feed)
        x = forward.read(rows, self.components_.dtype)
        even = forward.cast(self._even_layers(x.step, x))
        return -self._bound(*forward.together(forward.read(rows, np.float64), even))

    def _even_layers(self, step: Step, x: Buffer) -> Buffer:
        return even_layers(Machine(step, self._model), x, PASSES_TO_INFER)

    def _bound(self, x: Buffer, even: Buffer) -> Buffer:
        return Machine(x.step, self._model).log_marginal(beside(x, even)) + entropy(even)

    def _encode(self, feed: Feed) -> Feed:
        def top(step: Step, x: Buffer) -> Buffer:
            rbm, own = Machine(step, self._model), self._places()[-1]
            v = self._inferred(rbm, x)
            side = rbm.phase(v).hidden.means if len(self.layer_sizes_) % 2 else v
            return step.columns(side, own.start, own.stop)

        return self._inputs(feed).through(top, self._n_features_out)

    def _record_decoded(self, forward: Forward, codes: Feed) -> Buffer:
        """One pass down, in which a layer takes the one below it to be at its mean."""
        sides = self.offset_visible_, self.offset_hidden_
        means = [sides[number % 2][own] for number, own in enumerate(self._places())]
        coefs, biases = self.coefs_, self.intercepts_
        for number in reversed(range(len(coefs))):
            bias = biases[number] + (means[number - 1] @ coefs[number - 1] if number else 0)
            codes = Dense(coefs[number].T, bias, Activation.SIGMOID).after(codes)
        return forward.read(codes, self.components_.dtype)

    # Training

    def _require_same_shape(self) -> None:
        asked = layer_sizes(self.hidden_layer_sizes)
        self._require_unchanged("hidden_layer_sizes", self.layer_sizes_, asked)

    def _start_weights(self, weights: Array, scaled: Columns) -> None:
        self.layer_sizes_ = self._sizes
        super()._start_weights(weights, scaled)
        if (links := self._links) is not None:
            self.components_ *= links
        for upper in self.coefs_[1:]:
            upper *= UPPER_SPREAD / np.sqrt(sum(upper.shape)) / self._first_spread

    def _noise_in_gradient(self, n_rows: float) -> float:
        """The usual pull would silence the upper layers, whose gradients are smaller.

        With few rows, that is as it should be.
        """
        return super()._noise_in_gradient(n_rows) * min(max(SCARCE / n_rows, 0.25), 1)

    def _first_means(self, scaled: Columns) -> Array:
        return np.r_[scaled.mean, np.full(self._n_visible - self.n_features_in_, 0.5)]

    def _offsets(self, is_layer: bool) -> Offsets:
        is_latent = np.arange(self._n_visible) >= self.n_features_in_
        return Offsets(self.offset_visible_, self.offset_hidden_, True, is_latent)

    def _completion(self, gaps: Array | None) -> Callable[[Machine, Buffer], Buffer]:
        fill = super()._completion(gaps)

        def complete(rbm: Machine, x: Buffer) -> Buffer:
            v = with_even_layers(rbm, x, self.n_passes, draws=True)
            return fill(rbm, v) if fill else v

        return complete

    def _check_fitted(self) -> None:
        f.need(len(self.layer_sizes_) >= 2, "layer_sizes_ must have two layers or more.")
        f.need(len(self.components_) == self._width, "components_ does not suit layer_sizes_.")
        super()._check_fitted()
