"""Settings and fitted attributes, each declared once.

The constructor, the checks, the help text and the fields of a model file follow from them.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, replace
from typing import Any, NamedTuple, TypeVar, dataclass_transform

from fastnn._base.checks import Allowed
from fastnn._estimator.fields import Field
from fastnn._rules.settings import SETTINGS

Class = TypeVar("Class", bound=type)
HELP_WIDTH = 92


@dataclass(frozen=True)
class Setting:
    default: Any
    help: str | None
    allowed: Allowed | None
    also: Allowed | None
    kw_only: bool


def setting(
    *,
    default: Any = MISSING,
    help: str | None = None,
    allowed: Allowed | None = None,
    also: Allowed | None = None,
    kw_only: bool = True,
) -> Any:
    """A parameter of a `declared` class. What is left out is as a base class has it.

    With no `allowed`, a name takes the values that it has throughout the library, and `also` adds
    to those. A subclass may name in `_not_offered` any that it does without.
    """
    return Setting(default, help, allowed, also, kw_only)


class Attribute(NamedTuple):
    field: Field
    help: str
    is_optional: bool


def fitted(field: Field, help: str = "", is_optional: bool = False) -> Any:
    """An attribute that `fit` sets. A size must be declared before any index into it."""
    return Attribute(field, help, is_optional)


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(setting,))
def declared(kind: Class) -> Class:
    """Give the class `_settings`, `_attributes` and a constructor, and complete its docstring.

    It does not become a dataclass, which Dask and others would rebuild without its fitted state.
    """
    own: Any = kind
    own._declared = {k: v for k, v in vars(kind).items() if isinstance(v, Setting | Attribute)}
    for name in own._declared:
        delattr(kind, name)
    own._settings, own._attributes = _collect_settings(kind), {}
    for base in reversed(kind.__mro__):
        own._attributes |= _declared_by(base, Attribute)
    for table in "_attributes_in_format_1", "_settings_new_in_format_2":
        tables = (vars(base).get(table, {}) for base in reversed(kind.__mro__))
        setattr(kind, table, {name: value for each in tables for name, value in each.items()})
    own.__init__ = _constructor(kind, own._settings)
    own.__doc__ = _document(inspect.cleandoc(kind.__doc__ or ""), own._settings, own._attributes)
    return kind


def _declared_by(base: type, sort: type) -> dict[str, Any]:
    return {k: v for k, v in vars(base).get("_declared", {}).items() if isinstance(v, sort)}


def _collect_settings(kind: type) -> dict[str, Setting]:
    """The positional ones first, and then a class's own before those of its bases."""
    found: dict[str, Setting] = {}
    for base in reversed(kind.__mro__):
        own = {k: _completed(k, v, found.get(k)) for k, v in _declared_by(base, Setting).items()}
        gone = {*own, *vars(base).get("_not_offered", ())}
        kept = {name: old for name, old in found.items() if name not in gone}
        found = own | kept
    return dict(sorted(found.items(), key=lambda item: item[1].kw_only))


def _completed(name: str, new: Setting, old: Setting | None) -> Setting:
    allowed = new.allowed or (old.allowed if old else SETTINGS.get(name))
    return replace(
        new,
        default=old.default if old and new.default is MISSING else new.default,
        help=new.help or (old.help if old else None),
        allowed=allowed | new.also if allowed and new.also else allowed,
    )


def _constructor(kind: type, settings: dict[str, Setting]) -> Any:
    fields = [
        (name, Any, dataclasses.field(default=own.default, kw_only=own.kw_only))
        for name, own in settings.items()
    ]
    # Whatever else it would make, a docstring too, only slows the import.
    bare = dataclasses.make_dataclass(
        kind.__name__, fields, namespace={"__doc__": "-"}, repr=False, eq=False
    )
    constructor = vars(bare)["__init__"]
    constructor.__annotations__ = {}
    return constructor


def _document(text: str, settings: dict[str, Setting], attributes: dict[str, Attribute]) -> str:
    parameters = []
    for name, own in settings.items():
        values = [own.allowed.description] if own.allowed else []
        default = [] if own.default is MISSING else [f"default={own.default!r}"]
        parameters.append((name, ", ".join(values + default), own.help))
    results = [(name, own.field.description, own.help) for name, own in attributes.items()]
    summary, *rest = re.split(r"(?=\n\n\w+\n-{3,}\n)", text, maxsplit=1)
    return "".join(
        [summary, _section("Parameters", parameters), _section("Attributes", results), *rest]
    )


def _section(title: str, entries: Sequence[tuple[str, str, str | None]]) -> str:
    lines = ["", "", title, "-" * len(title)] if entries else []
    for name, kind, help in entries:
        lines.append(f"{name} : {kind}" if kind else name)
        lines += _indented(help or "")
    return "\n".join(lines)


@functools.cache  # most help is shared by many classes
def _indented(help: str) -> tuple[str, ...]:
    return tuple(f"    {line}" for line in textwrap.wrap(help, HELP_WIDTH))
