"""An ensemble's settings, and the members and combiner that they ask for."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier

from fastnn._base.checks import COUNT, FLAG, NONE
from fastnn._base.tables import require_memory
from fastnn._base.types import Array
from fastnn._estimator.declarations import declared, setting
from fastnn._estimator.frames import column_names
from fastnn.combiners import COMBINERS, Combiner, Sum
from fastnn.modular._base import ModularEstimator
from fastnn.modular._ensemble import _allowed as allowed
from fastnn.modular._ensemble import _foreign_members as foreign_members
from fastnn.modular._ensemble import _sampling as sampling
from fastnn.modular._ensemble._names import NamedMembers
from fastnn.modular._foreign import is_foreign, seeded_clone

USUAL_MEMBERS = 5


@declared
class EnsembleDesign(NamedMembers, ModularEstimator):
    estimators: Any = setting(
        default=None,
        kw_only=False,
        allowed=allowed.ESTIMATORS,
        help="An estimator to clone for every member, or one entry per member: a network's "
        "hidden layer sizes, an estimator, or a name and an estimator. A `FrozenEstimator` "
        "is not fitted again. By default all are networks. The clones of one estimator get "
        "new seeds, while the entries of a list keep any that they have.",
    )
    n_estimators: int | None = setting(
        default=None,
        allowed=COUNT | NONE,
        help="By default as many as `estimators` or `diversity` lists, or else 5.",
    )
    diversity: Any = setting(
        default="initialization",
        allowed=allowed.DIVERSITY,
        help="Every member has its own seed. It may also have its own sample of the rows, its "
        "own random columns, or from a list its own view: column numbers, names, a mask or "
        "a slice. If X is a frame that has all those numbers for names, they are names.",
    )
    combiner: Any = setting(
        default="sum",
        allowed=allowed.combiners(regresses=False),
        help='The fixed rules are "sum", "product", "min", "max", "median" and "vote". The '
        "others are learned.",
    )
    weights: Any = setting(
        default=None,
        allowed=Sum._settings["weights"].allowed,
        help='Fixed weights of the members, for the combiners "sum", "product" and "vote".',
    )
    max_samples: float | None = setting(
        default=None,
        allowed=allowed.COUNT_OR_SHARE | NONE,
        help="The number or the share of the rows that each member draws: with replacement for a "
        "bootstrap, and otherwise without.",
    )
    oob_score: bool = setting(
        default=False,
        allowed=FLAG,
        help="Predict each training row by the mean of the members that did not draw it.",
    )
    max_features: float = setting(
        default=0.5,
        allowed=allowed.COUNT_OR_SHARE,
        help="The number or the share of the columns in a subspace.",
    )
    cv: Any = setting(
        default=5,
        allowed=allowed.CV,
        help="A learned combiner is fitted on what copies of the members output for rows kept "
        "from them: in so many stratified folds, in one part of this share, or in these "
        "splits.",
    )
    prefit: bool = setting(
        default=False,
        allowed=FLAG,
        help="Treat every estimator in `estimators` as frozen. A learned combiner takes the rows"
        " given to `fit` to be new to frozen members.",
    )
    hidden_layer_sizes: Sequence[int] | int = setting(
        default=(256,), help="For the networks that `estimators` leaves open."
    )
    max_iter: int | str = setting(
        help='"auto" follows `penalty_`; without one or without bins it gives each network at '
        "least 100 epochs and 500 steps."
    )

    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {
        "weights": None,
        "max_samples": None,
        "oob_score": False,
    }

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if FLAG.accepts(self.prefit) and self.prefit:
            twin.estimators = copy.copy(self.estimators) if self._is_listed else self.estimators
        return twin

    @property
    def _is_listed(self) -> bool:
        return isinstance(self.estimators, list | tuple)

    def _designs(self) -> list[Any]:
        counts = {
            "n_estimators": self.n_estimators,
            "estimators": len(self.estimators) if self._is_listed else None,
            "diversity": None if isinstance(self.diversity, str) else len(self.diversity),
        }
        stated = {name: int(count) for name, count in counts.items() if count}
        if len(set(stated.values())) > 1:
            raise ValueError(f"These settings disagree on the number of members: {stated}.")
        count = max(stated.values(), default=USUAL_MEMBERS)
        require_memory(count * 2**16, f"n_estimators={count:,}")
        entries = self.estimators if self._is_listed else [self.estimators] * count
        entries = [*map(foreign_members.without_name, entries)]
        if self.prefit and not any(map(is_foreign, entries)):
            raise ValueError("prefit is set, but estimators holds no fitted estimator.")
        designs = [
            foreign_members.admit(entry, self.prefit, is_classifier(self)) for entry in entries
        ]
        return designs if self._is_listed else [foreign_members.without_seeds(designs[0])] * count

    def _own_view(self, design: Any, rng: np.random.Generator) -> Array:
        n_features, names = self.n_features_in_, column_names(self)
        if foreign_members.is_frozen(design):
            own = column_names(design)
            if names is not None and own is not None and set(own) <= set(names):
                return sampling.read_views([own], self)[0]
        elif self.diversity == "subspace":
            return sampling.subspace(self.max_features, n_features, rng)
        return np.arange(n_features)

    def _new_combiner(self, rng: np.random.Generator, n_members: int) -> Combiner:
        """It is checked before the members are trained for nothing."""
        combiner = COMBINERS[self.combiner]() if isinstance(self.combiner, str) else self.combiner
        if self.weights is not None:
            if getattr(combiner, "weights", ...) is not None:
                raise ValueError(
                    'weights needs the combiner "sum", "product" or "vote", with none of its own.'
                )
            combiner = clone(combiner).set_params(weights=[*map(float, self.weights)])
        combiner._check_settings()
        if hasattr(combiner, "_member_weights"):
            combiner._member_weights(n_members)
        combiner = seeded_clone(combiner, rng)
        return combiner.set_params(**self._placement) if "backend" in vars(combiner) else combiner

    def _require_bags(self, combiner: Combiner, designs: list[Any]) -> None:
        if type(combiner) is not Sum:
            raise ValueError('oob_score takes the members\' mean, so it needs combiner="sum".')
        if any(map(foreign_members.is_frozen, designs)):
            raise ValueError("oob_score cannot tell which rows a frozen member was trained on.")
