"""Fitting and asking a tree, for classes and for real targets alike."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator

from fastnn._base.checks import BELOW_ONE, COUNT, FLAG, NONE, Allowed, integer, one_of
from fastnn._base.types import Array, Table
from fastnn._estimator.pools import one_thread
from fastnn._estimator.splitting import has_spare_rows, split_rows
from fastnn._rules.settings import CLASSIFIER, SIZES
from fastnn.modular._base import ModularEstimator, ScaledExamples
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._scaled import on_own_rows
from fastnn.modular._tree._credits import Tree
from fastnn.modular._tree._growth import Grower, flatten
from fastnn.modular._tree._partitions import PARTITIONS
from fastnn.modular._tree._radial import RadialBasisClassifier, RadialBasisRegressor

N_JUDGES = 2  # how many of a level's networks choose its penalty

CANDIDATE = one_of("linear", "mlp", "rbf") | SIZES | Allowed(CLASSIFIER.accepts, "an estimator")
REPOSITORY = Allowed(
    lambda v: (
        all(map(CANDIDATE.accepts, v)) and len(v) > 0 if _is_many(v) else CANDIDATE.accepts(v)
    ),
    f"{CANDIDATE.description}, or a list of those",
)


def _is_many(estimator: Any) -> bool:
    """A list is always a repository, and so is a tuple of anything but layer sizes."""
    return isinstance(estimator, list) or (
        isinstance(estimator, tuple) and not SIZES.accepts(estimator)
    )


class SelfGeneratingTree(ModularEstimator):
    """What the classifier and the regressor share."""

    _auto_steps: ClassVar[int] = 1500  # a network that is cut short looks too small for its region
    _own_settings: ClassVar[dict[str, Allowed]] = {
        "estimator": REPOSITORY,
        "partition": one_of(*PARTITIONS),
        "overlap": BELOW_ONE,
        "max_depth": integer(0) | NONE,
        "min_samples_leaf": COUNT,
        "prune": FLAG,
    }

    def __init__(
        self,
        estimator: Any = ("linear", "mlp"),
        *,
        partition: str = "fisher",
        overlap: float = 0.3,
        tol: float = 0.001,
        max_depth: int | None = None,
        min_samples_leaf: int = 10,
        prune: bool = True,
        n_iter_no_change: int = 4,
        validation_fraction: float = 0.25,
        hidden_layer_sizes: Sequence[int] | int = (128,),
        activation: str = "auto",
        standardize: bool | str = "auto",
        weight_decay: float | str = "auto",
        learning_rate: float = 0.01,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        random_state: Any = None,
        verbose: bool | int = False,
        backend: str = "auto",
        n_threads: int | None = None,
        n_jobs: int | None = None,
        dtype: Any = "float32",
    ) -> None:
        self.estimator = estimator
        self.partition = partition
        self.overlap = overlap
        self.tol = tol
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.prune = prune
        self.n_iter_no_change = n_iter_no_change
        self.validation_fraction = validation_fraction
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.standardize = standardize
        self.weight_decay = weight_decay
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads
        self.n_jobs = n_jobs
        self.dtype = dtype

    def credits(self, X: Any) -> Array:
        """Each leaf's share in each row's prediction.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, len(leaves_))
        """
        return self._in_blocks(self._credits, X)

    @property
    def _tree(self) -> Tree:
        return Tree(self.children_, self.normals_, self.offsets_, self.half_widths_)

    def _fit(
        self, examples: ScaledExamples, rng: np.random.Generator, trainer: MemberTrainer
    ) -> None:
        listed = self.estimator if _is_many(self.estimator) else [self.estimator]
        train = partial(self._train, [*map(self._design, listed)], examples, rng, trainer)
        names = "partition", "overlap", "tol", "max_depth", "min_samples_leaf", "n_iter_no_change"
        settings = {name: getattr(self, name) for name in names}
        grower = Grower(examples, self._classes, train, self._ask, len(listed), rng=rng, **settings)
        rows, held = self._hold_out(examples, rng)
        with one_thread():
            nodes = grower.grow(rows, held)
        tree = flatten(nodes, examples.X.shape[1])
        self.children_, self.normals_, self.offsets_, self.half_widths_ = tree
        leaves = [node for node in nodes if not node.children]
        self.leaves_ = [on_own_rows(leaf.part, self) for leaf in leaves]
        self.leaf_candidates_ = np.array([leaf.candidate for leaf in leaves])
        self.leaf_sizes_ = np.array([len(leaf.rows) + len(leaf.held) for leaf in leaves])

    def _design(self, candidate: Any) -> Any:
        """As `_fit_parts` takes it."""
        if isinstance(candidate, str):
            radial = RadialBasisRegressor if self._classes is None else RadialBasisClassifier
            return {"linear": (), "mlp": None, "rbf": radial()}[candidate]
        if isinstance(candidate, FrozenEstimator):
            raise ValueError("estimator cannot be frozen: each leaf is fitted to its own region.")
        is_wrong = is_classifier if self._classes is None else is_regressor
        if hasattr(candidate, "__sklearn_tags__") and is_wrong(candidate):
            raise ValueError(f"estimator {candidate!r} cannot be a leaf of {type(self).__name__}.")
        return candidate

    def _hold_out(self, examples: ScaledExamples, rng: np.random.Generator) -> tuple[Array, Array]:
        rows, strata = np.arange(len(examples.X)), examples.training_set().strata
        if not (self.prune and has_spare_rows(strata)):
            return rows, rows[:0]
        return split_rows(rows, strata, self.validation_fraction, rng)

    def _train(
        self,
        repository: Sequence[Any],
        examples: ScaledExamples,
        rng: np.random.Generator,
        trainer: MemberTrainer,
        candidates: Sequence[int],
        regions: Sequence[Array],
    ) -> list[Any]:
        X, y, weights, _ = examples
        # A training set has targets for its whole table, so among many nodes a table of its own
        # takes less memory than a shared one.
        training_sets = [
            examples._replace(
                X=X.excerpt(r), y=y[r], weights=weights.at(r) if weights else None
            ).training_set()
            for r in regions
        ]
        designs = [repository[candidate] for candidate in candidates]
        linear = {i for i, d in enumerate(designs) if isinstance(d, tuple) and not d}
        hard = [i for i, r in enumerate(regions) if i not in linear and (y[r] != y[r[0]]).any()]
        judges = sorted(hard, key=lambda i: -len(regions[i]))[:N_JUDGES]
        return self._fit_parts(designs, training_sets, rng, trainer, judges, easy=linear)

    def _credits(self, rows: Table) -> Array:
        table = np.zeros((rows.shape[0], len(self.leaves_)))
        for leaf, own, credits in self._tree.reach(self.scaler_.transform(rows)):
            table[own, leaf] = credits
        return table

    def _outputs(self, rows: Table) -> Array:
        classes = self._classes
        mixture = np.zeros((rows.shape[0], self.n_outputs_ if classes is None else len(classes)))
        for leaf, own, credits in self._tree.reach(self.scaler_.transform(rows)):
            mixture[own] += credits[:, None] * self._ask(self.leaves_[leaf], rows[own], classes)
        return mixture

    def _upgrade_fitted_format_1(self) -> None:
        self.leaves_ = [on_own_rows(part, self) for part in self.leaves_]
