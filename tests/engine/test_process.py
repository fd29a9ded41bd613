"""How the library behaves as part of a process: imports, forks, signals, modes and memory."""

import _thread
import os
import re
import signal
import sys
import sysconfig
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import joblib
import numba
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from threadpoolctl import threadpool_info, threadpool_limits

import fastnn
from fastnn import PSD, RBM, AutoEncoder, DeepClassifier, kernels
from fastnn._base.pools import one_thread
from fastnn._base.threads import default_threads
from fastnn._engine import run as run_module
from fastnn._engine.feed import Feed
from fastnn._kernels import cpu, get_backend
from fastnn._kernels.jit.compiler import entry_point

from ..support import assert_same_bits, make_engine, run_python, tied_layer, unit_rows

pytestmark = pytest.mark.usefixtures("hear_ctrl_c")
WITHOUT_EXTENSION = "import sys; sys.modules['fastnn._kernels.native._core'] = None\n"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc or glibc")


def test_kernels_import_neither_scikit_learn_nor_numba():
    run_python("""
        import sys, fastnn
        fastnn.kernels.sparse_code([[1.0, 2.0]], [[1.0, 0.0]], 0.1)
        assert not {"sklearn", "numba", "scipy"} & set(sys.modules)
    """)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="always has the GIL")
def test_the_extension_leaves_the_gil_off():
    run_python("""
        import sys, fastnn._kernels.native._core
        assert not sys._is_gil_enabled()
    """)


def test_without_the_extension_auto_warns_once_and_native_explains():
    code = """
import warnings, fastnn
warnings.simplefilter("always")
for _ in range(2):
    print(fastnn.configuration()["backend"], fastnn.kernels.min_max_combine([[0.25]], [1, 1]))
try:
    fastnn.kernels.min_max_combine([[0.25]], [1, 1], backend="native")
except ImportError as error:
    print("refused:", error)
"""
    printed = run_python(WITHOUT_EXTENSION + code, FASTNN_REQUIRE_NATIVE="")
    assert printed.count("numba [[0.25 0.75]]") == 2
    assert printed.count("Using the slower Numba back end") == 1
    assert "refused: fastnn's compiled extension is missing" in printed
    with pytest.raises(AssertionError, match="compiled extension is missing"):
        run_python(WITHOUT_EXTENSION + code, FASTNN_REQUIRE_NATIVE="1")


@pytest.mark.parametrize(
    ("preparation", "message"),
    [
        ("sys.modules['nvmath'] = None", r"needs .*nvmath.*\[cuda13\]"),
        (
            "fastnn._kernels.find_spec = str; numpy.__version__ = '2.5.2'",
            "needs numpy<2.5.*NumPy 2.5.2",
        ),
        ("", r"\[cuda13\]|no usable NVIDIA driver and GPU"),
    ],
)
def test_without_cuda_auto_uses_the_cpu_and_cuda_says_what_is_missing(preparation, message):
    code = f"""
        import sys, numpy, fastnn, fastnn._kernels
        {preparation}
        print(fastnn.kernels.min_max_combine([[0.25]], [1, 1]), "cuda.bindings" in sys.modules)
        try:
            fastnn.kernels.min_max_combine([[0.25]], [1, 1], backend="cuda")
        except (ImportError, RuntimeError) as error:
            print(error)
    """
    printed = run_python(code, CUDA_VISIBLE_DEVICES="")
    assert printed.startswith("[[0.25 0.75]] False")
    assert re.search(message, printed)


def test_a_cpu_back_end_refuses_an_array_on_a_gpu():
    with pytest.raises(ValueError, match=r'X is on a GPU\. Pass backend="cuda"'):
        kernels.renyi_entropy(SimpleNamespace(__cuda_array_interface__={}), 1)


def test_numba_runs_with_nowhere_to_cache():
    # Permissions do not bind root, so the places that Numba could write to are taken away instead.
    printed = run_python("""
        from numba.core import caching
        def refuse(self): raise PermissionError
        caching._CacheLocator.ensure_cache_path = refuse
        from fastnn import kernels
        from fastnn._kernels.jit.min_max import min_max
        print(kernels.min_max_combine([[0.25]], [1, 1], backend="numba"), type(min_max._cache))
    """)
    assert "[[0.25 0.75]]" in printed
    assert "NullCache" in printed


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_numba_cache_is_rebuilt(suffix, tmp_path, monkeypatch):
    def increment(x):
        return x + 1

    def hits():
        increment.__qualname__ = "increment"
        dispatcher = entry_point(increment)
        assert dispatcher(1) == 2
        return sum(dispatcher.stats.cache_hits.values())

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert (hits(), hits()) == (0, 1)
    for size in 0, 40:
        (file,) = tmp_path.rglob(f"*.{suffix}")
        os.truncate(file, size)
        assert (hits(), hits()) == (0, 1)


def test_instruction_set_can_be_forced(monkeypatch):
    monkeypatch.setenv("FASTNN_INSTRUCTION_SET", "baseline")
    assert fastnn.configuration()["instruction_set"] == "baseline"
    monkeypatch.setenv("FASTNN_INSTRUCTION_SET", "mmx")
    with pytest.raises(ValueError, match="FASTNN_INSTRUCTION_SET is 'mmx'"):
        get_backend("native")


def test_default_threads_follow_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    assert default_threads() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "100000")
    assert default_threads() == joblib.cpu_count()


def test_joblib_workers_share_out_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    counts = joblib.Parallel(2)(joblib.delayed(default_threads)() for _ in range(2))
    assert counts == [max(joblib.cpu_count() // 2, 1)] * 2


@pytest.mark.parametrize("name", ["native", "numba"])
def test_fit_then_fork_then_fit(name):
    run_python(f"""
        import os, numpy as np, fastnn
        X = np.random.default_rng(0).random((600, 300))
        fit = lambda: fastnn.RBM(300, batch_size=200, max_iter=2, random_state=0, n_threads=2,
                                 backend={name!r}).fit(X).components_
        before = fit()
        if os.fork() == 0:
            os._exit(0 if np.array_equal(fit(), before) else 1)
        assert os.wait()[1] == 0
    """)


@pytest.mark.heavy
def test_python_threads_fit_at_once(backend, digits, eager_threads):
    def fit(seed):
        return (
            RBM(40, max_iter=1, random_state=seed, n_threads=2, backend=backend)
            .fit(digits[0])
            .components_
        )

    with ThreadPoolExecutor(3) as pool:
        assert_same_bits(list(pool.map(fit, range(3))), [fit(seed) for seed in range(3)])


def test_overlapping_fits_hold_blas_to_one_thread_and_then_restore_it():
    def limits():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = one_thread(), one_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        during = limits()
        second.__exit__(None, None, None)
        assert (during, limits()) == ({1}, {2})


def interrupt_at_slice(monkeypatch, number):
    """Send Ctrl-C while that slice runs, and count the steps of every slice begun."""
    run, steps = cpu.CpuBackend.run, []

    def counting(self, jobs, n_threads):
        if jobs[0].rates.any():
            steps.append(len(jobs[0].rates))
        run(self, jobs, n_threads)
        if len(steps) == number:
            _thread.interrupt_main()

    monkeypatch.setattr(cpu.CpuBackend, "run", counting)
    return steps


@on_linux
@pytest.mark.cpu_only
def test_ctrl_c_leaves_whole_steps_and_no_thread(backend, eager_threads, monkeypatch):
    rng = np.random.default_rng(0)
    X, layer = unit_rows(rng, (64, 50), "binary"), tied_layer(rng, 40, 50)
    expected = [array.copy() for array in layer]
    settings = {
        "learning_rate": 0.01,
        "batch_size": 64,
        "seed": 0,
        "backend": backend,
        "n_threads": 2,
    }
    monkeypatch.setattr(run_module, "FIRST_SLICE_WORK", 0)
    threads = set(os.listdir("/proc/self/task"))
    with monkeypatch.context() as patch:
        steps = interrupt_at_slice(patch, 2)
        with pytest.raises(KeyboardInterrupt):
            kernels.cd_k(X, *layer, epochs=10**12, **settings)
    assert len(steps) == 2
    kernels.cd_k(X, *expected, epochs=sum(steps), **settings)
    assert_same_bits(layer, expected)
    threading.Event().wait(0.05)  # a joined thread lingers in /proc for a moment
    assert set(os.listdir("/proc/self/task")) <= threads


def test_ctrl_c_keeps_an_estimator_usable(digits, monkeypatch):
    interrupt_at_slice(monkeypatch, 2)
    model = DeepClassifier(max_iter=10**9, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*digits)
    monkeypatch.undo()
    assert model.score(*digits) > 0.9


def test_slices_follow_the_clock(monkeypatch):
    clock, run, lengths = [0.0], cpu.CpuBackend.run, []

    def slow(self, jobs, n_threads):  # a millisecond a step, by the clock that the engine reads
        run(self, jobs, n_threads)
        lengths.append(len(jobs[0].rates))
        clock[0] += lengths[-1] / 1000

    monkeypatch.setattr(cpu.CpuBackend, "run", slow)
    monkeypatch.setattr(run_module.time, "perf_counter", lambda: clock[0])
    layer = tied_layer(np.random.default_rng(0), 2, 2)
    kernels.cd_k(np.ones((1, 2)), *layer, learning_rate=0.1, batch_size=1, seed=0, epochs=25_000)
    assert set(lengths[1:-1]) <= {99, 100}
    assert len(lengths) > 10


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86 changes its mode")
@pytest.mark.cpu_only
def test_subnormals_are_flushed_inside_and_the_mode_is_restored(backend):
    layer = [np.full(shape, 1e-39, np.float32) for shape in ((2, 2), 2, 2)]
    kernels.cd_k(np.ones((1, 2)), *layer, learning_rate=0, batch_size=1, seed=0, backend=backend)
    assert not layer[0].any()
    kernels.renyi_entropy(np.eye(2), 1.0, backend=backend)
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_offsets_past_two_to_the_31(backend, tmp_path):
    X = np.memmap(tmp_path / "sparse_file", np.uint8, "w+", shape=(2**22 + 2, 1024))
    X[-1] = np.arange(1024) % 251
    rows = make_engine(backend, np.float32).evaluate(Feed.of(X, np.array([len(X) - 1, 0])))
    np.testing.assert_array_equal(rows, X[[-1, 0]])


@pytest.mark.parametrize(
    "model",
    [
        RBM(16),
        AutoEncoder(16, loss="squared_error"),
        PSD(16),
        DeepClassifier((16,), early_stopping=True, class_weight="balanced"),
        DeepClassifier((200, 16), pretrain=RBM(max_iter=1)),
        fastnn.DeepBeliefNetwork((200, 16), pretrain=RBM(max_iter=1)),
    ],
    ids=str,
)
@pytest.mark.long
def test_memory_grows_by_a_few_words_per_row(model):
    def peak(n):
        X, y = np.random.default_rng(0).random((n, 200), np.float32), np.arange(n) % 3
        tracemalloc.start()
        clone(model).set_params(max_iter=1, batch_size=64, random_state=0).fit(X, y)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(100)
    assert (peak(60_000) - peak(20_000)) / 40_000 < 100  # a row of X is 800 bytes


@pytest.mark.parametrize("form", ["bool", "uint8", "csr", "float16 file", "int64 file"])
@pytest.mark.long
def test_rows_are_converted_a_batch_at_a_time(form, tmp_path):
    X = np.random.default_rng(0).random((20_000, 500), np.float32) < 0.05
    if form.endswith("file"):
        np.save(tmp_path / "X.npy", X.astype(form.split()[0]))
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    else:
        X = sparse.csr_array(X) if form == "csr" else X.astype(form)
    model = DeepClassifier((8,), pretrain=RBM(max_iter=1), max_iter=1)
    tracemalloc.start()
    model.fit(X, np.arange(20_000) % 2).predict(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000 * 500 / 2


def test_ctrl_c_counts_the_step_that_it_arrived_in(monkeypatch):
    trainer = kernels.prepare_cd_k(
        *tied_layer(np.random.default_rng(0), 2, 2), batch_size=1, seed=0
    )
    interrupt_at_slice(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        trainer.step([[0, 1]], 0.1)
    assert trainer.next_step == 1


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.cpu_only
def test_ctrl_c_abandons_a_step_that_is_still_coding(backend, n_threads):
    rng = np.random.default_rng(0)
    X, D = rng.normal(size=(2000, 500)), rng.normal(0, 0.04, (700, 500))  # many minutes of work
    arrays = [D.copy(), D.copy(), np.zeros(700), np.ones(700)]
    options = {"batch_size": 2000, "backend": backend, "n_threads": n_threads}
    with kernels.prepare_psd(*arrays, alpha=0.01, **options) as trainer:
        threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            trainer.step(X, 0.1)
    assert trainer.next_step == 0
    assert_same_bits(arrays[:2], [D, D])
