"""A fit that can be killed and called again."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

import fastnn
from fastnn._base import container
from fastnn._base.checks import NON_NEGATIVE, check
from fastnn._estimator.base import Estimator
from fastnn._estimator.checkpoints import KIND, SUFFIX, Journal, keeping
from fastnn._estimator.fingerprints import fingerprint

Model = TypeVar("Model")


def fit_with_checkpoints(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    folder: str | os.PathLike[str],
    every: float = 600.0,
    **fit_params: Any,
) -> Model:
    """`model.fit(X, y, **fit_params)`, saving its progress in `folder` every so many seconds.

    If the process dies, the same call goes on from there, and ends with the same bits as a fit that
    never stopped. The files are removed once the fit succeeds.

    Parameters
    ----------
    model : estimator or pipeline
        Steps of other libraries are fitted again when it resumes.
    X, y
        As for `model.fit`.
    folder : str or path
        It belongs to this one fit, and is made if it does not exist.
    every : float, default=600.0
        The seconds between two saves.
    **fit_params
        For `model.fit`.

    Returns
    -------
    model
        The same object, fitted.

    Raises
    ------
    ValueError
        If the folder holds a damaged checkpoint, or one of other settings, data or version.
    """
    check("every", every, NON_NEGATIVE)
    estimator: Any = model
    folder, unset = Path(folder).absolute(), [*_unset_seeds(estimator)]
    seed = _claim(folder, fingerprint(model, X, y, fit_params, fitted=False))
    seeds = np.random.default_rng(seed).integers(2**32, size=len(unset)).tolist()
    with _undoing(estimator) as undo, keeping(Journal(folder, every, time.monotonic())):
        estimator.set_params(**dict(zip(unset, seeds, strict=True))).fit(X, y, **fit_params)
        undo.pop_all()
    estimator.set_params(**dict.fromkeys(unset))
    for file in sorted(folder.glob(f"*{SUFFIX}"), reverse=True):  # the claim goes last
        file.unlink()
    return model


def _claim(folder: Path, fit: str) -> int:
    """Make the folder this fit's, and return the seed for whatever has none."""
    file, claim = folder / f"fit{SUFFIX}", {"fit": fit, "version": fastnn.__version__}
    found = container.read(file, KIND) if file.exists() else {}
    if claim.items() <= found.items():
        return int(found["seed"])
    if any(folder.glob(f"stage-*{SUFFIX}")):
        raise ValueError(
            f"{folder} holds a checkpoint of other settings or data, or of another version of "
            f"fastnn. Repeat that call to resume it, use another folder, or delete its *{SUFFIX}."
        )
    folder.mkdir(parents=True, exist_ok=True)
    seed = int(np.random.default_rng().integers(2**32))
    container.write(file, KIND, claim | {"seed": seed})
    return seed


def _unset_seeds(estimator: Any) -> Iterator[str]:
    """Their names, but for those within one of our estimators, which seeds its own parts."""
    settings = {"": estimator, **{f"{k}__": v for k, v in estimator.get_params().items()}}
    ours = [prefix for prefix, value in settings.items() if isinstance(value, Estimator)]
    for key, value in settings.items():
        owner = key.removesuffix("random_state__")
        is_inherited = any(owner != prefix and owner.startswith(prefix) for prefix in ours)
        if value is None and owner != key and not is_inherited:
            yield key.removesuffix("__")


def _undoing(estimator: Any) -> ExitStack:
    """Puts the estimator and its generators back, so that after Ctrl-C a call can be repeated."""
    undo = ExitStack()
    for value in estimator, *estimator.get_params().values():
        if isinstance(value, BaseEstimator):
            undo.callback(setattr, value, "__dict__", dict(vars(value)))
        elif isinstance(value, np.random.RandomState):
            undo.callback(value.set_state, value.get_state())
        elif isinstance(value, np.random.Generator):
            undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
    return undo
