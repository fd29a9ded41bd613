"""Functions for `Client.run`, which watch a worker from the inside or make it die."""

import os
import signal

from distributed.comm import tcp

from fastnn._kernels.cpu import CpuBackend

_from_frames, _run = tcp.from_frames, CpuBackend.run
_seen = {}


def watch(dask_worker):
    """Count every byte that reaches this process, from the scheduler or from a peer."""
    _seen.update(received=0, threads=set(), tasks_before=dask_worker.state.executed_count)

    def counting(frames, **options):
        _seen["received"] += sum(memoryview(frame).nbytes for frame in frames)
        return _from_frames(frames, **options)

    def run(self, jobs, n_threads):
        _seen["threads"].add(n_threads)
        _run(self, jobs, n_threads)

    tcp.from_frames, CpuBackend.run = counting, run


def report(dask_worker):
    return _seen | {"tasks": dask_worker.state.executed_count - _seen["tasks_before"]}


def held(dask_worker):
    return [name for name in dask_worker.plugins if name.startswith("fastnn")]


def allow_failures(dask_scheduler, count):
    dask_scheduler.allowed_failures = count


def die_in_training(folder):
    """Be killed once some networks have taken steps, and before they are returned."""

    def run(self, jobs, n_threads):
        _run(self, jobs, n_threads)
        if jobs[0].rates.any():
            (folder / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    CpuBackend.run = run
