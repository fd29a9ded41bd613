"""Steps with no zeros to skip: against this machine's large ``sgemm``, and in bf16."""

from functools import partial

import numpy as np
import pytest
import torch

import fastnn
from fastnn._cli.bench import ceilings
from fastnn._cli.bench.references import reconstruction_error
from fastnn._cli.bench.timing import Contender

from . import N_THREADS, NATIVE, cases, classifier
from .scoreboard import Measurement

SGEMM_SIZE = 3072

needs_bf16 = pytest.mark.skipif(
    not fastnn.configuration()["bf16"], reason="the processor has no AVX512-BF16"
)


@pytest.mark.parametrize("batch_size", [128, 1024])
def test_dense_products(race, batch_size):
    """Only the products' flops are counted, but the time is that of the whole call."""
    task = cases.dense(batch_size)
    assert task.X.all()
    flops = task.flops_per_row * task.rows
    A = np.random.default_rng(0).standard_normal((SGEMM_SIZE, SGEMM_SIZE), np.float32)
    arrays = A, np.empty_like(A)
    libraries = {
        "NumPy": (np.matmul, *arrays),
        "PyTorch": (torch.mm, *map(torch.from_numpy, arrays)),
    }
    check, scale = partial(ceilings.check_product, A), 2 * SGEMM_SIZE**3 / flops
    sgemms = [
        Contender(name, partial(multiply, factor, factor, out=out), check, scale)
        for name, (multiply, factor, out) in libraries.items()
    ]
    apart = ceilings.ceiling("sgemm", N_THREADS, calls=8)
    sgemms.append(Contender("a product per thread", apart.run, apart.check, apart.scale / flops))
    work, ours = cases.dense_title(batch_size), task.in_fastnn(**NATIVE)
    race(work, ours, sgemms, rows=flops / 1e9, unit="GFLOP/s", target=0.85)


@needs_bf16
@pytest.mark.parametrize("against", ["float32", "peers"])
def test_bf16(race, against):
    task = cases.dense(128)
    ours = task.in_fastnn(precision="bf16", **NATIVE)
    if against == "float32":
        rivals, target = [task.in_fastnn("float32", **NATIVE)], 1.5
    else:
        rivals, target = [task.in_jax(bf16=True), task.in_torch(bf16=True)], 1
    whose = "our float32" if against == "float32" else "the peers' bf16"
    work = f"{cases.dense_title(128)}, against {whose}"
    race(work, ours, rivals, rows=task.rows, target=target)


@needs_bf16
def test_bf16_quality(scoreboard):
    task, digits = cases.CASES["fashion"].training(), classifier.Digits()
    errors, accuracies = [], []
    for precision in "bf16", "full":
        _, layer = task.in_fastnn(precision=precision, **NATIVE).run()
        errors.append(reconstruction_error(task.held_out, layer))
        accuracies.append(digits.accuracy(digits.in_fastnn(precision=precision, **NATIVE).run()[1]))
    results = [
        Measurement(
            "The auto-encoder's test error on Fashion-MNIST, in bf16 and float32",
            "{:.2f} and {:.2f}".format(*errors),
            "within 1%",
            errors[0] < 1.01 * errors[1],
        ),
        Measurement(
            "The classifier's test accuracy on MNIST, in bf16 and float32",
            "{:.1%} and {:.1%}".format(*accuracies),
            "within a point",
            accuracies[0] > accuracies[1] - 0.01,
        ),
    ]
    scoreboard.post(*results)
    assert all(result.met for result in results)
