"""``min_max_combine`` against a copy that moves as many bytes, counting reads and writes."""

from functools import partial
from math import comb

import numpy as np
import torch

from fastnn import kernels
from fastnn._cli.bench.references import direct_scores
from fastnn._cli.bench.timing import repeat

from .card import to_host

N_CLASSES, N_PARTS = 26, 2
CHECKED_ROWS = 10_000
CALLS = 10


def test_min_max_combine(race, card):
    n_rows = card.size(1_000_000, 200)  # 5.2 GB, a hundred times an H100's L2 cache
    n_modules = comb(N_CLASSES, 2) * N_PARTS**2
    outputs = torch.rand(n_rows, n_modules, generator=card.generator(), device=card.device)
    scores = outputs.new_full((n_rows, N_CLASSES), torch.nan)
    source = outputs.view(-1)[: (outputs.numel() + scores.numel()) // 2]
    copy = torch.full_like(source, torch.nan)

    def check_scores(_) -> None:
        assert scores.isfinite().all()
        checked = card.tensor(np.linspace(0, n_rows - 1, CHECKED_ROWS, dtype=np.int64))
        expected = direct_scores(to_host(outputs[checked]), N_CLASSES, N_PARTS)
        assert np.abs(to_host(scores[checked]) - expected).max() < 1e-6

    def check_copy(_) -> None:
        assert torch.equal(copy, source)

    options = {"out": card.for_fastnn(scores), "backend": card.backend}
    parts = [N_PARTS] * N_CLASSES
    ours = partial(kernels.min_max_combine, card.for_fastnn(outputs), parts, **options)
    race(
        "min_max_combine, share of copy bandwidth",
        card.contender("fastnn", partial(repeat, CALLS, ours), check_scores),
        [card.contender("copy", partial(repeat, CALLS, partial(copy.copy_, source)), check_copy)],
        rows=CALLS * n_rows,
        target=0.5,
    )
