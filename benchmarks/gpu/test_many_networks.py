"""A 16-16-1 network for each pair of 26 classes, against JAX's ``vmap``.

Both sides are timed from initial weights on the host to trained weights and losses on the host.
Assembling fastnn's machines is left out, as are JAX's compiling and the placing of its data.
"""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fastnn._cli.bench.peers import jax_mlp, jax_modules
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import Descent
from fastnn._kernels import get_backend
from fastnn._kernels.contract import Job
from fastnn._kernels.ops import Activation, Cost, Source
from fastnn._rules.network import Backpropagation, Network, Targets

from ..jax_min_max import initial_networks, pair_tasks
from . import synthetic

N_HIDDEN = 16
BATCH_SIZE = 32
LEARNING_RATE = 1e-3
EPOCHS = 50


class Machines:
    """fastnn's side: a machine per network, all of them run by one call."""

    def __init__(self, backend: str, X, tasks, start) -> None:
        engine = Engine(get_backend(backend), None, np.dtype(np.float32))
        self.backend, self.start = engine.backend, start
        self.networks = tuple(array.copy() for array in start)
        self.jobs, self.moments = [], []
        for number, (rows, targets) in enumerate(tasks):
            own = [array[number] for array in self.networks]
            network = Network(own[::2], own[1::2], [Activation.RELU, Activation.IDENTITY])
            rule = Backpropagation(network, Targets(Cost.CROSS_ENTROPY, Source(targets)))
            feed, descent = Feed.of(X, rows), Descent(LEARNING_RATE, "adam", jax_mlp.BETA_1)
            batches = feed.batches(BATCH_SIZE, seed=number, shuffle=True)
            machine = self.backend.assemble(engine.record(feed, rule, batches.largest, descent))
            steps = range(EPOCHS * batches.per_epoch)
            rates = descent.rates(np.arange(len(steps)), steps)
            self.jobs.append(Job(machine, batches, 0, rates, np.zeros(len(steps))))
            self.moments += descent.state.values()

    def train(self):
        for array, values in zip(self.networks, self.start, strict=True):
            array[...] = values
        for moment in self.moments:
            moment.fill(0)
        for job in self.jobs:
            job.machine.load()
        self.backend.run(self.jobs, None)
        for job in self.jobs:
            job.machine.store()
        losses = [job.losses.reshape(EPOCHS, -1).sum(1) / job.batches.n_rows for job in self.jobs]
        return self.networks, np.array(losses)


def padded_examples(X, tasks) -> tuple[np.ndarray, np.ndarray]:
    """Return each network's rows and targets, padded to whole batches, and how many it has."""
    counts = np.array([len(rows) for rows, _ in tasks], np.int32)
    (steps,) = set(-(-counts // BATCH_SIZE))  # or JAX would make steps that fastnn does not
    examples = np.zeros((len(tasks), steps * BATCH_SIZE, X.shape[1] + 1), np.float32)
    for table, (rows, targets) in zip(examples, tasks, strict=True):
        table[: len(rows)] = np.hstack([X[rows], targets[rows]])
    return examples, counts


def cross_entropies(networks, X, tasks) -> np.ndarray:
    """Return each network's mean loss on its own rows."""
    losses = []
    for W_hidden, b_hidden, W_out, b_out, (rows, targets) in zip(*networks, tasks, strict=True):
        logits = np.maximum(X[rows].astype(np.float64) @ W_hidden + b_hidden, 0) @ W_out + b_out
        losses.append(np.mean(np.logaddexp(0, logits) - targets[rows] * logits))
    return np.array(losses)


def test_many_networks(race, card, scoreboard):
    n_rows, n_classes = card.size((16_000, 26), (2_462, 4))
    X, labels = synthetic.letters(n_rows, n_classes)
    tasks = pair_tasks(labels, n_classes)
    work = f"{len(tasks)} networks of 16-{N_HIDDEN}-1"
    start = initial_networks(len(tasks), X.shape[1], N_HIDDEN)

    Machines(card.backend, X, tasks[:1], start)  # so that starting the back end is not counted
    began = time.perf_counter()
    machines = Machines(card.backend, X, tasks, start)
    scoreboard.footnotes.append(
        f"{work}: fastnn's assembly, {time.perf_counter() - began:.2f} s, is not in its rate, "
        "nor are JAX's compiling and device_put of the data in JAX's"
    )

    examples = jax.device_put(padded_examples(X, tasks))
    settings = {"learning_rate": LEARNING_RATE, "batch_size": BATCH_SIZE, "epochs": EPOCHS}

    def with_jax(dot):
        return jax.device_get(jax_modules.fit(start, *examples, dot=dot, seed=0, **settings))

    # Everyone starts from the same weights but shuffles differently. JAX sets the figures, and is
    # itself confirmed by fastnn. The shuffles move one network's loss by up to about 12%.
    expected_networks, expected_losses = with_jax(jnp.matmul)
    expected_final = cross_entropies(expected_networks, X, tasks)

    def check(result) -> None:
        networks, losses = result
        np.testing.assert_allclose(losses, expected_losses, rtol=0.3, atol=0.005, equal_nan=False)
        assert losses.mean(axis=0) == pytest.approx(expected_losses.mean(axis=0), rel=0.02)
        final = cross_entropies(networks, X, tasks)
        assert final == pytest.approx(expected_final, rel=0.3, abs=0.01)
        assert (final < losses[:, 0] / 2).all()

    products = {"JAX": jnp.matmul, "JAX fused": jax_modules.summed_product}
    race(
        work,
        card.contender("fastnn", machines.train, check),
        [card.contender(name, partial(with_jax, dot), check) for name, dot in products.items()],
        rows=EPOCHS * sum(len(rows) for rows, _ in tasks),
        target=3.0,
    )
