"""The types of users' data."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Table: TypeAlias = Any
"""An aligned 2-D array of uint8, float32 or float64 in any layout, or a CSR matrix of those.

For the CUDA back end, this or any other array may be a `DeviceArray`.
"""
