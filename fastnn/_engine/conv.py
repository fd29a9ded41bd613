"""`Conv`, by which users describe a convolutional layer, and the windows that it gives an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any, TypeAlias

from fastnn._base.checks import Allowed, check, integer, one_of
from fastnn._kernels.ops import Windows

ImageShape: TypeAlias = tuple[int, int, int]
"""Height, width and channels."""

MOST_VALUES = 2**24  # of an image with its padding, of its maps, and of a filter
MOST_COPIED = 2**30  # an image's values times a filter's width, as 32-bit offsets must reach them
MOST_POOLED = 2**20


def _one_or_two(each: Allowed) -> Allowed:
    def accepts(value: Any) -> bool:
        is_pair = isinstance(value, tuple | list) and len(value) == 2
        return all(map(each.accepts, value if is_pair else [value]))

    return Allowed(accepts, f"{each.description}, or a pair of them")


SIDES = _one_or_two(integer(1))
ALLOWED = {
    "filters": integer(1),
    "size": SIDES,
    "pool": SIDES,
    "stride": SIDES,
    "padding": _one_or_two(integer(0)) | one_of("same"),
}


@dataclass(frozen=True)
class Conv:
    """A convolutional layer, as an entry of `hidden_layer_sizes` or as a block's `n_components`.

    Each size is a pair (height, width), or one number for both. On a sequence, which is an image
    of height 1, one number is for the width alone.

    Parameters
    ----------
    filters : int
        Each gives one channel of the output.
    size : int or pair
        That of a filter, which spans all the channels of its input.
    pool : int or pair, default=1
        Only the largest value is kept of each block of this size. Rows and columns that do not
        fill a block are left out.
    stride : int or pair, default=1
        The step from one place of a filter to the next.
    padding : int, pair or "same", default=0
        The zeros on each side of the input. "same" is half of an odd `size`.
    """

    filters: int
    size: int | tuple[int, int]
    pool: int | tuple[int, int] = 1
    stride: int | tuple[int, int] = 1
    padding: int | tuple[int, int] | str = 0

    def __post_init__(self) -> None:
        for name, allowed in ALLOWED.items():
            check(f"Conv's {name}", value := getattr(self, name), allowed)
            if not isinstance(value, str):
                is_pair = isinstance(value, Sequence)
                vars(self)[name] = tuple(map(int, value)) if is_pair else int(value)
        if self.padding == "same" and not all(side % 2 for side in _sides(self.size, False, 1)):
            raise ValueError(f'padding="same" needs an odd size, not {self.size}.')

    def __repr__(self) -> str:
        values = ((own, getattr(self, own.name)) for own in fields(self))
        parts = [
            repr(value) if own.default is MISSING else f"{own.name}={value!r}"
            for own, value in values
            if value != own.default
        ]
        return f"Conv({', '.join(parts)})"


def _sides(value: Any, is_sequence: bool, neutral: int) -> tuple[int, int]:
    return value if isinstance(value, tuple) else (neutral if is_sequence else value, value)


def in_pairs(conv: Conv) -> Conv:
    """As on an image, for maps that earlier layers may have left with a height of 1."""
    size, pool, stride, padding = (
        _sides(own, False, 1) for own in (conv.size, conv.pool, conv.stride, conv.padding)
    )
    return Conv(conv.filters, size, pool, stride, "same" if conv.padding == "same" else padding)


def windows_of(conv: Conv, shape: ImageShape) -> Windows:
    (height, width, channels), is_sequence = shape, shape[0] == 1
    size, pool, stride = (
        _sides(own, is_sequence, 1) for own in (conv.size, conv.pool, conv.stride)
    )
    is_same = conv.padding == "same"
    padding = (size[0] // 2, size[1] // 2) if is_same else _sides(conv.padding, is_sequence, 0)
    padded = height + 2 * padding[0], width + 2 * padding[1]
    places = [
        (side - own) // step + 1 for side, own, step in zip(padded, size, stride, strict=True)
    ]
    if min(places) < 1:
        raise ValueError(
            f"{conv} has filters of {size[0]} × {size[1]}, which are larger than its input of "
            f"{height} × {width}. Use smaller ones, less pooling before them, or padding. "
            "Channels go last, and a sequence needs image_shape=(1, length, channels)."
        )
    maps = places[0] // pool[0], places[1] // pool[1]
    if min(maps) < 1:
        raise ValueError(
            f"{conv} pools blocks of {pool[0]} × {pool[1]}, but on its input of {height} × {width} "
            f"a filter has only {places[0]} × {places[1]} places."
        )
    n_values = math.prod(padded) * channels
    if (
        max(n_values, math.prod(maps) * conv.filters) > MOST_VALUES
        or n_values * (size[1] if size[0] > 1 else 1) > MOST_COPIED
        or math.prod(pool) > MOST_POOLED
    ):
        raise ValueError(
            f"{conv} is too large for images of {shape}. Its input and its output may each have "
            f"{MOST_VALUES:,} values, its input times a filter's width {MOST_COPIED:,}, and a "
            f"pooled block {MOST_POOLED:,}."
        )
    step_down, step_along = map(min, stride, padded)
    return Windows(*shape, *size, step_down, step_along, *padding, *pool, *maps, conv.filters)


def stack_of(layers: Sequence[Conv], shape: ImageShape) -> list[Windows]:
    """The windows of layers that each take the maps of the one before."""
    stack: list[Windows] = []
    for conv in layers:
        own = stack[-1].map_shape if stack else shape
        stack.append(windows_of(in_pairs(conv) if shape[0] > 1 == own[0] else conv, own))
    return stack


Conv.__module__ = "fastnn"  # for pickles
