"""What the format knows of one class, and the building of a checked instance."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from fastnn._base.versions import FORMAT
from fastnn._estimator.base import Estimator
from fastnn._estimator.fields import Field, Sizes, need
from fastnn._estimator.frames import NAMES

Rule = Callable[[Any], None]
"""Raises ValueError if a fitted model's attributes, each sound alone, do not fit together."""


class Entry:
    """`fitted` is checked in order, so a size must be given before an index is held to it.

    `in_format_1` has the fields that then differed, with None for those that did not yet exist.
    `settings` names those to keep of another library's class, whose constructor may change.
    """

    def __init__(
        self,
        kind: type,
        fitted: Mapping[str, Field] | None = None,
        rules: Sequence[Rule] = (),
        *,
        settings: str | None = None,
        optional: Collection[str] = NAMES,
        in_format_1: Mapping[str, Field | None] | None = None,
        prime: Callable[[Any, dict[str, Any]], None] | None = None,
    ) -> None:
        names = [*inspect.signature(kind).parameters] if settings is None else settings.split()
        self.kind, self.settings, self.fitted = kind, names, fitted or {}
        self._rules, self._optional, self._prime = rules, optional, prime
        older = {**self.fitted, **(in_format_1 or {})}
        self._fields = {1: {name: field for name, field in older.items() if field}}

    @classmethod
    def declared_by(cls, kind: type) -> Entry:
        attributes = getattr(kind, "_attributes", {})
        fitted = {name: own.field for name, own in attributes.items()}
        optional = [name for name, own in attributes.items() if own.is_optional]
        if not issubclass(kind, Estimator):
            return cls(kind, fitted, optional=optional)
        older = kind._attributes_in_format_1
        return cls(kind, fitted, [kind._check_fitted], optional=optional, in_format_1=older)

    @property
    def is_third_party(self) -> bool:
        return not (self.kind.__module__.startswith("fastnn.") or issubclass(self.kind, Estimator))

    def strays(self, model: Any) -> list[str]:
        """The names of what would be lost."""
        known = {*self.settings, *self.fitted}
        unknown = [name for name in vars(model) if name not in known and name[0] != "_"]
        if not (unknown and self.is_third_party):
            return unknown
        # A later scikit-learn may have more parameters, which do no harm at their defaults.
        given = inspect.signature(self.kind).parameters
        return [n for n in unknown if n in given and getattr(model, n) is not given[n].default]

    def build(self, settings: dict[str, Any], fitted: dict[str, Any], version: int) -> Any:
        """From the fields of that format, which are checked as they are before any is migrated."""
        if version == 1 and issubclass(self.kind, Estimator):
            settings = settings | self.kind._settings_from_format_1(settings)
        _require_names(settings, self.settings)
        model = self.kind(**settings)
        if not fitted:  # `fit` checks the settings, some of which an owner overrides first
            return model
        if isinstance(model, Estimator):
            _check_settings(model, settings)
        _check_fields(fitted, self._fields.get(version, self.fitted), self._optional)
        if self._prime:
            self._prime(model, fitted)
        vars(model).update(fitted)
        for rule in self._rules:
            rule(model)
        if version != FORMAT and isinstance(model, Estimator):
            model._upgrade(version)
            migrated = {name: value for name, value in vars(model).items() if name in self.fitted}
            _check_fields(migrated, self.fitted, self._optional)
        return model


def _check_fields(
    fitted: dict[str, Any], fields: Mapping[str, Field], optional: Collection[str]
) -> None:
    _require_names(fitted, fields, optional)
    sizes = Sizes()
    for name, field in fields.items():
        try:
            if name in fitted:
                field(fitted[name], sizes)
        except ValueError as error:
            raise ValueError(f"{name} {error}.") from None


def _check_settings(model: Estimator, settings: dict[str, Any]) -> None:
    """As the model would, but without printing the value: nested estimators can take hours."""
    for name, value in settings.items():
        if name in model._settings and (allowed := model._settings[name].allowed):
            need(allowed.accepts(value), f"{name} must be {allowed.description}.")


def _require_names(
    found: Collection[str], declared: Collection[str], optional: Collection[str] = ()
) -> None:
    if missing := [name for name in declared if name not in found and name not in optional]:
        raise ValueError(f"{missing[0]} is missing.")
    if unknown := [name for name in found if name not in declared]:
        raise ValueError(f"{unknown[0]!r:.60} is unknown.")
