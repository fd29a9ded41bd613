"""A tree of plain values and arrays in one checksummed safetensors file.

docs/format.md gives the layout.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import stat
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from fastnn import __version__
from fastnn._base import versions
from fastnn._base.atomic import replace_file

PathLike: TypeAlias = str | os.PathLike[str]
Tensors: TypeAlias = dict[str, np.ndarray]

MAX_HEADER_BYTES = 64 * 2**20
MAX_DEPTH = 128

KEY = "fastnn"  # the only one, since safetensors writes several in a random order
CHECKSUM = "sha256"
OPENING = b'{"__metadata__":{"fastnn":'
DTYPES = {
    np.dtype(name): code
    for code, name in {
        **{"BOOL": "?", "F16": "f2", "F32": "f4", "F64": "f8"},
        **{f"{kind.upper()}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
    }.items()
}


class FileError(ValueError):
    """What is wrong with a file, as the rest of a sentence that starts with its name."""


def write(path: PathLike, kind: str, contents: Any) -> None:
    """Write dicts with text keys, lists, None, bools, ints, floats, text and numeric arrays.

    Whatever goes wrong, a file that is already at `path` stays whole.
    """
    replace_file(path, encode(kind, contents))


def encode(kind: str, contents: Any) -> bytes:
    tensors: Tensors = {}
    about = {"format": versions.FORMAT, "kind": kind, "version": __version__}
    document = about | {"contents": _pack(contents, tensors, "contents", 0)}
    data = seal(json.dumps(document, separators=(",", ":")), tensors)
    if (size := int.from_bytes(data[:8], "little")) > MAX_HEADER_BYTES:
        raise ValueError(f"The file would have {_too_long(size)}.")
    return data


def read(path: PathLike, kind: str) -> Any:
    """What `write` was given. Any other file raises a ValueError that names the cause."""
    try:
        document, tensors = _unseal(path)
        if (found := document.get("kind")) != kind:
            raise FileError(f"holds a {found!s:.40}, not a {kind}")
        contents = _unpack(document.get("contents"), tensors, 0)
        if tensors:
            raise FileError("is damaged: it has tensors that nothing refers to")
        return versions.upgrade(kind, document["format"], contents)
    except FileError as error:
        raise ValueError(f"{os.fspath(path)} {error}.") from None


def seal(text: str, tensors: Tensors) -> bytes:
    """The bytes of a file with this JSON and these C-ordered tensors."""
    checksum = np.frombuffer(_checksum(text, tensors), np.uint8)
    return safetensors.numpy.save(tensors | {CHECKSUM: checksum}, {KEY: text})


def _checksum(text: str, tensors: Tensors) -> bytes:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        shape = ",".join(map(str, tensor.shape))
        digest.update(f"\n{name}\n{DTYPES[tensor.dtype]}\n{shape}\n".encode())
        digest.update(tensor.astype(tensor.dtype.newbyteorder("<"), copy=False).ravel().data)
    return digest.digest()


def _too_long(size: int) -> str:
    return f"a header of {size:,} bytes, and the limit is {MAX_HEADER_BYTES:,}"


def _unseal(path: PathLike) -> tuple[dict[str, Any], Tensors]:
    _check_opening(path)
    try:
        with safe_open(path, "np") as file:
            text = (file.metadata() or {}).get(KEY)
            if text is None:
                raise FileError("is a safetensors file, but not one of fastnn's")
            document = _parse(text)  # first, since a newer format may have another checksum
            tensors = {name: _tensor(file, name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise FileError(f"is truncated or damaged ({error!s:.200})") from None
    checksum = tensors.pop(CHECKSUM, np.empty(0))
    if checksum.tobytes() != _checksum(text, tensors):
        raise FileError("has been altered or damaged: its checksum does not match")
    return document, tensors


def _check_opening(path: PathLike) -> None:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise FileError("is not a regular file")
    with open(path, "rb") as file:
        size, opening = int.from_bytes(file.read(8), "little"), file.read(len(OPENING))
    is_whole = 8 + size <= status.st_size
    if not is_whole and OPENING.startswith(opening):
        raise FileError(f"is truncated: it ends after {status.st_size:,} bytes")
    if not (is_whole and opening.startswith(b"{")):
        raise FileError("is not one of fastnn's files, which are in the safetensors format")
    if size > MAX_HEADER_BYTES:
        raise FileError(f"has {_too_long(size)}")


def _parse(text: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except RecursionError:
        raise FileError(f"is nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise FileError(f"is damaged: its metadata is not JSON ({error})") from None
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise FileError("is damaged: it has no format version")
    if version > versions.FORMAT:
        raise FileError(
            f"has the newer format {version}, from fastnn {document.get('version')!s:.40}. This is "
            f"fastnn {__version__}, which reads up to format {versions.FORMAT}: upgrade it"
        )
    return document


def _tensor(file: Any, name: str) -> np.ndarray:
    view = file.get_slice(name)
    shape = view.get_shape()
    # An empty tensor's other lengths are bounded by nothing else.
    is_sound = len(shape) <= 64 and math.prod(filter(None, shape)) < 2**48
    if view.get_dtype() not in DTYPES.values() or not is_sound:
        raise FileError(f"is damaged: the tensor {name!r:.60} has an impossible type or shape")
    tensor = file.get_tensor(name)
    if tensor.dtype == bool and tensor.view(np.uint8).max(initial=0) > 1:
        raise FileError(f"is damaged: the tensor {name!r:.60} has booleans other than 0 and 1")
    return tensor


def _pack(value: Any, tensors: Tensors, label: str, depth: int) -> Any:
    """As strict JSON. Keys that start with one $ are ours, so the caller's gain a second."""
    if depth > MAX_DEPTH:
        raise ValueError(f"The file would be nested more than {MAX_DEPTH} deep.")
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(float(value))}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_pack(item, tensors, label, depth + 1) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {
            "$" * key.startswith("$") + key: _pack(
                item, tensors, key if key.isidentifier() else label, depth + 1
            )
            for key, item in value.items()
        }
    if isinstance(value, np.ndarray) and (dtype := value.dtype.newbyteorder("=")) in DTYPES:
        name = f"{len(tensors)}.{label}"
        plain = value.view(np.uint8) if value.dtype == bool else value  # Pillow's True is 255
        tensors[name] = np.asarray(plain, dtype, order="C")  # safetensors ignores strides
        # BLAS may round differently in another layout, so the layout comes back too.
        return {"$fortran" if value.flags.fnc else "$tensor": name}
    raise TypeError(f"A file cannot hold {label}={value!r:.80}.")


def _unpack(value: Any, tensors: Tensors, depth: int) -> Any:
    """Takes each tensor out of `tensors`, so that a small file cannot make a large tree."""
    if depth > MAX_DEPTH:
        raise FileError(f"is nested more than {MAX_DEPTH} deep")
    if isinstance(value, list):
        return [_unpack(item, tensors, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    if not any(key.startswith("$") and not key.startswith("$$") for key in value):
        return {key.removeprefix("$"): _unpack(v, tensors, depth + 1) for key, v in value.items()}
    match list(value.items()):
        case [("$float", "nan" | "inf" | "-inf" as text)]:
            return float(text)
        case [("$tensor", str(name))] if name in tensors:
            return tensors.pop(name)
        case [("$fortran", str(name))] if name in tensors:
            return np.asarray(tensors.pop(name), order="F")
    raise FileError(f"is damaged: {list(value)!s:.60} refers to nothing")
