"""Long use and large data. Each case has a process of its own, whose memory it reads from /proc."""

import pytest

from ..support import run_python

STATUS = """
        import gc, re, sys, threading, numpy as np, fastnn
        def status(name):
            return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.parametrize("name", ["native", "numba"])
def test_a_thousand_fits_leave_memory_and_threads_flat(name):
    script = """
        from itertools import cycle, islice
        from sklearn.base import clone
        from fastnn._kernels import cpu, jit, native
        from tests.estimators.models import MODELS, outputs

        cpu.WORK_TO_START_A_THREAD = 1
        native.NativeBackend.step_work_per_thread = jit.NumbaBackend.step_work_per_thread = 1
        rng = np.random.default_rng(0)
        X, y = rng.random((60, 30)), rng.integers(3, size=60)

        def after(count):
            for model in islice(cycle([*MODELS.values(), fastnn.LEGClust()]), count):
                model = clone(model).set_params(backend=sys.argv[1], n_threads=2)
                if sys.argv[1] == "numba" and getattr(model, "weight_decay", 0) == "auto":
                    model.set_params(weight_decay=0)  # its trials would take most of the time
                outputs(model.fit(X, y), X)
            gc.collect()
            threading.Event().wait(0.1)  # a joined thread lingers in /proc for a moment
            return status("RssAnon"), status("Threads"), len(gc.get_objects())

        print(*after(200), *after(1000))
    """
    kb, threads, objects, *later = map(int, run_python(STATUS + script, name, timeout=600).split())
    assert later[0] - kb < 3000  # kB, in a thousand fits
    assert later[1] == threads
    assert later[2] - objects < 500


def test_a_mapped_set_past_two_to_the_31_trains_in_little_memory(tmp_path):
    # Most of the file is a hole. Every row that teaches anything lies beyond element 2³¹.
    script = """
        n, tail = 2**21 + 2**15, 2**15
        X = np.memmap(sys.argv[1], np.uint8, "w+", shape=(n, 1024))
        y = np.zeros(n, np.uint8)
        y[-tail:] = 1 + np.arange(tail) % 4
        for label in range(1, 5):
            X[n - tail + label - 1 :: 4, 200 * label : 200 * label + 50] = 255
        X.flush()
        X, peak, done = np.memmap(sys.argv[1], np.uint8, "r", shape=X.shape), [0], threading.Event()

        def watch():
            while not done.wait(0.005):
                peak[0] = max(peak[0], status("RssAnon"))

        threading.Thread(target=watch, daemon=True).start()
        block = fastnn.RBM(max_iter=1)
        model = fastnn.DeepClassifier((16,), pretrain=block, max_iter=1, random_state=0)
        print(model.fit(X, y).score(X[-2 * tail :], y[-2 * tail :]), peak[0])
    """
    accuracy, kb = map(float, run_python(STATUS + script, str(tmp_path / "X"), timeout=900).split())
    print(f"Private memory peaked at {kb / 1000:.0f} MB")
    assert accuracy == 1
    assert 0 < kb < 500_000
