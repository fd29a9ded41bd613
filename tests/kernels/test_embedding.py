"""The kernels inside another library: what importing them loads, and calls from many threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..support import assert_same_bits, run_python
from .calls import NAMES, call


def test_import_and_small_calls_load_little_beyond_numpy():
    code = """
        import sys, numpy
        before = set(sys.modules)
        from fastnn import kernels
        imported = set(sys.modules)
        X, biases = numpy.eye(3), numpy.zeros((2, 3))
        kernels.cd_k(X, X / 9, *biases, learning_rate=0.1, batch_size=2, seed=0)
        kernels.sparse_code(X, X, 0.1), kernels.renyi_entropy(X, 1)
        print(*imported - before)
        print(*set(sys.modules) - imported)
    """
    by_import, by_calls = (line.split() for line in run_python(code).splitlines())
    packages = {name.partition(".")[0] for name in by_import + by_calls}
    assert {name for name in packages - sys.stdlib_module_names if "cython" not in name} == {
        "fastnn"
    }
    assert not packages & {"asyncio", "concurrent", "json", "logging", "multiprocessing", "queue"}
    assert not {"fastnn._estimator", "fastnn._io", "fastnn._kernels.cuda.device"} & {*by_import}
    assert all(name.startswith("fastnn._kernels.") for name in by_calls if "fastnn" in name)


@pytest.mark.cpu_only
def test_threads_get_the_bits_of_serial_calls(backend, eager_threads):
    def work(task):
        return call(*task, backend=backend, n_threads=2)

    tasks, interval = [(name, seed) for name in NAMES for seed in range(3)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(work, tasks))
    finally:
        sys.setswitchinterval(interval)
    for task, results in zip(tasks, together, strict=True):
        assert_same_bits(results, work(task))


def test_the_first_calls_may_come_from_many_threads():
    """Large enough to ask for the default number of threads, which is found on first use too."""
    code = """
        import threading, numpy as np, fastnn
        X, gate, results = np.random.default_rng(0).random((1500, 60)), threading.Barrier(6), {}

        def call(number):
            if number % 3 == 0:
                return fastnn.kernels.renyi_entropy(X, 1 + number)
            if number % 3 == 1:
                return fastnn.kernels.sparse_code(X[:300], X[: 20 + number], 1.0).tobytes()
            W, biases = X[:50] / 100, [np.zeros(50), np.zeros(60)]
            fastnn.kernels.cd_k(X, W, *biases, learning_rate=0.1, batch_size=300, seed=number)
            return W.tobytes()

        def work(number):
            gate.wait()
            results[number] = call(number)

        threads = [threading.Thread(target=work, args=[number]) for number in range(6)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert results == {number: call(number) for number in range(6)}
    """
    assert run_python(code, OMP_NUM_THREADS="2") == ""
