import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _seed_numpy():
    """`random_state=None` draws from NumPy's global generator, so no test is left to chance."""
    np.random.seed(0)  # noqa: NPY002
