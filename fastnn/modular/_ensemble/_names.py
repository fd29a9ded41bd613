"""Members with names, through which a search reaches them and their settings."""

from __future__ import annotations

from collections import Counter
from typing import Any, Self

from sklearn.utils import Bunch

from fastnn._estimator import fields as f
from fastnn._estimator.base import Estimator
from fastnn.modular._ensemble._foreign_members import without_name
from fastnn.modular._foreign import is_foreign


def _check_places(value: Any, sizes: f.Sizes) -> None:
    f.need(type(value) is dict and all(isinstance(key, str) for key in value), "must be by name")
    for place in value.values():
        f.need(type(place) is int and 0 <= place < sizes["members"], "names no member")


PLACES = f.Field(_check_places, "dict")


class NamedMembers(Estimator):
    estimators: Any
    estimators_: Any
    member_places_: Any

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted members that have names."""
        fitted = self.estimators_
        return Bunch(**{name: fitted[place] for name, place in self.member_places_.items()})

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings. If `deep`, also each named member, and its own as ``name__setting``."""
        found = super().get_params(deep)
        for name, place in self._places().items() if deep else ():
            found[name] = member = self.estimators[place][1]
            if hasattr(member, "get_params") and not isinstance(member, type):
                found |= {f"{name}__{key}": value for key, value in member.get_params().items()}
        return found

    def set_params(self, **settings: Any) -> Self:
        """Change any of those that `get_params` gives."""
        self.estimators = settings.pop("estimators", self.estimators)
        for name, place in self._places().items():
            if name in settings:  # in a new list, since the old one is the caller's
                self.estimators = [*self.estimators]
                self.estimators[place] = name, settings.pop(name)
            member = self.estimators[place][1]
            if any(key.startswith(f"{name}__") for key in settings) and not is_foreign(member):
                raise ValueError(
                    f"{name} is only layer sizes, and its other settings are the ensemble's. To "
                    "give it its own, pass a DeepClassifier or DeepRegressor."
                )
        return super().set_params(**settings)

    def _places(self) -> dict[str, int]:
        """Of the members whose names could mean nothing else."""
        entries = self.estimators if isinstance(self.estimators, list | tuple) else ()
        names = {i: entry[0] for i, entry in enumerate(entries) if without_name(entry) is not entry}
        counts = Counter([*names.values(), *self._settings])
        return {name: i for i, name in names.items() if counts[name] == 1 and "__" not in name}
