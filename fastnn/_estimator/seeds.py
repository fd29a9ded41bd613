"""The one number that a fit or a call takes from its `random_state`."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


class _Spare(threading.local):
    """Making a `RandomState` takes ten times as long as seeding one."""

    def __init__(self) -> None:
        self.state = np.random.RandomState(0)


_spare = _Spare()


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    try:
        if type(random_state) is int:
            _spare.state.seed(random_state)
            random_state = _spare.state
        return int(check_random_state(random_state).randint(2**63, dtype=np.int64))
    except ValueError as error:
        raise ValueError(f"random_state is not usable: {error}") from None
