"""A fork while another thread is inside the library, in a new process for each case."""

import pytest

from ..support import run_python

# `hold` is called by the other thread at the worst moment, and keeps it there during the fork.
SCRIPT = """
import os, signal, threading, time, numpy as np, fastnn
from fastnn._estimator.columns import Columns
from numba.core.caching import Cache
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits
X = np.random.default_rng(0).random((40, 3))
y, parent, is_inside = np.arange(40) % 2, os.getpid(), threading.Event()
fastnn.DeepClassifier  # which loads every BLAS

def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

def hold():
    if os.getpid() == parent and not is_inside.is_set():
        is_inside.set()
        time.sleep(0.3)

def hold_in(owner, name):
    function = getattr(owner, name)
    setattr(owner, name, lambda *args, **options: (hold(), function(*args, **options))[1])

{preparation}
threadpool_limits(2, "blas")
before = blas_threads()
threading.Thread(target=work).start()
assert is_inside.wait(60)
if os.fork() == 0:
    signal.alarm(100)
    work()
    os._exit(blas_threads() != before)
assert os.wait()[1] == 0
"""
ON_ONE_THREAD = """
from fastnn._rules.boltzmann.mixture_fit import MixtureFit
work = lambda: fastnn.RBM(2, max_iter=1).fit(X)
"""
CASES = {
    "setting the limit of BLAS": ON_ONE_THREAD + "hold_in(ThreadpoolController, 'limit')",
    "under that limit": ON_ONE_THREAD + "hold_in(MixtureFit, '_clusters')",
    "in a cached property": """
hold_in(Columns, 'unconverted_chunks')
work = lambda: fastnn.DeepClassifier(max_iter=1).fit(X, y)
""",
    "in a progress bar": """
from tqdm import tqdm
hold_in(tqdm, 'display')
work = lambda: fastnn.DeepClassifier(max_iter=1, verbose=True).fit(X, y)
""",
    "in Numba's compiler": """
hold_in(Cache, 'load_overload')
work = lambda: fastnn.AffineDistortion((1, 3))(X, 0)
""",
}


@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
def test_the_child_works_and_has_all_its_blas_threads(case):
    run_python(SCRIPT.format(preparation=CASES[case]))
