"""Fitted estimators as ONNX models."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from fastnn._base.atomic import replace_file
from fastnn._rules.settings import check_settings

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(
    model: Any, path: str | os.PathLike[str] | None = None, *, dtype: Any = "float64"
) -> ModelProto:
    """A fitted network, with its scaling, as an ONNX model. docs/saving.md lists those that export.

    Parameters
    ----------
    model : fitted estimator
    path : str or path, optional
        A file to write it to as well.
    dtype : {"float64", "float32"}, default="float64"
        That of the input. With "float32" the whole graph and its outputs are in that precision.

    Returns
    -------
    onnx.ModelProto
        Its input "X" takes any number of rows; after a fit on a mixed frame, each column is an
        input of its own name. Its outputs are named after the methods that they stand for:
        "predict", "predict_proba" and "transform".

    Raises
    ------
    TypeError
        If the model, a part of it or its kind of label cannot be exported.
    """
    check_settings(dtype=dtype)
    if find_spec("onnx") is None:
        raise ImportError("fastnn.to_onnx needs onnx. In a clone, run `pip install '.[onnx]'`.")
    from fastnn._io.onnx.export import export

    exported = export(model, dtype)
    if path is not None:
        replace_file(path, exported.SerializeToString())
    return exported
