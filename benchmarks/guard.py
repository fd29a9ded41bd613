"""Fail if a kernel has become clearly slower beside a yardstick: ``python -m benchmarks.guard``.

A shared machine slows down for seconds at a time, and not all code alike, but nothing makes it
faster than when it is quiet. So turns are short and spread over the whole run, and a kernel's
fastest turn is set against the fastest of the yardstick's turns that came just before its own.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits

import fastnn
from fastnn import kernels
from fastnn._base.threads import default_threads
from fastnn._cli.bench import ceilings, workloads
from fastnn._cli.bench.timing import Contender, one_round, repeat, require, verify
from fastnn._cli.bench.training import synthetic

from . import N_THREADS, records

ROUNDS = 12
RETRIES = 4  # each is as many rounds again, of the suspects alone
RETRY_PAUSE_SECONDS = 0.2  # before each round, so that a retry outlasts a busy spell
SETS_TO_RECORD = 5  # of `ROUNDS` each
LEAST_RECORD = 0.8  # of the best speed, so that code which takes twice as long still fails

# A kernel, its shape, the batch, the share of non-zero inputs, and the steps in a turn.
TRAINING = {
    "cd_k": ("cd_k", (784, 512), 128, 0.13, 16),
    "tied_backprop": ("tied_backprop", (784, 512), 128, 0.19, 8),
    "tied_backprop, batch 16": ("tied_backprop", (784, 512), 16, 0.19, 40),
    "tied_backprop, dense": ("tied_backprop", (512, 512), 128, 1.0, 8),
    "tied_backprop, tiny": ("tied_backprop", (16, 16), 32, 0.5, 4000),
}
# A shape, and the length of a turn.
OTHERS = {
    "psd_train": ((144, 256), 0.1),
    "sparse_code": ((144, 256), 0.2),
    "renyi_entropy": ((6000, 8), 1),
    "renyi_entropy_matrix": ((8, 20), 0.3),
    "min_max_combine": ((26, 2), 0.5),
}
# These and the models get one thread: on two, such short steps vary with where the host puts them.
SHORT_CALLS = dict.fromkeys(["gibbs", "cd_k_gradients", "predict"], ((784, 512), 0.2))
# Whole fits of 8 × 8 digits. Their flops are not counted, so only the share of a record matters.
MODELS = {
    "GaussianRBM.fit": fastnn.GaussianRBM(64, max_iter=3, algorithm="pcd", balance=False),
    "RBM.fit, tempered": fastnn.RBM(64, max_iter=2, algorithm="pt", balance=False),
    "CovarianceRBM.fit": fastnn.CovarianceRBM(max_iter=1),
    "DeepAutoEncoder.fit": fastnn.DeepAutoEncoder((128, 64, 8), max_iter=4),
    "DeepClassifier.fit, Conv": fastnn.DeepClassifier(
        fastnn.Conv(16, 3, pool=2), image_shape=(8, 8), max_iter=4
    ),
    "EnsembleClassifier.fit": fastnn.EnsembleClassifier(max_iter=2, weight_decay=0),
    "MinMaxClassifier.fit": fastnn.MinMaxClassifier(max_iter=4, weight_decay=0),
    "SelfGeneratingClassifier.fit": fastnn.SelfGeneratingClassifier(
        estimator="mlp", max_depth=2, max_iter=4, weight_decay=0
    ),
    "MixtureOfExpertsClassifier.fit": fastnn.MixtureOfExpertsClassifier(
        3, n_init=1, alpha=1, gate_alpha=1, max_iter=4
    ),
    "DeepClassifier.fit, lm": fastnn.DeepClassifier((), solver="lm", max_iter=1),
}
NOMINAL_FLOPS = 1e9


class Pair(NamedTuple):
    kernel: Contender
    yardstick: Contender
    work: float  # of the kernel's turn, in the yardstick's flops or bytes


Turns = list[tuple[float, float]]  # seconds for a flop or byte: the kernel's, then the yardstick's
Measure = Callable[[list[str], bool], Mapping[str, Turns]]  # given names, and whether it is a retry


def relative_speed(turns: Turns) -> float:
    kernel, yardstick = map(min, zip(*turns, strict=True))
    return yardstick / kernel


def speed_to_record(name: str, turns: Turns) -> float:
    """For a team, that of the slowest set: the fastest may owe much to where its cores were."""
    best = relative_speed(turns)
    if name.endswith("threads=1"):
        return best
    sets = (turns[first : first + ROUNDS] for first in range(0, len(turns), ROUNDS))
    return float(np.clip(min(map(relative_speed, sets)), LEAST_RECORD * best, best))


def too_slow(speeds: Mapping[str, float], recorded: Mapping[str, float]) -> list[str]:
    return [name for name in speeds if speeds[name] < records.LOWEST_SHARE * recorded[name]]


def settled_speeds(measure: Measure, recorded: Mapping[str, float]) -> dict[str, float]:
    """Measure everything, and the suspects again until they are cleared or the retries run out.

    New turns join the old ones, so that a retry sharpens the figure and is no second roll of dice.
    """
    turns: dict[str, Turns] = {name: [] for name in recorded}
    suspects = list(recorded)
    for attempt in range(1 + RETRIES):
        for name, more in measure(suspects, attempt > 0).items():
            turns[name] += more
        speeds = {name: relative_speed(own) for name, own in turns.items()}
        if not (suspects := too_slow(speeds, recorded)):
            break
    return speeds


def take_turns(pairs: Mapping[str, Pair], rounds: int, pause: float = 0) -> dict[str, Turns]:
    turns: dict[str, Turns] = {name: [] for name in pairs}
    for _ in range(rounds):
        time.sleep(pause)
        for name, (kernel, yardstick, work) in pairs.items():
            seconds = one_round([yardstick, kernel], 0)
            turns[name].append((seconds[kernel.name] / work, seconds[yardstick.name]))
    return turns


def _classifier(options: dict) -> tuple[Contender, int]:
    """Adam and the supervised step, which no function of ``fastnn.kernels`` runs."""
    X = synthetic("tied_backprop", (784, 256), 128, 0.19, steps=16).X
    y = X[:, :10].argmax(axis=1)
    model = fastnn.DeepClassifier((256, 128), batch_size=128, max_iter=2, random_state=0, **options)

    def check(fitted: fastnn.DeepClassifier) -> None:
        require(fitted.loss_curve_[1] < fitted.loss_curve_[0], "The loss did not fall.")

    flops = 2 * len(X) * (4 * 784 * 256 + 6 * 256 * 128)
    return Contender("fastnn", lambda: model.fit(X, y), check), flops


def _model(name: str, options: dict) -> Contender:
    X, y = load_digits(return_X_y=True)
    X, model = X / 16, clone(MODELS[name]).set_params(random_state=0, **options)

    def check(fitted: Any) -> None:
        if is_classifier(fitted):
            require(fitted.score(X, y) > 0.5, f"{name} did not learn.")
        else:
            require(fitted.transform(X).std(axis=0).max() > 0, f"{name} gives one code.")

    return Contender("fastnn", lambda: model.fit(X, y), check)


def _calls(options: dict) -> Iterator[tuple[str, Contender]]:
    """Exact sums, clustering, and calls so small that their fixed costs decide."""
    X, y = load_digits(return_X_y=True)
    X, options = np.float32(X > 7), {"random_state": 0, **options}
    machine = fastnn.RBM(14, max_iter=2, **options).fit(X)
    network = fastnn.DeepClassifier(32, max_iter=5, **options).fit(X, y)
    stream = fastnn.DeepClassifier(32, **options).partial_fit(X, y, classes=range(10))
    clusters = fastnn.LEGClust(10, n_threads=options["n_threads"])
    exact = partial(kernels.log_partition, *machine._parameters(), method="exact", n_threads=1)
    calls = {  # each with the times that it is made in a turn
        "log_partition, exact": (10, lambda: exact().value),
        "RBM.pseudo_likelihood": (10, lambda: machine.pseudo_likelihood(X)),
        "LEGClust.fit": (1, lambda: clusters.fit(X).labels_),
        "DeepClassifier.predict_proba, one row": (1000, lambda: network.predict_proba(X[:1])),
        "DeepClassifier.partial_fit": (100, lambda: stream.partial_fit(X[:32], y[:32]).coefs_[0]),
    }

    def check(result: Any) -> None:
        require(np.isfinite(result).all() and np.any(result), "A call gave zeros or no number.")

    for name, (count, call) in calls.items():
        yield name, Contender("fastnn", partial(repeat, count, call), check)


def _pairs(n_threads: int) -> Iterator[tuple[str, Pair]]:
    options = {"backend": "native", "n_threads": n_threads}
    yardstick = cache(lambda name: ceilings.ceiling(name, n_threads))
    for name, settings in TRAINING.items():
        task = synthetic(*settings, **({"masking": 0} if name.endswith("dense") else {}))
        flops = task.flops_per_row * task.rows
        yield name, Pair(task.in_fastnn(**options), yardstick("sgemm"), flops)
    classifier, flops = _classifier(options)
    yield "DeepClassifier.fit", Pair(classifier, yardstick("sgemm"), flops)
    if n_threads == 1:
        for name, call in (*((name, _model(name, options)) for name in MODELS), *_calls(options)):
            yield name, Pair(call, yardstick("sgemm"), NOMINAL_FLOPS)
    for name, (shape, length) in (OTHERS | SHORT_CALLS if n_threads == 1 else OTHERS).items():
        load = workloads.build(name, workloads.Request(shape, options, length=length))
        yield name, Pair(load.ours, yardstick(load.ceiling), load.work_per_row * load.rows)


def checked_pairs() -> dict[str, Pair]:
    counts = sorted({1, min(N_THREADS, default_threads())})
    pairs = {f"{name}, threads={n}": pair for n in counts for name, pair in _pairs(n)}
    verify([contender for pair in pairs.values() for contender in pair[:2]])
    return pairs


def check(pairs: Mapping[str, Pair], hardware: str) -> None:
    recorded = records.recorded(hardware)
    if missing := [name for name in pairs if name not in recorded]:
        sys.exit(f"No record of {missing[0]} on {hardware}. Run `make bench-record`.")

    def measure(names: list[str], is_retry: bool) -> dict[str, Turns]:
        pause = RETRY_PAUSE_SECONDS if is_retry else 0
        return take_turns({name: pairs[name] for name in names}, ROUNDS, pause)

    speeds = settled_speeds(measure, {name: recorded[name] for name in pairs})
    slow = too_slow(speeds, recorded)
    print(f"{hardware:<50}{'speed':>8}{'record':>8}{'share':>7}")
    for name, speed in speeds.items():
        cells = f"{speed:>8.3f}{recorded[name]:>8.3f}{speed / recorded[name]:>7.0%}"
        print(f"{name:<50}{cells}{'  TOO SLOW' * (name in slow)}")
    if slow:
        sys.exit(f"Under {records.LOWEST_SHARE:.0%} of the record: {'; '.join(slow)}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guard")
    parser.add_argument("--record", action="store_true", help="write the speeds to recorded.json")
    arguments, instruction_set = parser.parse_args(), fastnn.configuration()["instruction_set"]
    hardware = f"{instruction_set}, {ceilings.processor()}"
    if arguments.record:
        turns = take_turns(checked_pairs(), SETS_TO_RECORD * ROUNDS)
        records.record(hardware, {name: speed_to_record(name, t) for name, t in turns.items()})
        print(f"Recorded {len(turns)} speeds for {hardware}.")
    else:
        check(checked_pairs(), hardware)


if __name__ == "__main__":
    main()
