"""A program's sources and destinations on the card: whole if they fit, or a chunk at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.cuda import arrays, records
from fastnn._kernels.cuda.arrays import DeviceArray
from fastnn._kernels.cuda.device import Device
from fastnn._kernels.cuda.records import Long
from fastnn._kernels.ops import Source

CHUNK_BYTES = 2**26


def chunk_rows(device: Device, row_bytes: int) -> int:
    """How many rows to move at a time."""
    return max(min(CHUNK_BYTES, device.free_bytes() // 16) // row_bytes, 1)


def fits(device: Device, n_bytes: int) -> bool:
    """Whether to keep so much data on the card. It leaves room for other tables and the steps."""
    return n_bytes <= device.free_bytes() // 2


def _record(matrix: DeviceArray, n_rows: int, staged: bool = False) -> records.Table:
    address, dtype, down, across = map(Long, matrix.as_argument)
    return records.Table(address, dtype, Long(n_rows), down, across, staged)


def _stored_dtype(source: Source, dtype: np.dtype[Any]) -> np.dtype[Any]:
    return source.table.dtype if source.table.dtype == np.uint8 and source.scale is None else dtype


def _send(rows: Any, source: Source, target: DeviceArray) -> None:
    """Copy some of a source's rows to the card, scaled."""
    device, dense = target.device, rows if isinstance(rows, np.ndarray) else rows.toarray()
    if source.scale is None and dense.dtype == target.dtype:
        device.upload(np.ascontiguousarray(dense), target.address)
        return
    sent = arrays.to_device(device, dense)
    vectors = [None if own is None else arrays.to_device(device, own) for own in source.scaling]
    arrays.copy(sent, target, tuple(0 if own is None else own.address for own in vectors))
    device.synchronize()


class Whole:
    """A table that stays on the card. One that was there already is used in place."""

    def __init__(self, device: Device, source: Source, dtype: np.dtype[Any]) -> None:
        self._source, table = source, source.table  # held, since its identity is a key
        if isinstance(table, DeviceArray):
            assert source.scale is None, "only estimators scale, and their data is on the host"
            self._arrays, self.record = [table], _record(table, len(table))
        elif isinstance(table, np.ndarray):
            matrix = arrays.empty(device, table.shape, _stored_dtype(source, dtype))
            size = chunk_rows(device, table.shape[1] * table.itemsize)
            for start in range(0, len(table), size):
                _send(table[start : start + size], source, matrix[start : start + size])
            self._arrays, self.record = [matrix], _record(matrix, len(table))
        else:
            self._arrays = [arrays.to_device(device, part) for part in _csr_parts(source, dtype)]
            values, indptr, indices, background = self._arrays
            self.record = _record(values[None], table.shape[0])._replace(
                indptr=Long(indptr.address),
                indices=Long(indices.address),
                background=Long(background.address),
            )

    @staticmethod
    def n_bytes(source: Source, dtype: np.dtype[Any]) -> int:
        table = source.table
        if isinstance(table, np.ndarray):
            return table.size * _stored_dtype(source, dtype).itemsize
        return table.nnz * (dtype.itemsize + 4) + 8 * sum(table.shape)


@np.errstate(over="ignore")
def _csr_parts(source: Source, dtype: np.dtype[Any]) -> tuple[Array, ...]:
    table = source.table
    return (
        source.scaled(table.data, table.indices).astype(dtype, copy=False),
        np.asarray(table.indptr, np.int64),
        np.asarray(table.indices, np.int32),
        source.scaled(np.zeros(table.shape[1])).astype(dtype, copy=False),
    )


class Staged:
    """Room on the card for the rows that some consecutive steps of an epoch read or write."""

    def __init__(
        self, device: Device, source: Source, dtype: np.dtype[Any], batch_rows: int
    ) -> None:
        self.source, (n_rows, width) = source, source.table.shape
        self.n_steps = -(-min(chunk_rows(device, width * 8), n_rows) // batch_rows)
        self._rows = arrays.empty(
            device, (self.n_steps * batch_rows, width), _stored_dtype(source, dtype)
        )
        self.record = _record(self._rows, n_rows, staged=True)

    def fill(self, indices: Array) -> None:
        """Bring these rows. Those that another source holds are never read."""
        rows = self.source.table[indices.clip(0, self.source.table.shape[0] - 1)]
        _send(rows, self.source, self._rows[: len(indices)])

    def drain(self, start: int, stop: int) -> None:
        """Write out what the steps made, as these rows."""
        self._rows.device.download(self._rows.address, self.source.table[start:stop])
