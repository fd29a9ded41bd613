"""Ctrl-C while the caller, with no task left, waits for a thread that is still in compiled code."""

import gc
import signal
import threading
import time
import weakref

import numpy as np
import pytest

from fastnn._engine.feed import Feed
from fastnn._kernels.contract import Job
from fastnn._kernels.native import NativeBackend

from ..support import make_engine

pytestmark = pytest.mark.usefixtures("eager_threads", "hear_ctrl_c")


def interrupted_jobs(monkeypatch, presses, afterwards):
    """Run two jobs, of which the helper's presses Ctrl-C, and then calls afterwards(its losses)."""
    caller, both_began, losses = threading.get_ident(), threading.Barrier(2), {}
    engine, feed = make_engine("native", np.float32), Feed.of(np.ones((1, 1)))

    def new_job():
        machine = engine.backend.assemble(engine.record(feed, lambda step, x: None, 1))
        job = Job(machine, feed.batches(1), 0, np.zeros(1), np.zeros(1))
        losses[job.losses.ctypes.data] = weakref.ref(job.losses)
        return job

    def replay(backend, record, n_threads):
        both_began.wait()
        if threading.get_ident() != caller:
            for _ in range(presses):
                time.sleep(0.05)
                signal.pthread_kill(caller, signal.SIGINT)
            afterwards(losses[record.fields["losses"].item()])

    monkeypatch.setattr(NativeBackend, "replay", replay)
    with pytest.raises(KeyboardInterrupt):
        engine.backend.run([new_job(), new_job()], 2)


def test_ctrl_c_waits_for_that_thread(monkeypatch):
    finished = threading.Event()
    interrupted_jobs(monkeypatch, 1, lambda _: (time.sleep(0.1), finished.set()))
    assert finished.is_set()


def test_a_second_ctrl_c_leaves_it_the_memory_that_it_writes_to(monkeypatch):
    caller_left, looked, found = threading.Event(), threading.Event(), []

    def look(losses):
        caller_left.wait(30)
        found.append(losses())
        looked.set()

    interrupted_jobs(monkeypatch, 2, look)
    gc.collect()
    caller_left.set()
    assert looked.wait(30)
    assert found[0] is not None
