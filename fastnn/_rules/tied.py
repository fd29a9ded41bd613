"""One weight matrix used in both directions, and the auto-encoder's rule for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fastnn._base.types import Array
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Cost, Noise, Term
from fastnn._rules.penalties import EncoderGradient, Encoding, Penalty

RECONSTRUCTION_COSTS = {"cross_entropy": Cost.CROSS_ENTROPY, "squared_error": Cost.SQUARED_ERROR}
NOISES = {"gaussian": Noise.GAUSSIAN, "masking": Noise.MASKING, "salt_pepper": Noise.SALT_PEPPER}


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

    def __post_init__(self) -> None:
        if self.noise in ("masking", "salt_pepper") and self.noise_level > 1:
            raise ValueError(
                f"noise_level is a probability for {self.noise} noise, got {self.noise_level}."
            )

    def __call__(self, step: Step, x: Buffer) -> None:
        net = TiedLayer(step, self.W, self.b_hidden, self.b_output)
        z = x
        if self.noise:
            z = step.corrupt(x, NOISES[self.noise], self.noise_level, self.noise_range)
        h = step.forward(z, net.up)
        output_error = step.loss(
            RECONSTRUCTION_COSTS[self.loss], step.forward(h, net.down.linear), x
        )
        hidden_error = step.backward(output_error, net.down, h, Activation.SIGMOID)
        gradient = EncoderGradient(net.up, [Encoding(step, z, h, hidden_error)])
        for penalize in self.penalties:
            penalize(step, gradient)

        terms = [*(Term(own.x, own.error) for own in gradient.passes), Term(output_error, h)]
        decay = step.total(*gradient.decays) if gradient.decays else None
        step.descend(net.weights, *terms, column_decay=decay)
        step.descend(net.hidden_bias, *(step.mean(own.error) for own in gradient.passes))
        step.descend(net.visible_bias, step.mean(output_error))
