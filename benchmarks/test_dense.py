"""Steps with no zeros to skip: against this machine's large ``sgemm``."""

from functools import partial

import numpy as np
import pytest
import torch

from fastnn._cli.bench import ceilings
from fastnn._cli.bench.timing import Contender

from . import N_THREADS, NATIVE, cases

SGEMM_SIZE = 3072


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
    full = task.in_fastnn("full", precision="full", **NATIVE)
    race(work, ours, sgemms, in_full=full, rows=flops / 1e9, unit="GFLOP/s", target=0.85)
