"""How many CPU threads a call uses, and a pool that lasts for that call.

The standard library's pools load `logging`, so only a call that starts one imports them.
"""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

WORK_TO_START_A_THREAD = 8_000_000  # multiply-adds
WORK_PER_TASK = 64_000_000  # a few milliseconds, so that Ctrl-C is heard and loads even out


def default_threads() -> int:
    """The cores that affinity and cgroup quota allow, and no more than OMP_NUM_THREADS."""
    cores = _cores_by_quota(int(time.monotonic()), usable_cores())
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(limit)) if limit.isdigit() and int(limit) else cores


@functools.lru_cache(maxsize=1)
def _cores_by_quota(second: int, n_usable: int) -> int:
    """Kept while both arguments hold, since reading the quota takes a fifth of a millisecond."""
    from joblib import cpu_count

    return cpu_count()


def usable_cores() -> int:
    """Those that affinity allows. Unlike `default_threads`, this imports nothing."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def thread_count(n_threads: int | None, worthwhile: int) -> int:
    """The caller's limit or the default, but no more threads than have a core and work to do."""
    return 1 if worthwhile <= 1 else min(worthwhile, n_threads or default_threads(), usable_cores())


def run_tasks(
    function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int
) -> list[Result]:
    """Map a function that releases the GIL over tasks, in order."""
    if n_threads == 1:
        return [function(task) for task in tasks]
    from concurrent.futures import ThreadPoolExecutor
    from queue import Empty, SimpleQueue
    from threading import Event

    waiting: SimpleQueue[int] = SimpleQueue()
    for number in range(len(tasks)):
        waiting.put(number)
    results, finished = {}, Event()

    def work() -> None:
        try:
            while not finished.is_set():
                number = waiting.get_nowait()
                results[number] = function(tasks[number])
        except Empty:
            pass
        finally:
            finished.set()  # after an error or Ctrl-C, the others stop too

    # The caller works as well: waking it for each result would take a core from a worker.
    with ThreadPoolExecutor(n_threads - 1) as pool:
        helpers = [pool.submit(work) for _ in range(n_threads - 1)]
        work()
        for helper in helpers:
            helper.result()  # in here, so that after Ctrl-C the pool still waits for its threads
    return [results[number] for number in range(len(tasks))]


def run_interruptibly(function: Callable[[], Result], cancel: Callable[[], None]) -> Result:
    """Call a function on another thread, so that this one can hear Ctrl-C and `cancel` it."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(function).result()
        except KeyboardInterrupt:
            cancel()
            raise


def over_rows(
    function: Callable[[slice], Result], n_rows: int, work_per_row: int, n_threads: int | None
) -> list[Result]:
    """Call `function` on blocks of rows whose size depends on the shapes alone."""
    size = 16 * max(1, WORK_PER_TASK // (16 * work_per_row))  # whole vectors of rows
    blocks = [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    return run_tasks(function, blocks, thread_count(n_threads, len(blocks)))
