"""What joblib lacks on a Dask cluster: data that stays on every worker, and word of a lost task.

Scattered data will not do: Dask drops the copies that no task is waiting for, and cannot replace
the last one when its worker dies. A plugin goes once to each worker, and to any that joins later.
"""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any
from uuid import uuid4

from distributed import Client, Scheduler, SchedulerPlugin, WorkerPlugin, get_worker
from joblib._dask import DaskDistributedBackend  # type: ignore[import-untyped]

PIECE_BYTES = 2**28  # a plugin travels as one MessagePack string, whose length has 32 bits

_unpacking = Lock()


class ReportingBackend(DaskDistributedBackend):
    """joblib would wait for ever for a task that Dask has given up, after it killed its workers."""

    @classmethod
    def like(cls, backend: DaskDistributedBackend) -> ReportingBackend:
        settings = {"wait_for_workers_timeout": backend.wait_for_workers_timeout}
        return cls(client=backend.client, **settings, **backend.submit_kwargs)

    def submit(self, func: Any, callback: Callable[[Any], None]) -> Future[Any]:
        def report(future: Future[Any]) -> None:
            if error := future.exception():
                callback(error)

        future = super().submit(func, callback)
        future.add_done_callback(report)
        return future


class Piece(WorkerPlugin):
    """Part of a pickle. The first piece keeps the value, once a task has asked for it."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.value: Any = None


class Sweeper(SchedulerPlugin):
    """Takes the data of a client off the cluster, if that client dies in mid-fit."""

    name, idempotent = "fastnn-sweeper", True

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for name in scheduler.worker_plugins:
            if name.startswith(_prefix(client)):
                removal = scheduler.unregister_worker_plugin(None, name)
                asyncio.run_coroutine_threadsafe(removal, asyncio.get_running_loop())


def _prefix(client: str) -> str:
    return f"fastnn-{client}-"


@contextmanager
def posted(client: Client, value: Any) -> Iterator[list[str]]:
    """Gives the address from which a task can `fetch` the value."""
    client.register_plugin(Sweeper())
    content, names = pickle.dumps(value, protocol=5), []
    try:
        for start in range(0, len(content), PIECE_BYTES):
            names.append(_prefix(client.id) + uuid4().hex)
            _register(client, Piece(content[start : start + PIECE_BYTES]), names[-1])
        del content
        yield names
    finally:
        for name in names:
            with suppress(OSError, KeyError, ValueError):  # a worker died, or never got the piece
                client.unregister_worker_plugin(name)


def _register(client: Client, piece: Piece, name: str) -> None:
    try:
        client.register_plugin(piece, name)
    except OSError:  # a worker died meanwhile, so the others' answers were not awaited
        client.register_plugin(piece, name)


def fetch(names: Sequence[str]) -> Any:
    pieces: list[Any] = [get_worker().plugins[name] for name in names]
    with _unpacking:
        if pieces[0].value is None:
            pieces[0].value = pickle.loads(b"".join(piece.content for piece in pieces))
            for piece in pieces:
                piece.content = b""
    return pieces[0].value
