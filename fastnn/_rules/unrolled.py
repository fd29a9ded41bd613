"""An encoder and a decoder, tuned end to end (Hinton and Salakhutdinov, 2006)."""

from __future__ import annotations

from dataclasses import dataclass

from fastnn._engine.columns import apply
from fastnn._engine.step import Step
from fastnn._kernels.ops import Activation, Buffer, Cost, Function, Noise
from fastnn._rules.network import ForwardPass, Network


@dataclass(frozen=True)
class Unrolled:
    """Both networks end in a linear layer.

    With `code_noise` the code is the sigmoid of the encoder's output plus noise of that deviation,
    which only outputs far from zero get through (Salakhutdinov and Hinton, 2007).
    """

    encoder: Network
    decoder: Network
    cost: Cost
    code_noise: float | None = None

    def __call__(self, step: Step, x: Buffer) -> None:
        encoding = ForwardPass(step, self.encoder, x, name="encoder.")
        code, activation = encoding.outputs, Activation.IDENTITY
        if self.code_noise is not None:
            code = apply(Function.SIGMOID, step.corrupt(code, Noise.GAUSSIAN, self.code_noise))
            activation = Activation.SIGMOID
        decoding = ForwardPass(step, self.decoder, code, name="decoder.")
        encoding.descend(decoding.descend(step.loss(self.cost, decoding.outputs, x), activation))
