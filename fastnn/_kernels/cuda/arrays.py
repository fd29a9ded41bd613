"""Arrays in the card's memory, with as much of NumPy's interface as the library itself uses."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.records import TABLE_DTYPES

if TYPE_CHECKING:
    from fastnn._kernels.cuda.device import Device

READABLE = (
    *(dtype.name for dtype in TABLE_DTYPES),
    *("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "float16", "bfloat16"),
)
"""The dtypes that kernels know, by their place here."""
ALIGNMENT = 256
_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13


@dataclass(frozen=True, eq=False, repr=False)
class DeviceArray:
    """An array on an NVIDIA GPU.

    ``cupy.asarray``, ``torch.from_dlpack`` and ``numba.cuda.as_cuda_array`` take it without a
    copy, and ``numpy.asarray`` copies it to the host. No work on it is still under way, unless it
    is from `Trainer.enqueue`.
    """

    device: Device
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object
    writeable: bool = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> DeviceArray:
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"

    def __getitem__(self, index: Any) -> DeviceArray:
        """A view, by integers, slices and None."""
        parts = index if isinstance(index, tuple) else (index,)
        if not all(part is None or isinstance(part, int | np.integer | slice) for part in parts):
            raise IndexError("A DeviceArray takes integers and slices. CuPy can do the rest.")
        view = outline(self)[*parts, ...]
        return replace(self, address=view.ctypes.data, shape=view.shape, strides=view.strides)

    def __setitem__(self, index: Any, values: Any) -> None:
        target = self if index is ... else self[index]
        if not isinstance(values, DeviceArray):
            values = to_device(self.device, np.asarray(values, self.dtype))
        copy(values, target)
        self.device.synchronize()

    def astype(self, dtype: Any, copy: bool = True) -> DeviceArray:
        """A converted copy on the same card, as in NumPy."""
        if dtype == self.dtype and not copy:
            return self
        result = empty(self.device, self.shape, dtype)
        result[...] = self
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A DeviceArray cannot become a NumPy array without a copy.")
        packed = self if outline(self).flags.c_contiguous else self.astype(self.dtype)
        result = np.empty(self.shape, self.dtype)
        self.device.download(packed.address, result)
        return result.astype(dtype or self.dtype, copy=False)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self.note_shared()
        return _interface(self) | {"data": (self.address, not self.writeable), "stream": None}

    def note_shared(self) -> None:
        """Once it is dropped, its memory will wait for all streams before it is used again."""
        if flag := getattr(self.owner, "is_shared", None):
            flag.set()

    def __reduce__(self) -> tuple[Any, ...]:
        """By way of the host, to the card that is current when it is loaded."""
        return _from_host, (np.asarray(self),)

    def __copy__(self) -> DeviceArray:
        return self.astype(self.dtype)

    def __deepcopy__(self, _: Any) -> DeviceArray:
        return self.astype(self.dtype)

    def __dlpack__(self, *, stream: Any = None, dl_device: Any = None, **options: Any) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError("A DeviceArray is exported only to its own GPU.")
        return self.device.view(self, by_dlpack=False).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.device.ordinal

    @property
    def as_argument(self) -> tuple[Any, ...]:
        """A matrix as kernels take it: its address, its dtype, and its strides in elements."""
        (down, across), size = self.strides, self.dtype.itemsize
        return self.address, _code_of(self.dtype), down // size, across // size


@functools.cache
def _code_of(dtype: np.dtype[Any]) -> int | None:
    return READABLE.index(dtype.name) if dtype.name in READABLE and dtype.isnative else None


def _from_host(array: Array) -> DeviceArray:
    from fastnn._kernels.cuda.device import open_device

    return to_device(open_device(), array)


def _interface(array: DeviceArray) -> dict[str, Any]:
    layout = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
    return layout | {"version": 3}


def outline(array: DeviceArray) -> Array:
    """A NumPy array at the same address, to work out views and overlaps. It must not be read."""
    interface = _interface(array) | {"data": (array.address, True)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def empty(device: Device, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
    return carve(device, (shape, dtype))[0]


def carve(device: Device, *requests: tuple[tuple[int, ...], Any]) -> list[DeviceArray]:
    """Arrays of these shapes and dtypes, from one allocation."""
    sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in requests]
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + max(-(-size // ALIGNMENT), 1) * ALIGNMENT)
    memory = device.allocate(starts.pop())
    return [
        DeviceArray(
            device, memory.address + at, shape, _packed(shape, dtype), np.dtype(dtype), memory
        )
        for at, (shape, dtype) in zip(starts, requests, strict=True)
    ]


def _packed(shape: tuple[int, ...], dtype: Any) -> tuple[int, ...]:
    size = np.dtype(dtype).itemsize
    return tuple([size * math.prod(shape[i + 1 :]) for i in range(len(shape))])


def to_device(device: Device, array: Any) -> DeviceArray:
    if isinstance(array, DeviceArray):
        return array
    result = empty(device, array.shape, array.dtype.newbyteorder("="))
    device.upload(np.ascontiguousarray(array, result.dtype), result.address)
    return result


def is_on_a_gpu(value: Any) -> bool:
    if isinstance(value, np.ndarray) or getattr(value, "is_cpu", False):
        return False
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)
    return hasattr(value, "__cuda_array_interface__")


def first_card(values: Iterable[Any]) -> int | None:
    """The number of the GPU that has the first of these to be on one."""
    for value in filter(is_on_a_gpu, values):
        if hasattr(value, "__dlpack_device__"):
            return value.__dlpack_device__()[1]
        from fastnn._kernels.cuda.device import card_of

        if address := value.__cuda_array_interface__["data"][0]:
            return card_of(address)
    return None


def adopt(device: Device, value: Any, name: str, waits: bool = True) -> DeviceArray:
    """Another library's array, in place. Unless we wait for its stream, it is only for reading."""
    if isinstance(value, DeviceArray) and value.device is device:
        return value
    view = device.view(value, by_dlpack=hasattr(value, "__dlpack__"), waits=waits)
    if view.size and view.device_id != device.ordinal:
        raise ValueError(
            f"{name} is on GPU {view.device_id}, but the call runs on GPU {device.ordinal}."
        )
    dtype = np.dtype(np.uint8 if view.dtype == bool else view.dtype)
    if _code_of(dtype) is None:
        raise ValueError(f"{name} has dtype {dtype}, and only real numbers are supported.")
    if view.ptr % dtype.itemsize:
        raise ValueError(f"{name} is not aligned to the size of its elements.")
    shape, steps = tuple(view.shape), view.strides
    # CuPy exports a negative stride as if it were unsigned.
    signed = tuple((dtype.itemsize * step + 2**63) % 2**64 - 2**63 for step in steps or ())
    strides = signed or _packed(shape, dtype)
    if not waits:
        return DeviceArray(device, view.ptr, shape, strides, dtype, view, False)
    # JAX says that its arrays are immutable only here, and PyTorch's broadcast ones say nothing.
    _, is_frozen = getattr(value, "__cuda_array_interface__", {}).get("data", (0, False))
    repeats = any(length > 1 and stride == 0 for length, stride in zip(shape, strides, strict=True))
    writeable = not (view.readonly or is_frozen or repeats)
    return DeviceArray(device, view.ptr, shape, strides, dtype, view, writeable)


def copy(source: DeviceArray, target: DeviceArray, scaling: tuple[int, ...] = (0, 0, 0)) -> None:
    """Queue a copy that broadcasts and casts. `scaling` has the addresses of `Source.scaling`."""
    from fastnn._kernels.cuda.kernels.transfer import COPY

    strides = np.broadcast_to(outline(source), target.shape).strides
    source, target = (
        _as_matrix(replace(source, shape=target.shape, strides=strides)),
        _as_matrix(target),
    )
    if target.size:
        arguments = *target.shape, *source.as_argument, *target.as_argument, *scaling
        target.device.launch(COPY.on(blocks_for(target), *arguments))


def _as_matrix(array: DeviceArray) -> DeviceArray:
    return array[(None,) * (2 - array.ndim)]


def _runs_down(matrix: DeviceArray) -> bool:
    return abs(matrix.strides[0]) < abs(matrix.strides[1])


def blocks_for(array: DeviceArray) -> int:
    return min(-(-array.size // 1024), 8 * array.device.n_processors)


def zeros_in_order(other: DeviceArray, dtype: Any) -> DeviceArray:
    if other.ndim == 2 and _runs_down(other):
        return zeros_in_order(other.T, dtype).T
    zeros = empty(other.device, other.shape, dtype)
    other.device.zero(zeros.address, zeros.size * zeros.dtype.itemsize)
    return zeros


def scan(array: DeviceArray) -> Array:
    """The lowest and highest value in each of some parts of it."""
    from fastnn._kernels.cuda.kernels.transfer import SCAN

    matrix, blocks = _as_matrix(array), blocks_for(array)
    matrix = matrix.T if _runs_down(matrix) else matrix
    results = empty(array.device, (blocks * SCAN.threads // 32, 2), np.float64)
    array.device.launch(SCAN.on(blocks, *matrix.shape, *matrix.as_argument, results.address))
    return np.asarray(results).T
