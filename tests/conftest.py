import ctypes
import signal
import weakref

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_digits

from fastnn import kernels
from fastnn._base import threads
from fastnn._kernels import cpu, team_size
from fastnn._kernels.jit import NumbaBackend
from fastnn._kernels.native import NativeBackend, _core
from fastnn._kernels.native._core import instruction_sets
from fastnn.kernels import _gradients

# The fixtures here only choose a back end or a dtype, so examples can share them.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("brief", settings.get_profile("seeded"), max_examples=4)
settings.load_profile("seeded")

# Small problems, sent down the paths that large ones take.
CUDA_PATHS = {
    "cuda": {},
    "tiles": {"machine.RESIDENT_WORK": 0, "schedule.ENOUGH_TILES": 4},
    "cublas_streamed": {
        "machine.RESIDENT_WORK": 0,
        "schedule.LIBRARY_DEPTH": 0,
        "tables.fits": lambda device, n_bytes: False,
        "tables.CHUNK_BYTES": 2**14,
        "backend.SHARED_BYTES": 0,
    },
}


def pytest_addoption(parser):
    choices = ["card", "emulator"]
    parser.addoption("--cuda", choices=choices, help="test the CUDA back end alone, on this")


def pytest_ignore_collect(collection_path, config):
    target = config.getoption("cuda")
    if collection_path.name in ("builds", "endurance"):  # unless the command line names it
        return True
    if collection_path.name == "cuda":
        return target is None or None
    return (collection_path.name == "test_emulator.py" and target == "card") or None


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        on_cpu = [*instruction_sets(), "numba"]
        names = [*CUDA_PATHS] if metafunc.config.getoption("cuda") else on_cpu
        if metafunc.definition.get_closest_marker("native_only"):
            names = instruction_sets()
        metafunc.parametrize("backend", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    def is_for_cuda(item):
        is_for_cpu = any(map(item.get_closest_marker, ("cpu_only", "native_only")))
        is_shared = "backend" in item.fixturenames and not is_for_cpu
        return is_shared or item.path.parent.name == "cuda"

    if config.getoption("cuda"):
        items[:] = filter(is_for_cuda, items)


@pytest.fixture(autouse=True)
def _seed_numpy():
    """`random_state=None` draws from NumPy's global generator, so no test is left to chance."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(autouse=True)
def _forget_kept_steps():
    """One was assembled under another test's settings."""
    _gradients._kept_step.cache_clear()


@pytest.fixture
def brief_annealing(monkeypatch):
    """For tests that score many models of covariance, and need no exact figure."""
    monkeypatch.setattr("fastnn.blocks._covariance.CHAINS", 32)
    monkeypatch.setattr("fastnn.blocks._covariance.TEMPERATURES", 20)


@pytest.fixture(scope="session")
def _compile_numba(worker_id):
    """Neighbouring workers each compile one precision, and find the other in the cache."""
    dtype = np.float64 if worker_id.endswith(tuple("13579")) else np.float32
    kernels.sparse_code(np.eye(1), np.eye(1, dtype=dtype), 0.5, backend="numba")


@pytest.fixture(scope="session")
def emulated_card(pytestconfig):
    """The emulator's counters, or None on a real card."""
    if pytestconfig.getoption("cuda") != "emulator":
        yield None
        return
    from fastnn._kernels.cuda import compiler

    from .cuda.emulator import install

    compiler.machine_code = compiler.ptx
    yield install()
    # cuda.core frees what is left once Python, and so the emulator, has stopped.
    from fastnn._kernels.cuda import device

    leftovers = device._open, dict(weakref.finalize._registry)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(leftovers))


@pytest.fixture
def cuda(emulated_card):
    """The CUDA back end's name. A fault on the emulated card fails the test, noticed or not."""
    faults = emulated_card.faults if emulated_card else []
    faults.clear()
    yield "cuda"
    assert not faults


@pytest.fixture
def backend(request, monkeypatch):
    """Numba and each instruction set that this machine has; with --cuda, each of `CUDA_PATHS`."""
    if request.param in CUDA_PATHS:
        for setting, value in CUDA_PATHS[request.param].items():
            monkeypatch.setattr(f"fastnn._kernels.cuda.{setting}", value)
        return request.getfixturevalue("cuda")
    if request.param == "numba":
        request.getfixturevalue("_compile_numba")
        return "numba"
    monkeypatch.setenv("FASTNN_INSTRUCTION_SET", request.param)
    return "native"


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture
def hear_ctrl_c():
    """A process started in the background ignores SIGINT, and the tests that send it would hang."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def eager_threads(monkeypatch):
    """Start every thread that is allowed, however small the work and however few the cores."""
    monkeypatch.setattr(threads, "usable_cores", lambda: 1000)
    monkeypatch.setattr(team_size.TeamSizer, "plan", lambda self, n, fewest: (self._sizes[-1], n))
    monkeypatch.setattr(cpu, "WORK_TO_START_A_THREAD", 1)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)
    monkeypatch.setattr(_core, "WORK_TO_SHARE", 1.0)
    monkeypatch.setattr(NativeBackend, "step_work_per_thread", 1)
    monkeypatch.setattr(NumbaBackend, "step_work_per_thread", 1)


@pytest.fixture(scope="session")
def digits():
    """Pixels in [0, 1], and their labels."""
    X, y = load_digits(return_X_y=True)
    X /= 16
    X.flags.writeable = y.flags.writeable = False
    return X, y
