"""The base of every estimator: checked settings, an engine, and all-or-nothing fits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastnn._base import versions
from fastnn._base.checks import check
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._estimator import fields as f
from fastnn._estimator.checkpoints import note_fit
from fastnn._estimator.declarations import Attribute, Setting, declared, fitted, setting
from fastnn._estimator.frames import NAMES
from fastnn._estimator.kept import Keeper
from fastnn._estimator.validation import read_feed
from fastnn._kernels import get_backend, has_cuda
from fastnn._kernels.arrays import clear_frames_on_memory_error
from fastnn._kernels.contract import Domain
from fastnn._rules.settings import SETTINGS, check_settings

MOST_NESTING = 16
NEVER_TRAINED = ["blocks_", "classes_", "scaler_", "target_scaler_", *NAMES]
FORMAT_KEY = "_fastnn_format"  # in a pickle; those of format 1 lack it
PRECISION = setting(
    default="auto",
    help='"auto" lets float32 training and sampling round their products within a stated bound, '
    'and "full" does not. "tf32" also uses the tensor cores of a GPU.',
)


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """A transformer whose output has the model's dtype, whatever its input's."""

    dtype: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if SETTINGS["dtype"].accepts(self.dtype):
            tags.transformer_tags.preserves_dtype = [np.dtype(self.dtype).name]
        return tags


class Estimator(Keeper, BaseEstimator):
    __slots__ = ()  # scikit-learn refuses to pickle a wrapper through which it can see any
    _settings: ClassVar[dict[str, Setting]] = {}
    _attributes: ClassVar[dict[str, Attribute]] = {}
    """By name, as `declared` has collected them."""
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {}
    """Those that then differed, with None for any that did not yet exist."""
    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {}
    """At the values that keep an older model as it was."""

    # For the estimators that offer no choice.
    backend = "auto"
    n_threads: int | None = 1
    dtype: Any = "float64"
    precision = "full"
    _domain: Any = Domain.FINITE
    """Rows that leave it need a closer look."""
    _schema: Any = None
    _needs_whole_rows: Any = False
    """Whether, as it is being used, it takes only numbers, with no gaps."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {FORMAT_KEY: versions.FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(FORMAT_KEY, 1)
        super().__setstate__(state)
        self._upgrade(version)

    def _upgrade(self, version: int) -> None:
        """From a file or pickle of that format. Its parts have been upgraded before it."""
        if version > versions.FORMAT:
            raise ValueError(
                f"This model has format {version}, and fastnn reads {versions.FORMAT}: upgrade it."
            )
        if version == 1:
            self.__dict__.update(self._settings_from_format_1(vars(self)))
            if hasattr(self, "n_features_in_"):
                self._upgrade_fitted_format_1()

    @classmethod
    def _settings_from_format_1(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those that are new, and those whose value has another name."""
        is_bf16 = isinstance(precision := settings.get("precision"), str) and precision == "bf16"
        return cls._settings_new_in_format_2 | ({"precision": "auto"} if is_bf16 else {})

    def _upgrade_fitted_format_1(self) -> None:
        """Parts then worked in their owner's scaled units. They may be shared, so copy them."""

    def _check_fitted(self) -> None:
        """Raise ValueError if attributes from a file, each sound alone, do not fit together."""

    def _check_for_training(self) -> None:
        """Only a fitted model makes do without the back end that it names."""
        self._check_settings()
        get_backend(self.backend)

    def _check_settings(self) -> None:
        _refuse_deep_nesting(self)
        for name, own in self._settings.items():
            if own.allowed:
                check(name, getattr(self, name), own.allowed)

    def _engine(self, dtype: Any = None) -> Engine:
        check_settings(backend=self.backend, n_threads=self.n_threads, dtype=self.dtype)
        check_settings(precision=self.precision)
        backend = get_backend(self._backend_here, self.precision)
        return Engine(
            backend, self.n_threads and int(self.n_threads), np.dtype(dtype or self.dtype)
        )

    @property
    def _backend_here(self) -> str:
        """A model from a GPU still answers on a machine that has none."""
        return "auto" if self.backend == "cuda" and not has_cuda() else self.backend

    @property
    def _placement(self) -> dict[str, Any]:
        """The settings with which its parts and kernels run."""
        return {"backend": self._backend_here, "n_threads": self.n_threads}

    def _lend_precision(self, part: Any) -> Any:
        """To a new model of ours within this one, unless that has chosen its own."""
        if isinstance(part, Estimator) and part.get_params(deep=False).get("precision") == "auto":
            part.set_params(precision=self.precision)
        return part

    @property
    def _title(self) -> str | None:
        """That of the progress bar, if there is to be one."""
        return type(self).__name__ if getattr(self, "verbose", False) else None

    def _read(self, X: Any) -> Feed:
        """New rows for a fitted model."""
        if not self._predicts_from or self._predicts_from[0] not in vars(self):  # it is slow
            check_is_fitted(self)
        return read_feed(self, X, reset=False)

    def _read_first(self, X: Any) -> Feed:
        return read_feed(self, X, reset=True)

    def _flatten(self, X: Any, reset: bool, name: str) -> Any:
        """X with a row for each example."""
        return X

    def _require_unchanged(self, name: str, fitted: object, asked: object) -> None:
        if fitted != asked:
            raise ValueError(
                f"{name} is {asked}, but the model to be continued has {fitted}. "
                "Call fit with warm_start=False to start again."
            )

    def _fitted_attributes(self) -> list[str]:
        return [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]

    @contextmanager
    def _fitting(self, resume: bool, *data: Any, partial: bool = False) -> Iterator[None]:
        """Work on a copy of the fitted state, or on none, and put the old one back on an error.

        `data` is all that the fit's training depends on, beside the model.
        """
        self._check_for_training()
        before = {name: self.__dict__.pop(name) for name in self._fitted_attributes()}
        try:
            if resume:
                shared = [*NEVER_TRAINED, "loss_curve_"] if partial else NEVER_TRAINED
                memo = {id(before[name]): before[name] for name in shared if name in before}
                self.__dict__.update(deepcopy(before, memo))
            note_fit(self, *data)
            with clear_frames_on_memory_error():
                yield
        except BaseException as error:
            # Ctrl-C keeps the steps that were made.
            if not (isinstance(error, KeyboardInterrupt) and getattr(self, "n_steps_", 0) > 0):
                for name in self._fitted_attributes():
                    delattr(self, name)
                self.__dict__.update(before)
            raise


@declared
class RowReader(Estimator):
    """One that is fitted on a table."""

    n_features_in_ = fitted(f.size("features"), "The columns of X.")
    feature_names_in_ = fitted(
        f.feature_names, "Their names, if X had them and all were text.", is_optional=True
    )
    column_labels_ = fitted(f.feature_names, "Any other names, as text.", is_optional=True)


@declared
class Placed(RowReader):
    """One that runs on a back end."""

    backend: str = setting(
        default="auto", help='"auto" is the fastest back end for the CPU. See docs/speed.md.'
    )
    n_threads: int | None = setting(
        default=None,
        help="The most threads to use; by default the usable cores. It changes no bit of the "
        "result.",
    )


@declared
class Seeded(Placed):
    """One whose training is random, and may take long."""

    random_state: Any = setting(
        default=None,
        help="An integer, a `RandomState` or a `Generator`. None draws from NumPy's global "
        "generator.",
    )
    verbose: bool | int = setting(
        default=False, help="Show a progress bar, with the loss and the samples per second."
    )
    dtype: Any = setting(
        default="float32", help="That of the weights, the arithmetic and the output of `transform`."
    )


def _refuse_deep_nesting(estimator: BaseEstimator) -> None:
    level = [estimator]
    for _ in range(MOST_NESTING):
        inner = (part for outer in level for part in _estimators_in(outer))
        if not (level := [*{id(part): part for part in inner}.values()]):
            return
    raise ValueError(f"Estimators may be nested {MOST_NESTING} deep, and none may hold itself.")


def _estimators_in(estimator: BaseEstimator) -> list[BaseEstimator]:
    """Those among its settings: alone, in a list, or in a list of named pairs."""
    # Not by `get_params`, which fails on a pickle from before its class gained a parameter.
    values = [value for name, value in vars(estimator).items() if name == name.strip("_")]
    for _ in range(2):
        values = [v for own in values for v in (own if isinstance(own, list | tuple) else [own])]
    return [value for value in values if isinstance(value, BaseEstimator)]
