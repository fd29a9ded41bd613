"""A pytest plugin that replays every job on a team, however small the job is."""

from fastnn._kernels.native import NativeBackend

_replay = NativeBackend.replay


def replay(backend, record, n_threads):
    _replay(backend, record, n_threads if n_threads > 1 else 3)


NativeBackend.replay = replay
