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


class TiedLayer:
    """Sigmoid units on both sides of `W`, which is (hidden, visible)."""

    def __init__(self, step: Step, W: Array, b_hidden: Array, b_visible: Array) -> None:
        # Held as (visible, hidden), so that sparse or binary data picks out whole rows.
        self.weights = step.parameter("weights", W.T)
        self.hidden_bias = step.parameter("hidden_bias", b_hidden)
        self.visible_bias = step.parameter("visible_bias", b_visible)
        self.up = Layer(self.weights, self.hidden_bias, Activation.SIGMOID)
        self.down = Layer(self.weights, self.visible_bias, Activation.SIGMOID, transposed=True)


@dataclass(frozen=True)
class TiedBackprop:
    """Chen's auto-encoder learning algorithm; denoising, given a noise.

    The penalties act on the encoder's pass over the noisy rows, and are not part of the loss.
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
        net = TiedLayer(step, self.W, self.b_hidden, self.b_output)
        z = self._noisy(step, x)
        h = step.forward(z, replace(net.up, activation=self.activation))
        output_error = step.loss(
            RECONSTRUCTION_COSTS[self.loss], step.forward(h, net.down.linear), x
        )
        hidden_error = step.backward(output_error, net.down, h, self.activation)
        gradient = EncoderGradient(net.up, [Encoding(step, z, h, hidden_error)])
        for penalize in self.penalties:
            penalize(step, gradient)

        terms = [*(Term(own.x, own.error) for own in gradient.passes), Term(output_error, h)]
        decay = step.total(*gradient.decays) if gradient.decays else None
        step.descend(net.weights, *terms, column_decay=decay)
        step.descend(net.hidden_bias, *(step.mean(own.error) for own in gradient.passes))
        step.descend(net.visible_bias, step.mean(output_error))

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
        weights, bias = (
            step.parameter("weights", self.W),
            step.parameter("hidden_bias", self.b_hidden),
        )
        filters, z = Filters(step, self.windows, weights, bias), self._noisy(step, x)
        h, output_bias = (
            filters.up(z, self.activation),
            step.parameter("visible_bias", self.b_output),
        )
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
