"""Strategies, data and comparisons that many tests share."""

import os
import subprocess
import sys
import textwrap
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from scipy import sparse

from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import Descent, GradientRecorder
from fastnn._kernels import get_backend
from fastnn._kernels.contract import Job
from fastnn._kernels.cpu import CpuBackend
from fastnn._kernels.ops import Source, Term

# Around the widths of vectors, strips, words, panels and tiles.
IS_OLD_NUMPY = np.lib.NumpyVersion(np.__version__) < "2.2.5"
needs_numpy_2_2_5 = pytest.mark.skipif(IS_OLD_NUMPY, reason="cannot write through DLPack")
sizes = st.sampled_from([1, 2, 3, 5, 7, 15, 16, 17, 33, 63, 64, 65, 100, 127, 129, 145, 259])
small_sizes = st.sampled_from([1, 2, 3, 5, 8, 9, 15, 17, 33])
seeds = st.integers(0, 2**64 - 1)
textures = st.sampled_from(["grey", "sparse", "binary"])


def make_engine(backend, dtype, n_threads=1):
    return Engine(get_backend(backend), n_threads, np.dtype(dtype))


def rounding_engine(n_threads=1):
    return Engine(get_backend("native", "auto"), n_threads, np.dtype(np.float32))


def step_once(engine, X, rule):
    """One plain step at a rate of 1, which stores its state whether or not that is finite."""
    feed = Feed.of(X)
    machine = engine.backend.assemble(engine.record(feed, rule, len(X), Descent(1.0)))
    job = Job(machine, feed.batches(len(X)), 0, np.ones(1), np.zeros(1))
    engine.backend.run([job], engine.n_threads)
    machine.store()


def outer_products(engine, A, B):
    """Aᵀ B / rows, from one step."""
    total, feed = np.zeros((A.shape[1], B.shape[1]), engine.dtype), Feed.of(A)

    def rule(step, a):
        step.total(Term(a, step.batch(Source(B))), into=step.state(total))

    machine = engine.backend.assemble(engine.record(feed, rule, len(A)))
    engine.run_once(machine, feed.batches(len(A)))
    machine.store()
    return total


def unit_rows(rng, shape, texture):
    """Values in [0, 1] that float32 holds exactly."""
    grey = rng.integers(1, 256, shape) / 256
    mask = rng.random(shape) < (0.1 if texture == "sparse" else 0.4)
    return {"grey": grey, "sparse": grey * mask, "binary": 1.0 * mask}[texture]


def tied_layer(rng, hidden, visible, dtype=np.float32):
    shapes = (hidden, visible), hidden, visible
    return [rng.normal(0, 1 / np.sqrt(hidden + visible), shape).astype(dtype) for shape in shapes]


def assert_close(actual, expected, dtype, slack=1):
    """Equal to rounding, relative to the largest entry of each pair of arrays. NaN fails."""
    tolerance = slack * (2e-5 if dtype == np.float32 else 1e-12)
    for ours, theirs in zip(actual, expected, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        assert np.abs(ours - theirs).max() <= tolerance * max(np.abs(theirs).max(), 0.1)


def assert_same_bits(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert np.isfinite(theirs).all()
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


def assert_gradients(loss, parameters, gradients, rng, tolerance=1e-6):
    """Central differences along random directions, one parameter at a time."""
    for i, gradient in enumerate(gradients):
        for _ in range(3):
            direction = rng.normal(size=gradient.shape)
            ahead, behind = (
                loss([p + h * direction if j == i else p for j, p in enumerate(parameters)])
                for h in (1e-6, -1e-6)
            )
            slope = np.sum(gradient * direction)
            assert abs((ahead - behind) / 2e-6 - slope) <= tolerance * max(1, abs(slope))


def peak_bytes(call):
    """The most that Python and NumPy hold at once during the call, beyond what they held before."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def watch_training(monkeypatch, note):
    """A list that gets `note(jobs, n_threads)` for each call of a CPU back end that learns."""
    run, notes = CpuBackend.run, []

    def watched(self, jobs, n_threads):
        if jobs[0].rates.any():
            notes.append(note(jobs, n_threads))
        run(self, jobs, n_threads)

    monkeypatch.setattr(CpuBackend, "run", watched)
    return notes


def _memmap(X, folder):
    np.save(folder / "rows.npy", X)
    return np.load(folder / "rows.npy", mmap_mode="r")


def _with_duplicate_entries(X):
    half = sparse.csr_array(X / 2)
    return sparse.csr_array((half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), X.shape)


def _misaligned(X):
    array = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    array[...] = X
    return array


CONTAINERS = {
    "memmap": _memmap,
    "memmap of int16": lambda X, folder: _memmap(X.astype(">i2"), folder),
    "fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X, _: X[::-1, ::-1].copy()[::-1, ::-1],
    "misaligned": lambda X, _: _misaligned(X),
    "big-endian": lambda X, _: X.astype(">f8"),
    "float16": lambda X, _: X.astype(np.float16),
    "float32": lambda X, _: X.astype(np.float32),
    "int64": lambda X, _: X.astype(np.int64),
    "uint8": lambda X, _: X.astype(np.uint8),
    "bool": lambda X, _: X.astype(bool),
    "bool of 255": lambda X, _: (255 * X).astype(np.uint8).view(bool),
    "object": lambda X, _: X.astype(object),
    "list": lambda X, _: X.tolist(),
    "frame": lambda X, _: pd.DataFrame(X),
    "nullable frame": lambda X, _: pd.DataFrame(X).astype("Int64"),
    "csr": lambda X, _: sparse.csr_array(X),
    "csr of bool": lambda X, _: sparse.csr_matrix(X.astype(bool)),
    "csr with duplicates": lambda X, _: _with_duplicate_entries(X),
    "csc": lambda X, _: sparse.csc_matrix(X),
    "lil": lambda X, _: sparse.lil_array(X),
}
"""Ways to hold a float64 array of zeros and ones."""


def _with(X, value):
    X = X.astype("U32" if isinstance(value, str) else type(value))
    X[3, 2] = value
    return X


BAD_ROWS = {
    "NaN": (lambda X: _with(X, np.nan), "NaN.*column 2"),
    "sparse NaN": (lambda X: sparse.csr_array(_with(X, np.nan)), "NaN.*column 2"),
    "infinity": (lambda X: _with(X, -np.inf), "infinity.*column 2"),
    "masked": (lambda X: np.ma.masked_invalid(_with(X, np.nan)), "masked"),
    "complex": (lambda X: _with(X, 1j), "(?i)complex"),
    "text": (lambda X: _with(X, "many"), "not numbers in column 2"),
    "empty": (lambda X: X[:0], "empty|0 sample"),
    "ragged": (lambda X: [*X[:-1].tolist(), [0.0]], "ragged"),
    "flat": (lambda X: X[0], "2-?D"),
}
"""Ways to spoil an array, and what the error must then say."""


def run_python(code, *arguments, timeout=200, status=0, **environment):
    """Run a script that must end so in a new process, and return what it printed."""
    command = [sys.executable, *(("-c", textwrap.dedent(code)) if code else ()), *arguments]
    env = os.environ | environment
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=env)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def recorded_gradients(engine, X, rule, seed=0, spare_rows=0):
    """The mean loss of one step, and its gradients by name."""
    feed, found = Feed.of(X), GradientRecorder()
    machine = engine.backend.assemble(engine.record(feed, rule, len(X) + spare_rows, found))
    loss = engine.run_once(machine, feed.batches(len(X), seed))
    machine.store()
    return loss, found.gradients


def network_gradients(found, network, name=""):
    """In the shapes of its weights and then its biases, however a step holds them."""
    weights = [found[f"{name}coefs.{i}"] for i in range(len(network.coefs))]
    is_turned = [
        i < len(network.windows) or W.shape[1] < min(len(W), 12)
        for i, W in enumerate(network.coefs)
    ]
    biases = [found[f"{name}intercepts.{i}"] for i in range(len(weights))]
    return [*(W.T if turned else W for W, turned in zip(weights, is_turned, strict=True)), *biases]
