"""``cd_k`` and ``tied_backprop`` on digits that are on the card, against PyTorch and JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import pytest

from fastnn import kernels
from fastnn._cli.bench.peers import jax_blocks, torch_blocks, torch_device
from fastnn._cli.bench.references import initial_layer, reconstruction_error

from . import synthetic
from .card import Card, to_host

N_VISIBLE = 784
HELD_OUT = 1000
EPOCHS = 5
MASKING = 0.25
TORCH_FORMS = {  # compiled, graphed
    "eager": (False, False),
    "eager+graph": (False, True),
    "compile": (True, False),
    "compile+graph": (True, True),
}


@dataclass(frozen=True)
class Shape:
    n_hidden: int
    batch_size: int
    steps: int  # per epoch
    learning_rate: float


SMALL = Shape(512, 128, 468, 0.05)
LARGE = Shape(4096, 4096, 13, 0.005)
REHEARSED = {SMALL: Shape(16, 128, 26, 0.05), LARGE: Shape(32, 256, 13, 0.005)}


@dataclass(frozen=True)
class Work:
    """One learning rule in each library."""

    digits: Callable
    fastnn: Callable
    torch_rule: torch_blocks.Rule
    jax_step: jax_blocks.Step


CD_1 = Work(
    synthetic.binary_digits,
    partial(kernels.cd_k, k=1),
    torch_blocks.cd_rule,
    jax_blocks.cd_step,
)
DENOISING = Work(
    synthetic.grey_digits,
    partial(kernels.tied_backprop, noise="masking", noise_level=MASKING),
    partial(torch_blocks.masked_backprop_rule, noise_level=MASKING),
    jax_blocks.masked_backprop_step(MASKING),
)


def trainers(card: Card, work: Work, shape: Shape, X) -> dict[str, Callable]:
    """Return functions that train from the same start, and return the layer and the losses."""
    start = initial_layer(N_VISIBLE, shape.n_hidden)
    data, tensors = card.tensor(X), [card.tensor(array) for array in start]
    in_jax = jax.device_put((X, start))
    settings = {"learning_rate": shape.learning_rate, "batch_size": shape.batch_size, "seed": 0}

    def with_fastnn():
        layer = [tensor.clone() for tensor in tensors]
        arrays = map(card.for_fastnn, (data, *layer))
        return layer, work.fastnn(*arrays, backend=card.backend, epochs=EPOCHS, **settings)

    def with_jax():
        arguments = work.jax_step, *in_jax
        return jax.block_until_ready(
            jax_blocks.train_on_device(*arguments, epochs=EPOCHS, **settings)
        )

    runs = {"fastnn": with_fastnn, "JAX": with_jax}
    for name, (compiled, graphed) in TORCH_FORMS.items():
        if card.is_real or not graphed:
            trainer = torch_device.TorchTrainer(
                work.torch_rule, data, tensors, compiled=compiled, graphed=graphed, **settings
            )
            runs[name] = partial(trainer.train, EPOCHS)
    return runs


@pytest.mark.parametrize(
    ("name", "work", "shape", "target", "peer_targets"),
    [
        pytest.param("cd_k", CD_1, SMALL, 1.5, {"eager": 5.0}, id="cd_k-small"),
        pytest.param("tied_backprop", DENOISING, SMALL, 1.2, {}, id="tied_backprop-small"),
        pytest.param("cd_k", CD_1, LARGE, 1.0, {}, id="cd_k-large"),
        pytest.param("tied_backprop", DENOISING, LARGE, 1.0, {}, id="tied_backprop-large"),
    ],
)
def test_training(race, card, name, work, shape, target, peer_targets):
    shape = card.size(shape, REHEARSED[shape])
    digits = work.digits(HELD_OUT + shape.steps * shape.batch_size)
    held_out, X = digits[:HELD_OUT], digits[HELD_OUT:]
    runs = trainers(card, work, shape, X)
    untrained_error = reconstruction_error(held_out, initial_layer(N_VISIBLE, shape.n_hidden))

    def figures(result):
        layer, losses = result
        return to_host(losses), reconstruction_error(held_out, tuple(map(to_host, layer)))

    # Everyone draws different random numbers, so only the figures can agree. JAX sets them, and is
    # itself confirmed by the others, which share no code with it. From seed to seed the losses
    # move by under 0.2% and the error by under 0.5% at the real widths.
    expected_losses, expected_error = figures(runs["JAX"]())

    def check(result) -> None:
        losses, error = figures(result)
        assert losses == pytest.approx(expected_losses, rel=0.02)
        assert error == pytest.approx(expected_error, rel=0.04)
        assert error < 0.8 * untrained_error

    ours, *peers = (card.contender(who, run, check) for who, run in runs.items())
    race(
        f"{name} {N_VISIBLE}x{shape.n_hidden}, batch {shape.batch_size}",
        ours,
        peers,
        rows=EPOCHS * len(X),
        target=target,
        peer_targets=peer_targets,
    )
