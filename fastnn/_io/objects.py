"""A model as a list of records, one for each estimator in it, and back.

A record refers to earlier ones by their places, and the model's own is the last. So there are no
cycles, and what was shared stays shared.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.container import DTYPES
from fastnn._base.versions import FORMAT
from fastnn._io import sklearn_config
from fastnn._io.catalog import CATALOG, CUSTOM, with_custom
from fastnn._io.forms import FORMS, SHARED
from fastnn.blocks import CustomBlock

MAX_NESTING = 40
MAX_INTEGER_BITS = 1000  # so that each converts to a float
MAX_PARTS = 1_000_000
MAX_RANGE_ENTRIES = 10_000_000

PLAIN = (type(None), bool, int, float, str)
BASES: dict[type, Any] = {str: str.__str__, int: int.__int__, float: float.__float__}
NAMES = {entry.kind: name for name, entry in CATALOG.items()}
HOOKS = ("callback", "distort")  # they steer a fit, and no prediction depends on them
HOLDERS = ("tuple", "dict", "sklearn.FrozenEstimator")  # of estimators, beside our own and lists
JOBLIB = "Use joblib.dump, which takes any object, but whose files run code when they are loaded."
TOO_DEEP = f"it is nested more than {MAX_NESTING} deep."
REFUSALS = (ValueError, TypeError, OverflowError)
"""How the constructors of Python and of our dependencies refuse a value."""


def _name_of(value: Any) -> str | None:
    """In a file, if it has a record there."""
    return (
        CUSTOM + type(value).__name__ if isinstance(value, CustomBlock) else NAMES.get(type(value))
    )


def _is_ours(model: Any) -> bool:
    name = _name_of(model)
    return name is not None and not (name in CATALOG and CATALOG[name].is_third_party)


def _type_name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


class Writer:
    def __init__(self) -> None:
        self.losses: dict[Any, str] = {}
        """A sentence on each kind of thing that was left out."""
        self.classes: set[type] = set()
        """Those of users' blocks."""
        self._records: list[Any] = []
        self._places: dict[int, int] = {}

    def contents(self, model: Any) -> dict[str, Any]:
        if not _is_ours(model):
            raise ValueError(f"a {_type_name(model)} is not one of fastnn's estimators. {JOBLIB}")
        self._encode(model, type(model).__name__, 0)
        return {"objects": self._records}

    def _encode(self, value: Any, where: str, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise ValueError(TOO_DEEP)
        value = self._simplified(value, where)
        if type(value) in PLAIN:
            return value
        if isinstance(value, np.ndarray) and value.dtype in DTYPES:
            return value
        if not _name_of(value) and type(value) not in SHARED:
            return self._compound(value, where, depth + 1)
        if id(value) not in self._places:
            describe = self._record if _name_of(value) else self._compound
            self._records.append(describe(value, where, depth + 1))
            self._places[id(value)] = len(self._records) - 1
        return {"object": self._places[id(value)]}

    def _simplified(self, value: Any, where: str) -> Any:
        """What stands for a value whose own type would tie the file to other code."""
        pandas = sys.modules.get("pandas")
        if pandas and isinstance(value, pandas.Index | pandas.Series):
            return value.to_numpy()
        if isinstance(value, np.ndarray) and not value.dtype.isnative:
            return value.astype(value.dtype.newbyteorder("="))
        if type(value) in PLAIN or isinstance(value, np.generic):
            return value
        for base, plain in BASES.items():
            if isinstance(value, base):
                loss = f"{where} is a {_type_name(value)}, and is saved as a plain {base.__name__}."
                self.losses.setdefault(type(value), loss)
                return plain(value)
        return value

    def _compound(self, value: Any, where: str, depth: int) -> Any:
        for tag, form in FORMS.items():
            if form.accepts(value):
                return {tag: [self._encode(part, where, depth) for part in form.split(value)]}
        if isinstance(value, list):
            return [self._encode(item, f"{where}[{i}]", depth) for i, item in enumerate(value)]
        raise ValueError(f"{where} holds a {_type_name(value)}, which a file cannot. {JOBLIB}")

    def _record(self, model: Any, where: str, depth: int) -> dict[str, Any]:
        if isinstance(model, CustomBlock):
            self.classes.add(type(model))
        name = _name_of(model) or ""
        entry = CATALOG.get(name) or with_custom(self.classes)[name]
        if strays := entry.strays(model):
            raise ValueError(f"{where} has {', '.join(strays)}, which a file cannot hold. {JOBLIB}")
        settings = {key: getattr(model, key) for key in entry.settings}
        for hook in HOOKS:
            if callable(settings.get(hook)) and type(settings[hook]) not in NAMES:
                loss = f"{where}.{hook} is code, which is not saved. It will be None once loaded."
                self.losses.setdefault(hook, loss)
                settings[hook] = None
        fitted = {key: value for key, value in vars(model).items() if key in entry.fitted}
        record: dict[str, Any] = {"class": name}
        for section, values in ("settings", settings), ("fitted", fitted):
            record[section] = {k: self._encode(v, f"{where}.{k}", depth) for k, v in values.items()}
        return record | {"wiring": sklearn_config.describe(model)}


class Built(NamedTuple):
    value: Any
    height: int
    n_parts: int
    """Estimators, with a shared one counted at each use, since that is what a prediction costs."""


class Reader:
    def __init__(self, classes: Iterable[type] = ()) -> None:
        self._catalog = with_custom(classes)
        self._built: list[Built] = []
        self._height = self._n_parts = 0  # of the record being read
        self._range_entries = 0
        self._origin = FORMAT

    def model(self, contents: Any) -> Any:
        match contents:
            case {"objects": [_, *_] as records, **rest} if rest in ({}, {"origin": 1}):
                self._origin = 1 if rest else FORMAT
                for record in records:
                    self._height = self._n_parts = 0
                    value = self._object(record)
                    n_parts = self._n_parts + bool(_name_of(value))
                    self._built.append(Built(value, self._height, n_parts))
                if _is_ours(value):
                    return value
        raise ValueError("it has none of fastnn's estimators.")

    def _object(self, record: Any) -> Any:
        match record:
            case {"class": str(name), "settings": dict(), "fitted": dict(), "wiring": dict()} if (
                len(record) == 4
            ):
                if name not in self._catalog and name.startswith(CUSTOM):
                    own = f"{name.removeprefix(CUSTOM)!r:.60}"
                    raise ValueError(
                        f"it has a block of the class {own}: pass that in classes=[...]."
                    )
                if name not in self._catalog:
                    raise ValueError(f"the class {name!r:.60} is not on fastnn's list.")
                settings, fitted = (
                    {key: self._decode(value, 1) for key, value in record[section].items()}
                    for section in ("settings", "fitted")
                )
                if self._catalog[name].is_third_party and name not in HOLDERS:
                    self._refuse_parts_since(0, name)
                try:
                    model = self._catalog[name].build(settings, fitted, self._origin)
                    return sklearn_config.restore(model, record["wiring"])
                except REFUSALS as error:
                    raise ValueError(f"in {name}, {error!s:.500}") from None
        if type(value := self._decode(record, 0)) not in SHARED:
            raise ValueError("one of its objects is neither an estimator nor a random generator.")
        return value

    def _decode(self, node: Any, depth: int) -> Any:
        self._reach(depth)
        if isinstance(node, list):
            return [self._decode(item, depth + 1) for item in node]
        if isinstance(node, int) and node.bit_length() > MAX_INTEGER_BITS:
            raise ValueError(f"it has an integer of more than {MAX_INTEGER_BITS:,} bits.")
        if not isinstance(node, dict):
            return node
        match list(node.items()):
            case [("object", int(place))] if 0 <= place < len(self._built):
                return self._use(self._built[place], depth)
            case [(tag, list(parts))] if tag in FORMS:
                before, parts = self._n_parts, [self._decode(part, depth + 1) for part in parts]
                if tag not in HOLDERS:
                    self._refuse_parts_since(before, tag)
                return self._join(tag, parts)
        raise ValueError(f"{list(node)!s:.60} is no kind of value, and no earlier object.")

    def _refuse_parts_since(self, before: int, holder: str) -> None:
        """Other libraries print what they refuse, and nested estimators can take hours."""
        if self._n_parts > before:
            raise ValueError(f"an estimator is out of place within {holder!r}.")

    def _reach(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise ValueError(TOO_DEEP)
        self._height = max(self._height, depth)

    def _use(self, built: Built, depth: int) -> Any:
        self._reach(depth + built.height)
        self._n_parts += built.n_parts
        if self._n_parts > MAX_PARTS:
            raise ValueError(f"it has more than {MAX_PARTS:,} parts.")
        return built.value

    def _join(self, tag: str, parts: list[Any]) -> Any:
        try:
            value = FORMS[tag].build(parts)
            self._range_entries += len(value) if isinstance(value, range) else 0
        except REFUSALS as error:
            raise ValueError(
                f"a value of the kind {tag!r} is malformed ({error!s:.200})."
            ) from None
        if self._range_entries > MAX_RANGE_ENTRIES:  # checking a setting walks through its range
            raise ValueError(f"its ranges have more than {MAX_RANGE_ENTRIES:,} entries.")
        return value
