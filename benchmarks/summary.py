"""The rows that have a real peer, by kind of call."""

import re
from statistics import geometric_mean

from .figures import Figures
from .scoreboard import Speed
from .tables import markdown

# fastnn against itself or a hardware ceiling, repeats, and `save` and `load`.
UNCOUNTED = [
    *("threads.py", "estimators.py", "encoders.py", "calls.py::test_fit_of_a_frame"),
    *("dense.py", "min_max.py", "avx2.py", "wide_files.py"),
]
# A benchmark is of the first kind that its name matches. All the others are fits.
KINDS = {
    "Streams and gradients": "streams(?!.*psd_train)|own_loop|test_one_batch.*gradients",
    "Sparse codes": "test_sparse_code",
    "Clustering and entropy": "legclust|neighbors|entropy",
    "Sampling and scores": (
        "densities|gibbs|annealing|log_partition|likelihood|few_rows|impute|couplings"
    ),
    "Predictions": "predict|calls.py::test_(networks|transform|modular)",
    "Starting Python, and a first fit": "first_calls",
}
FITS, NOTHING = "Training", "Not measured."


def is_counted(benchmark: str) -> bool:
    return not benchmark.startswith(tuple(f"benchmarks/test_{start}" for start in UNCOUNTED))


def ratios_by_kind(figures: Figures) -> dict[str, list[float]]:
    ratios: dict[str, list[float]] = {kind: [] for kind in (FITS, *KINDS)}
    for name in filter(is_counted, figures):
        kind = next((kind for kind, pattern in KINDS.items() if re.search(pattern, name)), FITS)
        ratios[kind] += [
            speed.ratio
            for speed in figures[name]
            if isinstance(speed, Speed)
            and not speed.work.endswith(f", against {next(iter(speed.peer_rates))}")
        ]
    return {kind: own for kind, own in ratios.items() if own}


def summary(figures: Figures) -> str:
    if not (by_kind := ratios_by_kind(figures)):
        return NOTHING
    by_kind["All"] = [ratio for own in by_kind.values() for ratio in own]
    rows = [
        (kind, str(len(own)), f"{geometric_mean(own):.2f}", str(sum(ratio < 1 for ratio in own)))
        for kind, own in by_kind.items()
    ]
    return (
        markdown([("Calls", "Rows", "Geometric mean of the ratios", "Rows under 1"), *rows])
        + "\n\nThat leaves out fastnn against itself or a hardware ceiling, the rows that repeat "
        'another "against" one peer or held to AVX2, and `save` and `load`.'
    )
