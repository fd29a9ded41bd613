"""The rules of ``torch_blocks`` on data that stay on a device: eager, compiled or graphed."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from fastnn._cli.bench.peers.torch_blocks import Rule

WARM_UP_STEPS = 3


class TorchTrainer:
    """Trains its own copy of a layer, and never waits for the device.

    With ``graphed``, a whole epoch is one CUDA graph, which is captured here and only replayed by
    ``train``. A graph freezes addresses, so the layer and the order of the rows are fixed buffers.
    """

    def __init__(
        self,
        rule: Rule,
        X: Tensor,
        start: Sequence[Tensor],
        *,
        learning_rate: float,
        batch_size: int,
        seed: int,
        compiled: bool,
        graphed: bool,
    ) -> None:
        torch.manual_seed(seed)  # once, since it visits every kind of device and is slow
        self._start, self._layer = start, [tensor.clone() for tensor in start]
        self._order = torch.arange(len(X), device=X.device)
        self._batches = self._order.split(batch_size)
        # Inference mode speeds up eager calls. The other forms gain nothing from it.
        self._mode = torch.no_grad if compiled or graphed else torch.inference_mode
        arguments = X, self._layer, _TorchDraws(), learning_rate, batch_size
        self._step = partial(_compiled_step, rule, arguments) if compiled else rule(*arguments)
        self._epoch = self._capture_epoch() if graphed else self._launch_epoch

    def train(self, epochs: int) -> tuple[Sequence[Tensor], Tensor]:
        """Reset the layer and train; return the trained layer and each epoch's mean loss."""
        with self._mode():
            for tensor, values in zip(self._layer, self._start, strict=True):
                tensor.copy_(values)
            losses = []
            for _ in range(epochs):
                torch.randperm(len(self._order), out=self._order)
                losses.append(self._epoch() / len(self._order))
            return self._layer, torch.stack(losses)

    def _launch_epoch(self) -> Tensor:
        return torch.stack([self._step(rows) for rows in self._batches]).sum()

    def _capture_epoch(self) -> Callable[[], Tensor]:
        # Compiling, autotuning and setting up cuBLAS are all forbidden during capture, so they
        # happen first, on the stream and in the mode that the capture uses.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with self._mode(), torch.cuda.stream(stream):
            for rows in self._batches[:WARM_UP_STEPS]:
                self._step(rows)
        torch.cuda.current_stream().wait_stream(stream)
        with self._mode(), torch.cuda.graph(graph, stream=stream):
            loss = self._launch_epoch()

        def replay() -> Tensor:
            graph.replay()  # advances the generator, so each epoch draws new numbers
            return loss

        return replay


@torch.compile(fullgraph=True, dynamic=False)
def _compiled_step(rule: Rule, arguments: tuple, rows: Tensor) -> Tensor:
    # The rule makes its buffers inside the trace, so that the compiler is free to fuse them away.
    return rule(*arguments)(rows)


class _TorchDraws:
    """Draws from PyTorch's generator. ``bernoulli`` is one kernel, but only ``rand`` is fused."""

    def sample(self, probability: Tensor, out: Tensor) -> None:
        if torch.compiler.is_compiling():
            out.copy_(torch.rand_like(probability) < probability)
        else:
            out.bernoulli_(probability)

    def mask(self, x: Tensor, level: float, out: Tensor) -> None:
        if torch.compiler.is_compiling():
            out.copy_(x * (torch.rand_like(x) >= level))
        else:
            out.bernoulli_(1 - level).mul_(x)
