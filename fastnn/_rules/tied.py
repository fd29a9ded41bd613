"""One weight matrix used in both directions, and the auto-encoder's rule for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fastnn._base.types import Array
from fastnn._engine.columns import clip
from fastnn._engine.filters import Filters, Maps
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Cost, Family, Function, Noise, Term, Windows
from fastnn._rules.penalties import EncoderGradient, Encoding, Penalty

RECONSTRUCTION_COSTS = {"cross_entropy": Cost.CROSS_ENTROPY, "squared_error": Cost.SQUARED_ERROR}
NOISES = {"gaussian": Noise.GAUSSIAN, "masking": Noise.MASKING, "salt_pepper": Noise.SALT_PEPPER}


def reconstruction_scores(outputs: Buffer, x: Buffer, loss: str) -> Buffer:
    """The column of minus each row's cost, from the outputs before any sigmoid."""
    if loss == "cross_entropy":
        return x.step.dot(clip(x, 0, 1) * outputs) - x.step.cumulant(outputs, Family.BINARY)
    error = outputs - x
    return -0.5 * x.step.dot(error * error)


@dataclass(frozen=True)
class TiedBackprop:
    """Chen's auto-encoder learning algorithm; denoising, given a noise.

    The penalties act on the encoder's pass over the noisy rows, and are not part of the loss. They
    need sigmoid units.
    """

    W: Array
    b_hidden: Array
    b_output: Array
    loss: str
    noise: str | None
    noise_level: float
    noise_range: tuple[float, float]
    penalties: Sequence[Penalty] = ()
    activation: Activation = Activation.SIGMOID

    def __post_init__(self) -> None:
        if self.noise in ("masking", "salt_pepper") and self.noise_level > 1:
            raise ValueError(
                f"noise_level is a probability for {self.noise} noise, got {self.noise_level}."
            )

    def __call__(self, step: Step, x: Buffer) -> None:
        # Held as (visible, hidden), so that sparse or binary data picks out whole rows.
        weights = step.parameter("weights", self.W.T)
        hidden_bias = step.parameter("hidden_bias", self.b_hidden)
        output_bias = step.parameter("visible_bias", self.b_output)
        up = Layer(weights, hidden_bias, self.activation)
        down = Layer(weights, output_bias, transposed=True)
        z = self._noisy(step, x)
        h = step.forward(z, up)
        output_error = step.loss(RECONSTRUCTION_COSTS[self.loss], step.forward(h, down), x)
        hidden_error = step.backward(output_error, down, h, self.activation)
        gradient = EncoderGradient(up, [Encoding(step, z, h, hidden_error)])
        for penalize in self.penalties:
            penalize(step, gradient)

        terms = [*(Term(own.x, own.error) for own in gradient.passes), Term(output_error, h)]
        decay = step.total(*gradient.decays) if gradient.decays else None
        step.descend(weights, *terms, column_decay=decay)
        step.descend(hidden_bias, *(step.mean(own.error) for own in gradient.passes))
        step.descend(output_bias, step.mean(output_error))

    def _noisy(self, step: Step, x: Buffer) -> Buffer:
        if not self.noise:
            return x
        return step.corrupt(x, NOISES[self.noise], self.noise_level, self.noise_range)


@dataclass(frozen=True, kw_only=True)
class PooledBackprop(TiedBackprop):
    """For filters, of which only each block's winner is decoded (Masci et al., 2011).

    Gradients are means over the blocks of a map.
    """

    windows: Windows

    def __call__(self, step: Step, x: Buffer) -> None:
        weights = step.parameter("weights", self.W)
        bias = step.parameter("hidden_bias", self.b_hidden)
        filters, z = Filters(step, self.windows, weights, bias), self._noisy(step, x)
        h = filters.up(z, self.activation)
        output_bias = step.parameter("visible_bias", self.b_output)
        error = step.loss(RECONSTRUCTION_COSTS[self.loss], filters.down(h) + output_bias, x)
        hidden_error = replace(filters, bias=None).at(error, h.winners)
        if self.activation == Activation.SIGMOID:
            hidden_error *= h.values - h.values * h.values
        elif self.activation == Activation.RELU:
            hidden_error *= 1 - step.multiply_add(h.values, scale=-1, function=Function.STEP)

        share = 1 / self.windows.n_blocks
        filters.descend(filters.outer(z, Maps(hidden_error, h.winners), share))
        step.descend(weights, filters.outer(error, h, share)[0])
        step.descend(output_bias, filters.by_channel(step.mean(error)))
