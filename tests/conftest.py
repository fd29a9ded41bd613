import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_digits

from fastnn import kernels
from fastnn._kernels import cpu, threads
from fastnn._kernels.jit import NumbaBackend
from fastnn._kernels.native import NativeBackend
from fastnn._kernels.native._core import instruction_sets

# The fixtures here only choose a back end or a dtype, so examples can share them.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def _compile_numba(worker_id):
    """Neighbouring workers each compile one precision, and find the other in the cache."""
    dtype = np.float64 if worker_id.endswith(tuple("13579")) else np.float32
    kernels.sparse_code(np.eye(1), np.eye(1, dtype=dtype), 0.5, backend="numba")


@pytest.fixture(params=[*instruction_sets(), "numba"])
def backend(request, monkeypatch):
    """The Numba back end, and the native one on each instruction set that this machine has."""
    if request.param == "numba":
        request.getfixturevalue("_compile_numba")
        return "numba"
    monkeypatch.setenv("FASTNN_INSTRUCTION_SET", request.param)
    return "native"


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture
def eager_threads(monkeypatch):
    """Start every thread that is allowed, however small the work."""
    monkeypatch.setattr(cpu, "WORK_TO_START_A_THREAD", 1)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)
    monkeypatch.setattr(NativeBackend, "step_work_per_thread", 1)
    monkeypatch.setattr(NumbaBackend, "step_work_per_thread", 1)


@pytest.fixture(scope="session")
def digits():
    """Pixels in [0, 1], and their labels."""
    X, y = load_digits(return_X_y=True)
    X /= 16
    X.flags.writeable = y.flags.writeable = False
    return X, y
