"""Fitting and asking a tree, for classes and for real targets alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from fastnn._base.checks import BELOW_ONE, COUNT, FLAG, NONE, Allowed, integer, one_of
from fastnn._base.pools import one_thread
from fastnn._base.tables import count_rows, row_blocks
from fastnn._base.types import Array, Table
from fastnn._engine.columns import weighted_sum
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.fields import need
from fastnn._estimator.splitting import has_spare_rows, split_rows
from fastnn._kernels.ops import Buffer
from fastnn._rules.settings import CLASSIFIER, SIZES
from fastnn.deep import DeepClassifier, DeepRegressor
from fastnn.modular._base import ModularEstimator, is_network
from fastnn.modular._examples import ScaledExamples
from fastnn.modular._member_checks import MEMBER, need_members
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._scaled import on_own_rows
from fastnn.modular._side_by_side import kind_of
from fastnn.modular._tree._credits import Tree
from fastnn.modular._tree._growth import MAX_COPIES, Grower, flatten
from fastnn.modular._tree._partitions import PARTITIONS
from fastnn.modular._tree._radial import RadialBasisClassifier, RadialBasisRegressor

N_JUDGES = 2  # how many of a level's networks choose its penalty
FEW_LEAVES, FEW_ROWS, MANY_LEAVES = 12, 16, 256
# In multiply-adds: a leaf's output within the step, and the routing of a row and to a leaf.
OUTPUT_WORK, ROW_WORK, LEAF_WORK = 500, 150_000, 10_000_000
OWN_LEAVES = DeepClassifier, DeepRegressor, DummyClassifier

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


@declared
class SelfGeneratingTree(ModularEstimator):
    """What the classifier and the regressor share."""

    estimator: Any = setting(
        default=("linear", "mlp"),
        kw_only=False,
        allowed=REPOSITORY,
        help='The repository, simplest first. A candidate is "linear", "mlp" '
        '(`hidden_layer_sizes`), "rbf" (a radial-basis network), a tuple of hidden layer '
        "sizes, a single such size, or an estimator to clone. So ``[2, 8]`` is two networks"
        " and ``(2, 8)`` is one.",
    )
    partition: str = setting(
        default="fisher",
        allowed=one_of(*PARTITIONS),
        help="Cut by Fisher's discriminant, between the centroids of the two heaviest classes, "
        "or between the two units of a self-organising map.",
    )
    overlap: float = setting(
        default=0.3,
        allowed=BELOW_ONE,
        help="The largest share of a side's rows that the other side gets too. Deep in the tree "
        "it is less, so that the leaves hold at most four times the rows. With 0 the cuts "
        "are hard.",
    )
    tol: float = setting(
        default=0.001,
        help="A candidate solves a region if it gets at most this share wrong, by weight, both "
        "of the training rows and of the held-out ones.",
    )
    max_depth: int | None = setting(
        default=None,
        allowed=integer(0) | NONE,
        help="The most cuts between the root and a leaf. By default there is no limit.",
    )
    min_samples_leaf: int = setting(
        default=10,
        allowed=COUNT,
        help="The fewest training rows on either side of a cut, before the overlap.",
    )
    prune: bool = setting(
        default=True,
        allowed=FLAG,
        help="Hold out `validation_fraction` of the rows, keep only the splits that do better on"
        " them, and train the leaves again on all the rows.",
    )
    n_iter_no_change: int = setting(
        default=4, help="With `prune`, the levels of growth within which a split must bring a gain."
    )
    validation_fraction: float = setting(
        default=0.25, help="The share of the rows that `prune` holds out."
    )
    hidden_layer_sizes: Sequence[int] | int = setting(
        default=(128,), help='Those of the candidate "mlp".'
    )
    weight_decay: float | str = setting(
        default="auto",
        help='As in `DeepClassifier`. "auto" is chosen anew for each level.',
    )
    max_iter: int | str = setting(
        default="auto", help='"auto" gives each network at least 30 epochs and 1,500 steps.'
    )

    normals_ = fitted(
        f.floats("nodes", "inputs"), "The unit normal of each node's cut, and zeros for a leaf."
    )
    offsets_ = fitted(f.floats("nodes"))
    half_widths_ = fitted(
        f.floats("nodes"),
        "A node's overlap is where ``abs(x @ normal - offset) < half_width``, for a scaled row x.",
    )
    children_ = fitted(
        f.integers("nodes", 2, least=-1, below="nodes"),
        "Each node's left and right child, or -1 for a leaf. The root is node 0.",
    )
    leaves_ = fitted(
        f.list_of(MEMBER, "leaves"),
        "In the order of the nodes. Each takes X as the model does, and answers in the "
        "units of y or with the classes of its region. Their types are those of "
        "`ClusteredModularClassifier`'s experts.",
    )
    leaf_candidates_ = fitted(f.integers("leaves"), "Each leaf's place in the repository.")
    leaf_sizes_ = fitted(f.integers("leaves"), "How many of the rows reach each leaf.")
    penalty_ = fitted(f.maybe(f.NUMBER), "That of the networks that were trained last.")
    n_iter_ = fitted(f.TALLY, "The most epochs that one of those took.")

    _not_offered = ("early_stopping",)  # the held-out rows are for pruning

    _predicts_from = (
        "leaves_",
        "children_",
        "normals_",
        "offsets_",
        "half_widths_",
        "scaler_",
        "classes_",
        "never_negative_",
    )
    _auto_steps: ClassVar[int] = 1500  # a network that is cut short looks too small for its region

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
        n_rows, given = len(examples.X), examples.validation
        examples = examples.followed_by(given) if given else examples
        listed = self.estimator if _is_many(self.estimator) else [self.estimator]
        repository, binned = [*map(self._design, listed)], self._with_bins(examples)
        sources = [binned if is_network(design) else examples for design in repository]
        train = partial(self._train, repository, sources, rng, trainer)

        def ask(part: Any, candidate: int, rows: Array) -> Array:
            X = sources[candidate].X  # with bins it may be many times as wide as the table
            blocks = (X[rows[block]] for block in row_blocks(len(rows) or 1, X.shape[1]))
            return np.concatenate([self._ask(part, block, self._classes) for block in blocks])

        names = "partition", "overlap", "tol", "max_depth", "min_samples_leaf", "n_iter_no_change"
        settings = {name: getattr(self, name) for name in names}
        grower = Grower(examples, self._classes, train, ask, len(listed), rng=rng, **settings)
        rows, held = (
            np.split(np.arange(len(examples.X)), [n_rows])
            if given
            else self._hold_out(examples, rng)
        )
        with one_thread():
            nodes = grower.grow(rows, held, retrains=not given)
        tree = flatten(nodes, examples.X.shape[1])
        self.children_, self.normals_, self.offsets_, self.half_widths_ = tree
        leaves = [node for node in nodes if not node.children]
        self.leaves_ = [
            on_own_rows(leaf.part, self, scaler=sources[leaf.candidate].scaler) for leaf in leaves
        ]
        self.leaf_candidates_ = np.array([leaf.candidate for leaf in leaves])
        self.leaf_sizes_ = np.array(
            [len(leaf.rows) + (0 if given else len(leaf.held)) for leaf in leaves]
        )

    @property
    def _uses_validation(self) -> bool:
        return self.prune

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
        sources: Sequence[ScaledExamples],
        rng: np.random.Generator,
        trainer: MemberTrainer,
        candidates: Sequence[int],
        regions: Sequence[Array],
    ) -> list[Any]:
        y, pairs = sources[0].y, zip(candidates, regions, strict=True)
        # A training set has targets for its whole table, so among many nodes a table of its own
        # takes less memory than a shared one.
        training_sets = [sources[own].excerpt(rows).training_set() for own, rows in pairs]
        designs = [repository[candidate] for candidate in candidates]
        hard = [i for i, r in enumerate(regions) if (y[r] != y[r[0]]).any()]
        judges = sorted(hard, key=lambda i: -len(regions[i]))[:N_JUDGES]
        return self._fit_parts(designs, training_sets, rng, trainer, judges)

    @property
    def _parts(self) -> list[Any]:
        return self.leaves_

    def _predict(self, X: Any) -> Array:
        if self._suits_one_step(count_rows(X)):
            return super()._predict(X)
        return self._in_blocks(self._by_routing, X)

    def _suits_one_step(self, n_rows: int) -> bool:
        """Asking every leaf in one step is quicker than routing the rows, up to a point."""
        leaves = vars(self).get("leaves_", ())
        if len(leaves) > MANY_LEAVES or not all(type(leaf) in OWN_LEAVES for leaf in leaves):
            return False
        if len(leaves) <= FEW_LEAVES or n_rows <= FEW_ROWS:
            return True
        n_weights = sum(W.size for leaf in leaves for W in vars(leaf).get("coefs_", ()))
        each = n_weights / len(leaves) + OUTPUT_WORK * (self._width + 1)
        return n_rows * ((len(leaves) - MAX_COPIES) * each - ROW_WORK) <= len(leaves) * LEAF_WORK

    def _record_estimate(self, forward: Forward, feed: Feed) -> Buffer:
        kinds = [*map(kind_of, self.leaves_)]
        order = sorted(range(len(kinds)), key=lambda i: kinds.index(kinds[i]))  # for longer runs
        outputs = self._record_parts(forward, feed, [self.leaves_[i] for i in order], self._classes)
        if len(order) == 1:
            return outputs
        x = forward.read(feed.scaled(self.scaler_), np.float64)
        return weighted_sum(*forward.together(self._tree.record_credits(x, order), outputs))

    def _in_blocks(self, function: Callable[[Table], Array], X: Any) -> Array:
        (table,) = self._read(X).tables
        return np.concatenate([function(table[rows]) for rows in row_blocks(*table.shape)])

    def _credits(self, rows: Table) -> Array:
        table = np.zeros((rows.shape[0], len(self.leaves_)))
        for leaf, own, credits in self._tree.reach(self.scaler_.apply(rows)):
            table[own, leaf] = credits
        return table

    def _by_routing(self, rows: Table) -> Array:
        classes, is_dense = self._classes, isinstance(rows, np.ndarray)
        rows = np.ascontiguousarray(rows) if is_dense else rows  # or `take` would, for each leaf
        mixture = np.zeros((rows.shape[0], self._width))
        for leaf, own, credits in self._tree.reach(self.scaler_.apply(rows)):
            feed = Feed.of(rows.take(own, 0) if is_dense else rows[own])
            shares = credits[:, None] * self._ask(self.leaves_[leaf], feed, classes)
            mixture[own] = mixture.take(own, 0) + shares
        return np.maximum(mixture, 0, out=mixture, where=vars(self).get("never_negative_", False))

    def _upgrade_fitted_format_1(self) -> None:
        self.leaves_ = [on_own_rows(part, self) for part in self.leaves_]

    def _check_fitted(self) -> None:
        super()._check_fitted()
        children = self.children_
        inner = np.flatnonzero((children >= 0).any(axis=1))
        is_each_once = np.array_equal(np.sort(children[inner], axis=None), range(1, len(children)))
        need(is_each_once and (children[inner] > inner[:, None]).all(), "children_ is not a tree.")
        need(
            len(self.leaves_) == len(children) - len(inner), "leaves_ must have one for each leaf."
        )
        need_members(self, "leaves_", self.leaves_)
