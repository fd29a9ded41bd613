"""The experts' M-step. A M-step proposes new weights, which EM takes only if they are better."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastnn._base.cached import cached_property
from fastnn._base.types import Array
from fastnn._engine.engine import Engine, Rule
from fastnn.modular._members import Member, NetworkSettings, new_network, train_together
from fastnn.modular._mixture.experts import Expert, ExpertTask, Family, MixtureData
from fastnn.modular._mixture.linear import WHITENED_FEATURES
from fastnn.modular._mixture.objective import Objective
from fastnn.modular._rows import Rows
from fastnn.modular._training_set import TrainingSet
from fastnn.modular._workers import EngineSpec, Shared

STEPS = 60  # at least, in each M-step of a network


@dataclass
class LinearMStep:
    family: Family
    shared: Shared[MixtureData]
    branching: tuple[int, ...]
    alpha: float
    gate_alpha: Array
    engine_spec: EngineSpec
    n_threads: int | None

    @property
    def data(self) -> MixtureData:
        return self.shared.value

    @cached_property
    def _engine(self) -> Engine:
        return self.engine_spec.engine(self.n_threads)

    @cached_property
    def objective(self) -> Objective | None:
        """None if all the iterations are to be those of EM."""
        if not self.family.n_outputs or len(self.data.design) > WHITENED_FEATURES:
            return None
        alphas = self.alpha, self.gate_alpha
        return Objective(self._engine, self.family, self.data, self.branching, alphas)

    def new_expert(self) -> Expert:
        W = np.zeros((self.family.n_outputs, len(self.data.design)))
        return Expert([W], "relu", np.ones(self.family.n_variances))

    def propose(self, tasks: Sequence[ExpertTask]) -> list[list[Array]]:
        """New layers for each task's expert."""
        return [[self.family.linear_step(task, self.data, self.alpha)] for task in tasks]


def _layers(parameters: Sequence[Array]) -> list[Array]:
    """`Expert.layers`, from a network's weights followed by its biases."""
    depth = len(parameters) // 2
    return [np.c_[W.T, b] for W, b in zip(parameters[:depth], parameters[depth:], strict=True)]


class ExpertMember(Member):
    """A member that starts from an expert's weights, with its outputs multiplied by `gains`."""

    _is_penalized = True  # EM keeps a step only if it improves the penalised likelihood

    def __init__(
        self,
        engine: Engine,
        training_set: TrainingSet,
        network_settings: NetworkSettings,
        seed: int,
        start: Expert,
        gains: Array,
    ) -> None:
        self._start, self._gains = [*start.layers[:-1], start.layers[-1] * gains], gains
        super().__init__(engine, training_set, network_settings, seed)

    def _rule(self, rng: np.random.Generator) -> Rule:
        network = self.network
        for W, b, layer in zip(network.coefs, network.intercepts, self._start, strict=True):
            W[:], b[:] = layer[:, :-1].T, layer[:, -1]
        return super()._rule(rng)

    def layers(self) -> list[Array]:
        *hidden, last = _layers(self.parameters)
        return [*hidden, last / self._gains]


@dataclass
class NetworkMStep(LinearMStep):
    network_settings: Callable[[int], NetworkSettings]
    """For so many rows."""
    rng: np.random.Generator
    """For the experts' first weights."""

    objective = None

    @cached_property
    def _table(self) -> Rows:
        return Rows.of(np.ascontiguousarray(self.data.design[:-1].T))

    def new_expert(self) -> Expert:
        _, y, weights = self.data
        training_set = self.family.training_set(self._table, np.arange(len(weights)), y, weights)
        network_settings = self.network_settings(len(weights))
        network = new_network(training_set, network_settings, self.rng, np.float64)
        layers = _layers([*network.coefs, *network.intercepts])
        return Expert(layers, network_settings.activation, np.ones(self.family.n_variances))

    def propose(self, tasks: Sequence[ExpertTask]) -> list[list[Array]]:
        members = [self._member(task) for task in tasks]
        train_together([member for member in members if member])
        pairs = zip(members, tasks, strict=True)
        return [member.layers() if member else task.expert.layers for member, task in pairs]

    def _member(self, task: ExpertTask) -> ExpertMember | None:
        """None for an expert that has no rows."""
        expert, counts, pace, _ = task
        if len(rows := task.rows_that_matter(self.data)) == 0:
            return None
        y, gains, variance = self.data.y, np.ones((1, 1)), 1.0
        if self.family.n_variances:  # the engine's squared error weighs all outputs alike
            variance = float(expert.variances.mean())
            gains = np.sqrt(variance / expert.variances)[:, None]
            y = y * gains
        network_settings = self.network_settings(len(rows))
        network_settings = replace(
            network_settings,
            learning_rate=network_settings.learning_rate * pace,
            weight_decay=min(self.alpha * variance / counts.sum(), 1.0),
            max_iter=-(-STEPS // -(-len(rows) // network_settings.batch_size)),
        )
        training_set = self.family.training_set(self._table, rows, y, counts)
        seed = int(np.random.default_rng(task.seed).integers(2**63))
        return ExpertMember(self._engine, training_set, network_settings, seed, expert, gains)
