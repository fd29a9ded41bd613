"""CD-1's gradients inside a PyTorch loop with Adam, against the same loop in PyTorch alone."""

from collections.abc import Callable

import numpy as np
import pytest
import torch

from fastnn import kernels
from fastnn._cli.bench.timing import Contender, Pace

from . import datasets

Parameters = list[torch.nn.Parameter]


@pytest.fixture
def pace() -> Pace:
    return Pace(rounds=5)


def in_torch(parameters: Parameters) -> Callable:
    W, c, b = parameters

    @torch.no_grad()
    def fill(x: torch.Tensor) -> None:
        p0 = torch.addmm(c, x, W.T).sigmoid_()
        means = torch.addmm(b, torch.rand_like(p0).lt_(p0), W).sigmoid_()
        v = torch.rand_like(means).lt_(means)
        p1 = torch.addmm(c, v, W.T).sigmoid_()
        torch.mm(p1.T, v, out=W.grad).addmm_(p0.T, x, beta=1 / len(x), alpha=-1 / len(x))
        c.grad, b.grad = (p1 - p0).mean(dim=0), (v - x).mean(dim=0)

    return fill


def by_function(parameters: Parameters) -> Callable:
    def fill(x: torch.Tensor) -> None:
        for own, slope in zip(parameters, kernels.cd_k_gradients(x, *parameters)[1], strict=True):
            own.grad = torch.from_numpy(slope)

    return fill


def prepared(parameters: Parameters) -> Callable:
    gradients, out = kernels.prepare_cd_k_gradients(*parameters), [own.grad for own in parameters]
    return lambda x: gradients(x, out=out)


@pytest.mark.parametrize("form", [by_function, prepared])
@pytest.mark.parametrize(
    ("visible", "hidden", "batch"), [(64, 32, 32), (784, 500, 32), (784, 500, 128)]
)
def test_loop(race, form, visible, hidden, batch):
    pixels = datasets.grey_mnist()[0][: 100 * batch] > 0.5
    X = torch.tensor(
        pixels[:, np.sort(np.argsort(-pixels.var(axis=0))[:visible])], dtype=torch.float32
    )
    epochs = 10 if visible < 100 else 1

    def contender(name: str, make: Callable) -> Contender:
        def run() -> float:
            torch.manual_seed(0)
            start = 0.01 * torch.randn(hidden, visible), torch.zeros(hidden), torch.zeros(visible)
            W, c, b = parameters = [*map(torch.nn.Parameter, start)]
            for own in parameters:
                own.grad = torch.zeros_like(own)
            fill, adam = make(parameters), torch.optim.Adam(parameters, 0.01, fused=True)
            for x in X.split(batch) * epochs:
                fill(x)
                adam.step()
            with torch.no_grad():
                return float((((x @ W.T + c).sigmoid() @ W + b).sigmoid() - x).square().mean())

        return Contender(name, run, check)

    def check(error: float) -> None:
        assert error < 0.6 * X.var(dim=0).mean()

    name = "prepare_cd_k_gradients" if form is prepared else "cd_k_gradients"
    race(
        f"`{name}` with PyTorch's Adam, {visible} × {hidden}, batch {batch}",
        contender("fastnn", form),
        [contender("PyTorch", in_torch)],
        rows=epochs * len(X),
        target=1 if visible < 100 else 2.5 if form is prepared else 1.5,
    )
