"""Lu and Ito's min-max modular network."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain, combinations, pairwise, product
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.checks import (
    BELOW_ONE,
    COUNT,
    NONE,
    integer,
    one_of,
)
from fastnn._base.tables import require_memory
from fastnn._base.types import Array
from fastnn._engine.columns import apply, clip, join, least_positive, reduce, share, stacked, take
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._engine.step import ACTIVATIONS
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.encoding import BINNED, STRAIGHT, Style
from fastnn._estimator.fields import need, need_shapes
from fastnn._estimator.labels import encode_labels
from fastnn._kernels.ops import Buffer, Cost, Function, Reduction, Sharing
from fastnn._rules.network import Network
from fastnn._rules.settings import SETTINGS
from fastnn.modular._base import CHOSEN_PENALTY, EARLY_STOPPING, ModularClassifier
from fastnn.modular._examples import ScaledExamples
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._members import Member
from fastnn.modular._subsets import Splitter
from fastnn.modular._training_set import TrainingSet

MODULES_AT_ONCE = 1024  # for each job, so that memory for training does not grow with their number
JUDGES = 8  # modules, on which the penalty is chosen
PENALTY_SHARE = 0.25  # a class is only as sure as its least sure module
FEW_ROWS = 1000
MODULE_BYTES = 2000  # for the Python objects of each


class Subset:
    """Some rows of one class. `is_member` is that class's column of targets, for all the rows."""

    def __init__(self, rows: Array, is_member: Array) -> None:
        self.rows, self.is_member = rows, is_member


class Module(NamedTuple):
    network: Network
    error: float

    @classmethod
    def of(cls, member: Member, is_tested: bool) -> Module:
        if not is_tested:
            return cls(member.network, 0.0)
        own = member.training_set
        is_wrong = (member.outputs(own.feed) > 0.5) != own.answers
        return cls(member.network, np.average(is_wrong[:, 0], weights=own.row_weights))


Pair = tuple[Subset, Subset]


@declared
class MinMaxClassifier(ModularClassifier):
    """A small network for each pair of classes, or of their subsets, joined by min, max and inv."""

    hidden_layer_sizes: Sequence[int] | int = setting(
        default=(32,), kw_only=False, help="Those of each module."
    )
    max_module_samples: int | None = setting(
        default=None,
        allowed=integer(2) | NONE,
        help="If some pair of classes has more rows, classes are cut into subsets of half as "
        "many at most. By default there is one module per pair.",
    )
    max_module_error: float | None = setting(
        default=None,
        allowed=BELOW_ONE | NONE,
        help="A module that gets a larger share of its rows wrong has its larger subset cut in "
        "two, and the modules of both halves are trained, until none fails or none can be "
        "cut.",
    )
    max_parts: int = setting(
        default=8,
        allowed=COUNT,
        help="A class is not cut for that reason once it has so many subsets.",
    )
    split: Any = setting(
        default="hyperplane",
        allowed=one_of("hyperplane", "random") | SETTINGS["clusterer"],
        help='How to cut. The default, "hyperplane", is across the direction of most variance, '
        "into equal subsets. A clusterer is told how many to find or, if it cannot be, has "
        "its smallest clusters merged.",
    )
    learning_rate: float = setting(default=0.02)
    max_iter: int | str = setting(
        default="auto", help='"auto" gives each module at least 50 epochs and 500 steps.'
    )

    parts_ = fitted(
        f.integers("classes"),
        "The number of subsets of each class; 0 if all its rows had no weight.",
    )
    subsets_ = fitted(
        f.integers("rows", least=-1, below="rows"),
        "Each training row's subset within its class, or -1 if its weight was zero.",
    )
    coefs_ = fitted(
        f.list_of(f.floats("modules", None, None)),
        "Each layer's (modules, inputs, outputs) weights, with the modules in the order of "
        "`kernels.min_max_combine`. They act on scaled rows.",
    )
    intercepts_ = fitted(f.list_of(f.floats("modules", None)), "Their biases.")
    activation_ = fitted(f.ACTIVATION, "That of the hidden units.")
    penalty_ = CHOSEN_PENALTY

    _not_offered = EARLY_STOPPING

    _predicts_from = "coefs_", "intercepts_", "activation_", "scaler_", "parts_", "classes_"
    _auto_epochs = 50

    # Predicting

    def _record_estimate(self, forward: Forward, feed: Feed) -> Buffer:
        is_known = self.parts_ > 0
        if not self.coefs_:
            return forward.repeated(is_known)
        x = forward.read(feed.scaled(self.scaler_), self.coefs_[0].dtype)
        for layer in zip(self.coefs_[:-1], self.intercepts_[:-1], strict=True):
            x = stacked(x, *layer, ACTIVATIONS[self.activation_])
        logits = stacked(x, self.coefs_[-1], self.intercepts_[-1])
        # The sigmoid keeps their order, so it can come last. The zero lets any overflow show.
        worst = _min_max(logits, self.parts_[is_known].tolist()) + 0 * reduce(logits, Reduction.SUM)
        scores = apply(Function.SIGMOID, forward.cast(worst))
        # Where every class loses to some other beyond all doubt, they tie.
        shares = share(clip(scores, 1e8 * least_positive(scores)), Sharing.PROPORTION)
        return (
            shares
            if is_known.all()
            else take(shares, np.where(is_known, is_known.cumsum() - 1, -1))
        )

    # Fitting

    @property
    def _cuts(self) -> bool:
        return self.max_module_samples is not None or self.max_module_error is not None

    @property
    def _style(self) -> Style:
        """Every module would have all the bins, so with many classes there are few."""
        n_pairs = max(math.comb(len(self.classes_), 2), 1)
        return STRAIGHT if self._cuts else Style(bins_in_all=BINNED.bins_in_all // n_pairs)

    def _n_dense_rows(self, y: Array) -> int:
        """A class at a time, to cut it."""
        if not self._cuts or self.split == "random":
            return 0
        return int(np.unique(y, return_counts=True)[1].max())

    def _fit(
        self, examples: ScaledExamples, rng: np.random.Generator, trainer: MemberTrainer
    ) -> None:
        splitter = Splitter(examples.X, self.split, rng, **self._placement)
        classes = self._first_subsets(encode_labels(examples.y, self.classes_), splitter)
        table, modules = examples.X.narrowed(self.dtype), dict[Pair, Module]()
        self.penalty_, self.n_iter_ = None, 1
        while True:
            pairs = self._pairs(classes, table.shape[1])
            new = [pair for pair in pairs if pair not in modules]
            trained = self._train(new, examples._replace(X=table), rng, trainer)
            modules |= zip(new, trained, strict=True)
            if not self._split_failures(classes, {pair: modules[pair] for pair in pairs}, splitter):
                break

        networks = [modules[pair].network for pair in pairs]
        self.coefs_ = [*map(np.stack, zip(*(net.coefs for net in networks), strict=True))]
        self.intercepts_ = [*map(np.stack, zip(*(net.intercepts for net in networks), strict=True))]
        self.activation_ = self._network_settings(None, 1, 0).activation
        self.parts_ = np.array([*map(len, classes)])
        self.subsets_, kept = np.full(len(examples.is_kept), -1), np.flatnonzero(examples.is_kept)
        for number, subset in chain.from_iterable(map(enumerate, classes)):
            self.subsets_[kept[subset.rows]] = number

    def _first_subsets(self, codes: Array, splitter: Splitter) -> list[list[Subset]]:
        sizes, limit = np.bincount(codes, minlength=len(self.classes_)), self.max_module_samples
        size = limit // 2 if limit and np.sort(sizes)[-2:].sum() > limit else len(codes)
        count = int(np.sum(-(-sizes // size)))
        require_memory(MODULE_BYTES * count**2 // 2, f"A module for each pair of {count:,} subsets")
        classes = []
        for code, n_rows in enumerate(sizes):
            is_member = (codes == code).view(np.uint8)[:, None]
            parts = splitter.split_to_size(np.flatnonzero(is_member), size) if n_rows else []
            classes.append([Subset(rows, is_member) for rows in parts])
        return classes

    def _pairs(self, classes: list[list[Subset]], n_features: int) -> list[Pair]:
        pairs = [pair for both in combinations(classes, 2) for pair in product(*both)]
        widths = np.array(
            [n_features, *self._network_settings(None, 1, 0).hidden_layer_sizes, 1], object
        )
        n_weights = len(pairs) * int(widths[:-1] @ widths[1:])
        require_memory(
            2 * np.dtype(self.dtype).itemsize * n_weights, f"Holding {n_weights:,} weights"
        )
        return pairs

    def _train(
        self,
        pairs: list[Pair],
        examples: ScaledExamples,
        rng: np.random.Generator,
        trainer: MemberTrainer,
    ) -> list[Module]:
        def training_set(number: int) -> TrainingSet:
            first, second = pairs[number]
            rows = np.concatenate([first.rows, second.rows])
            return TrainingSet(
                examples.X, rows, Cost.CROSS_ENTROPY, first.is_member, examples.weights
            )

        def judge(number: int) -> TrainingSet:
            own, held = training_set(number), examples.validation
            if held is None:
                return own
            labels = examples.y[[subset.rows[0] for subset in pairs[number]]]
            rows, is_first = np.flatnonzero(np.isin(held.y, labels)), held.y == labels[0]
            values = is_first.view(np.uint8)[:, None]
            return own.validated_on(TrainingSet(held.X, rows, own.cost, values, held.weights))

        seeds = rng.integers(2**63, size=len(pairs)).tolist()
        makers = [partial(self._task, None, seed) for seed in seeds]
        if self.weight_decay == "auto" and self.penalty_ is None:
            is_lone, is_small = len(self.classes_) == 2, len(examples.y) < FEW_ROWS
            share = PENALTY_SHARE if not is_lone else 2 * PENALTY_SHARE if is_small else 1
            self.penalty_ = share * trainer.choose_penalty(
                map(judge, rng.permutation(len(pairs))[:JUDGES]), rng
            )
        as_module = partial(Module.of, is_tested=self.max_module_error is not None)
        modules, at_once = [], MODULES_AT_ONCE * trainer.pool.n_jobs
        for start in range(0, len(pairs), at_once):
            numbers = range(len(pairs))[start : start + at_once]
            tasks = [makers[i](training_set(i), self.penalty_, as_module) for i in numbers]
            modules += trainer.train(tasks)
            self.n_iter_ = max(self.n_iter_, *(task.network_settings.max_iter for task in tasks))
        return modules

    def _split_failures(
        self, classes: list[list[Subset]], modules: dict[Pair, Module], splitter: Splitter
    ) -> bool:
        """Cut a subset of each module that has failed, worst first. Returns whether any was."""
        owners = {subset: subsets for subsets in classes for subset in subsets}
        failures = [pair for pair in modules if modules[pair].error > (self.max_module_error or 0)]
        gone: set[Subset] = set()
        for pair in sorted(failures, key=lambda pair: -modules[pair].error):
            for subset in sorted(pair, key=lambda subset: -len(subset.rows)):
                subsets = owners[subset]
                if gone.intersection(pair) or len(subsets) >= self.max_parts:
                    continue
                if len(halves := splitter.split(subset.rows, min(len(subset.rows), 2))) > 1:
                    place = subsets.index(subset)
                    subsets[place : place + 1] = [Subset(rows, subset.is_member) for rows in halves]
                    gone.add(subset)
        return bool(gone)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        parts = self.parts_.tolist()
        need(self.subsets_.max() + 1 == max(parts) > 0, "subsets_ disagrees with parts_.")
        n = (sum(parts) ** 2 - sum(count**2 for count in parts)) // 2
        hidden = [bias.shape[1] for bias in self.intercepts_[:-1]]
        layers = list(pairwise([self._n_inputs, *hidden, 1])) if n else []
        need(all(hidden), "a layer has no units.")
        need_shapes("coefs_", self.coefs_, [(n, *layer) for layer in layers])
        need_shapes("intercepts_", self.intercepts_, [(n, outputs) for _, outputs in layers])


def _min_max(logits: Buffer, parts: list[int]) -> Buffer:
    """Each class's worst result against another, as in `kernels.min_max_combine`."""
    pairs = [*combinations(range(len(parts)), 2)]
    if max(parts) > 1:
        subsets = [parts[j] for i, j in pairs for _ in range(parts[i])]
        logits = reduce(logits, Reduction.MIN, _runs(subsets))
        logits = reduce(logits, Reduction.MAX, _runs([parts[i] for i, _ in pairs]))
    owners = np.argsort(np.transpose(pairs), axis=None).reshape(len(parts), -1)
    return reduce(join([logits, -logits]), Reduction.MIN, owners)


def _runs(sizes: list[int]) -> list[range]:
    return [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
