"""Progress bars that a fork cannot leave locked."""

import os
import threading

from tqdm.auto import tqdm


class Bar(tqdm):
    monitor_interval = 0  # so that no thread outlives a fit


# tqdm's own lock spans processes, so a child that inherits it in use would stop its parent too.
_lock = threading.RLock()
Bar.set_lock(_lock)
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
