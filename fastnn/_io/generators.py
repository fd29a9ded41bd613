"""NumPy's random generators, from states that NumPy itself would take unchecked."""

from __future__ import annotations

from typing import Any

import numpy as np

ALGORITHMS = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}
# The first two index buffers in C. With a key or an increment of zeros, a draw may never end.
LIMITS = {
    "pos": lambda place: 0 <= place <= 624,
    "buffer_pos": lambda place: 0 <= place <= 4,
    "key": lambda key: len(key) < 624 or key[1:].any(),
    "inc": lambda increment: increment % 2 == 1,
}
LARGEST_POOL = 1024


def describe(rng: np.random.Generator) -> list[Any]:
    """Its state, and that of the seeds from which it spawns others."""
    return [rng.bit_generator.state, getattr(rng.bit_generator.seed_seq, "state", None)]


def generator(state: dict[str, Any], seeds: dict[str, Any] | None) -> np.random.Generator:
    if seeds and seeds.get("pool_size") not in range(LARGEST_POOL + 1):
        raise ValueError("its pool of entropy is too large")
    bits = _algorithm(state)(np.random.SeedSequence(**seeds) if seeds else 0)
    bits.state = _checked(state, bits.state)
    return np.random.Generator(bits)


def random_state(state: dict[str, Any]) -> np.random.RandomState:
    rng = np.random.RandomState(_algorithm(state)(0))
    rng.set_state(_checked(state, rng.get_state(legacy=False)))
    return rng


def _algorithm(state: dict[str, Any]) -> Any:
    if (name := state.get("bit_generator")) not in ALGORITHMS:
        raise ValueError(f"its algorithm is not one of {', '.join(ALGORITHMS)}")
    return ALGORITHMS[name]


def _checked(state: Any, fresh: Any, name: str = "state") -> Any:
    """A state must be built like that of a fresh generator."""
    is_alike = type(state) is type(fresh)
    if is_alike and isinstance(fresh, dict):
        is_alike = state.keys() == fresh.keys()
    elif is_alike and isinstance(fresh, np.ndarray):
        is_alike = (state.shape, state.dtype) == (fresh.shape, fresh.dtype)
    if not is_alike or (name in LIMITS and not LIMITS[name](state)):
        raise ValueError(f"its {name} is impossible")
    if isinstance(fresh, dict):
        for key in fresh:
            _checked(state[key], fresh[key], key)
    return state
