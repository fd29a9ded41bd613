"""Model files. The classes in them need scikit-learn, so they are imported at the first call."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from typing import Any

from fastnn._base import container

__all__ = ["load", "save"]

KIND = "model"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write one of fastnn's estimators, fitted or not, to a file that every later release opens.

    The file is in the safetensors format and holds no code. If the call fails or is killed, a file
    that was already at `path` stays whole. A `callback` or `distort` function is left out, with a
    warning. See docs/saving.md.

    Parameters
    ----------
    model : estimator
    path : str or path-like

    Raises
    ------
    ValueError
        If the model holds something that a file cannot, such as another library's estimator.
    """
    from fastnn._io.objects import Reader, Writer

    writer = Writer()
    try:
        contents = writer.contents(model)
        Reader(writer.classes).model(contents)  # a file that would not load is never written
    except ValueError as error:
        raise ValueError(f"This model cannot be saved: {error}") from None
    for loss in writer.losses.values():
        warnings.warn(loss, stacklevel=2)
    container.write(path, KIND, contents)


def load(path: str | os.PathLike[str], classes: Iterable[type] = ()) -> Any:
    """The estimator that `save` wrote. Only classes on a fixed list, or given here, are built.

    Parameters
    ----------
    path : str or path-like
    classes : list of subclasses of `fastnn.rules.Block`
        Those of any blocks of your own in the model. They are matched by name.

    Raises
    ------
    ValueError
        If the file is truncated, altered, foreign, or in a newer format than this release reads.
    """
    from fastnn._io.objects import Reader

    reader = Reader([classes] if isinstance(classes, type) else classes)
    contents = container.read(path, KIND)
    try:
        return reader.model(contents)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)} does not hold a sound model: {error}") from None
