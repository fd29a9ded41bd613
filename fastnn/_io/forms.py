"""The values beyond JSON's and numeric arrays, each as a tag and a list of simpler values.

The tags, and the order of their parts, belong to the format.
"""

from __future__ import annotations

import datetime as dt
import functools
import sys
import zoneinfo
from collections.abc import Callable, Iterable
from importlib import import_module
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._base.schema import KINDS, Column
from fastnn._engine.conv import Conv
from fastnn._engine.encoder import Encoder
from fastnn._engine.feed import Scaler
from fastnn._io import generators

SHARED = (np.random.RandomState, np.random.Generator, Encoder)
"""What two estimators share comes back as one. Drawing changes the first two; the last is large."""

FLOAT_TYPES = {"float": float, "float32": np.float32, "float64": np.float64}
TIME_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as", "generic")
ZONE = zoneinfo.ZoneInfo | dt.timezone | None
Array = np.ndarray


class Form(NamedTuple):
    accepts: Callable[[Any], bool]
    split: Callable[[Any], Iterable[Any]]
    join: Callable[..., Any]
    part_types: tuple[Any, ...] | None = None
    """None for any number of any values."""

    def build(self, parts: list[Any]) -> Any:
        types = self.part_types or (object,) * len(parts)
        if len(parts) != len(types) or not all(map(isinstance, parts, types)):
            raise ValueError("it has the wrong parts")
        return self.join(*parts)


def _any(*types: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, types)


def _only(kind: type) -> Callable[[Any], bool]:
    return lambda value: type(value) is kind


def _array_of(*types: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Array) and value.dtype.type in types


def _of_pandas(name: str) -> Callable[[Any], bool]:
    return lambda value: type(value) is getattr(sys.modules.get("pandas"), name, None)


def _require(holds: Any) -> None:
    if not holds:
        raise ValueError("a part has the wrong type, shape or value")


def _typed(array: Array, dtype: Any, ndim: int | None = None) -> Array:
    _require(array.dtype == dtype and ndim in (None, array.ndim))
    return array


def _float_type(name: str) -> type:
    _require(name in FLOAT_TYPES)
    return FLOAT_TYPES[name]


def _are_floats(value: Any) -> bool:
    return type(value) is list and len(value) > 0 and all(type(item) is float for item in value)


def _scalar(array: Array) -> Any:
    _require(array.ndim == 0 and array.dtype != object)
    return array[()]


def _characters(array: Array) -> list[Array]:
    """Fixed-width text as its codes, along one more axis."""
    unit = np.dtype(np.uint32 if array.dtype.kind == "U" else np.uint8)
    return [array.ravel().view(unit).reshape(*array.shape, array.itemsize // unit.itemsize)]


def _text(codes: Array) -> Array:
    _require(codes.dtype in (np.uint8, np.uint32) and codes.ndim and codes.shape[-1])
    _require(codes.max(initial=0) <= sys.maxunicode)
    kind = "S" if codes.dtype == np.uint8 else "U"
    return codes.ravel().view(f"{kind}{codes.shape[-1]}").reshape(codes.shape[:-1])


def _objects(shape: tuple[int, ...], items: tuple[Any, ...]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _from_text(dtype: Any, array: Array) -> Array:
    _require(array.dtype == object and all(type(item) is str for item in array.flat))
    return array.astype(dtype)


def _ticks(array: Array) -> list[Any]:
    return [array.dtype.kind, *np.datetime_data(array.dtype), array.view(np.int64)]


def _times(kind: str, unit: str, multiple: int, ticks: Array) -> Array:
    _require(kind in ("M", "m") and unit in TIME_UNITS and multiple > 0)
    _require((kind, unit) != ("M", "generic"))  # such dates cannot even be printed
    return _typed(ticks, np.int64).view(f"{kind}8" + f"[{multiple}{unit}]" * (unit != "generic"))


_zone_names = functools.cache(zoneinfo.available_timezones)


def _zone(name: str) -> zoneinfo.ZoneInfo:
    _require(name in _zone_names())
    return zoneinfo.ZoneInfo(name)


def _timestamp(utc: np.datetime64, zone: Any) -> Any:
    stamp = import_module("pandas").Timestamp(utc)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _encoder(shift: Array, scale: Array, constant: Any, recipe: Array, schema: Any) -> Encoder:
    columns = tuple(Column(*column) for column in schema or ())
    for kind, levels in columns:
        if kind not in KINDS or type(levels) is not tuple or {*map(type, levels)} - {str}:
            raise ValueError("an encoder has a damaged schema")
    return Encoder(shift, scale, False, constant, recipe=recipe, schema=columns or None)


def _csr(kind: type, shape: tuple[int, int], data: Array, indices: Array, starts: Array) -> Any:
    _require(data.dtype in (np.float32, np.float64) and len(shape) == 2)
    _require(all(a.dtype in (np.int32, np.int64) and a.ndim == 1 for a in (indices, starts)))
    # SciPy's own check skips the starts of a matrix that claims to be empty.
    _require(len(starts) and starts[-1] == len(indices) and (starts[:-1] <= starts[1:]).all())
    matrix = kind((data, indices, starts), shape=shape)
    matrix.check_format(full_check=True)
    return matrix


FORMS = {
    "tuple": Form(_any(tuple), list, lambda *items: items),
    "set": Form(_any(set, frozenset), lambda v: sorted(v, key=repr), lambda *items: set(items)),
    "dict": Form(
        _any(dict),
        lambda v: chain.from_iterable(v.items()),
        lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    ),
    "floats": Form(
        _are_floats, lambda v: [np.array(v)], lambda a: _typed(a, float, 1).tolist(), (Array,)
    ),
    "range": Form(_only(range), attrgetter("start", "stop", "step"), range, (int,) * 3),
    "slice": Form(_only(slice), attrgetter("start", "stop", "step"), slice, (object,) * 3),
    "bytes": Form(
        _only(bytes),
        lambda v: [np.frombuffer(v, np.uint8)],
        lambda a: _typed(a, np.uint8, 1).tobytes(),
        (Array,),
    ),
    # NumPy
    "type": Form(
        lambda v: any(v is kind for kind in FLOAT_TYPES.values()),
        lambda v: [v.__name__],
        _float_type,
        (str,),
    ),
    "dtype": Form(_any(np.dtype), lambda v: [v.name], lambda n: np.dtype(_float_type(n)), (str,)),
    "scalar": Form(_any(np.generic), lambda v: [np.array(v)], _scalar, (Array,)),
    "text": Form(_array_of(np.str_, np.bytes_), _characters, _text, (Array,)),
    "objects": Form(
        _array_of(np.object_), lambda v: [v.shape, tuple(v.flat)], _objects, (tuple, tuple)
    ),
    "strings": Form(
        _array_of(str),
        lambda v: [v.astype(object)],
        functools.partial(_from_text, np.dtypes.StringDType()),
        (Array,),
    ),
    "longdouble": Form(  # whose bytes differ between machines
        _array_of(np.longdouble),
        lambda v: [v.astype(str).astype(object)],
        functools.partial(_from_text, np.longdouble),
        (Array,),
    ),
    "times": Form(_array_of(np.datetime64, np.timedelta64), _ticks, _times, (str, str, int, Array)),
    "RandomState": Form(
        _only(np.random.RandomState),
        lambda v: [v.get_state(legacy=False)],
        generators.random_state,
        (dict,),
    ),
    "Generator": Form(
        _only(np.random.Generator), generators.describe, generators.generator, (dict, dict | None)
    ),
    # Dates, as labels and as the keys of class weights
    "date": Form(_only(dt.date), attrgetter("year", "month", "day"), dt.date, (int,) * 3),
    "datetime": Form(
        _only(dt.datetime),
        lambda v: [*v.timetuple()[:6], v.microsecond, v.tzinfo],
        dt.datetime,
        (*(int,) * 7, ZONE),
    ),
    "timedelta": Form(
        _only(dt.timedelta), attrgetter("days", "seconds", "microseconds"), dt.timedelta, (int,) * 3
    ),
    "timezone": Form(
        _only(dt.timezone), lambda v: [v.utcoffset(None)], dt.timezone, (dt.timedelta,)
    ),
    "ZoneInfo": Form(_only(zoneinfo.ZoneInfo), lambda v: [v.key], _zone, (str,)),
    # pandas, for the labels that pandas.cut makes
    "Interval": Form(
        _of_pandas("Interval"),
        attrgetter("left", "right", "closed"),
        lambda *parts: import_module("pandas").Interval(*parts),
        (object, object, str),
    ),
    "Timestamp": Form(
        _of_pandas("Timestamp"), attrgetter("asm8", "tzinfo"), _timestamp, (np.datetime64, ZONE)
    ),
    "Timedelta": Form(
        _of_pandas("Timedelta"),
        lambda v: [v.asm8],
        lambda span: import_module("pandas").Timedelta(span),
        (np.timedelta64,),
    ),
    "Conv": Form(
        _only(Conv),
        attrgetter("filters", "size", "pool", "stride", "padding"),
        Conv,
        (int, *(int | tuple,) * 3, int | tuple | str),
    ),
    # Fitted parts that are not estimators
    "ScalerWithLimit": Form(
        lambda value: type(value) is Scaler and value.limit < np.inf,
        attrgetter("shift", "scale", "clip", "constant", "limit"),
        Scaler,
        (Array, Array, bool, Array | None, float),
    ),
    "Scaler": Form(
        lambda value: type(value) is Scaler and value.constant is None,
        attrgetter("shift", "scale", "clip"),
        Scaler,
        (Array, Array, bool),
    ),
    "ScalerWithConstants": Form(
        _only(Scaler),
        attrgetter("shift", "scale", "clip", "constant"),
        Scaler,
        (Array, Array, bool, Array),
    ),
    "Encoder": Form(
        _only(Encoder),
        attrgetter("shift", "scale", "constant", "recipe", "schema"),
        _encoder,
        (Array, Array, Array | None, Array, tuple | None),
    ),
    **{
        tag: Form(
            _only(kind),
            attrgetter("shape", "data", "indices", "indptr"),
            functools.partial(_csr, kind),
            (tuple, Array, Array, Array),
        )
        for tag, kind in {"csr_matrix": sparse.csr_matrix, "csr_array": sparse.csr_array}.items()
    },
}
