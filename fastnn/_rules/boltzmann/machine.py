"""An RBM: any kind of visible unit, with any kind of hidden one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastnn._base.types import Array
from fastnn._engine.filters import Filters
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer, Term, Windows
from fastnn._rules.boltzmann.hidden import HIDDEN_UNITS
from fastnn._rules.boltzmann.pooling import BinaryPixels, GaussianPixels, PooledHidden
from fastnn._rules.boltzmann.visible import GaussianUnits, GroupedUnits, Phase, VisibleUnits


@dataclass(frozen=True)
class Model:
    """The arrays of E = -b·v - h·(W v + c) + U(h), which with binary units is Chen's (28.4)."""

    W: Array
    c: Array
    b: Array
    hidden: str = "binary"
    hidden_shape: Sequence[Array] = ()
    edges: Array | None = None
    """Those of the groups of visible units, if there are any."""
    log_variance: Array | None = None
    """If the visible units are Gaussian."""
    variance_bounds: tuple[float, float] | None = None
    reach: float = math.inf
    """How far from zero their draws may be."""
    links: Array | None = None
    """Flags in the shape of W, if some of its weights must stay zero."""
    exact: bool = False
    """Whether no product may be rounded."""
    windows: Windows | None = None
    """If W is filters, and the hidden units are binary ones in pooled blocks."""

    @property
    def n_hidden(self) -> int:
        return self.windows.n_outputs * self.windows.block_size if self.windows else len(self.c)

    @property
    def identity(self) -> tuple[Any, ...]:
        """While it lives, steps that were recorded from it serve any model with the same."""
        read = self.W, self.c, self.b, self.log_variance, *self.hidden_shape
        studied = (own.tobytes() for own in (self.edges, self.log_variance) if own is not None)
        kind = self.hidden, self.variance_bounds, self.reach, self.exact, self.windows
        return *map(id, read), *studied, *kind

    @property
    def exactly(self) -> Model:
        return replace(self, exact=True)


class Machine:
    """A model within a step. Its arrays are the optimiser's parameters if it `learns`."""

    def __init__(self, step: Step, model: Model, learns: bool = False) -> None:
        def hold(name: str, array: Array) -> Buffer:
            return step.parameter(name, array) if learns else step.constant(array)

        self.step, self.model = step, model
        # Dense ones are held as (visible, hidden), so that sparse or binary data picks out rows.
        self.weights = hold("weights", model.W if model.windows else model.W.T)
        self.hidden_bias = hold("hidden_bias", model.c)
        self.visible_bias = hold("visible_bias", model.b)
        up = Layer(self.weights, self.hidden_bias, exact=model.exact)
        down = Layer(self.weights, self.visible_bias, transposed=True, exact=model.exact)
        kind = HIDDEN_UNITS[model.hidden]
        self.hidden = kind(step, up, [*map(hold, kind.shape_names, model.hidden_shape)])
        spread: Any = ()
        if model.log_variance is not None:
            spread = hold("log_variance", model.log_variance), model.variance_bounds, model.reach
        self.visible: VisibleUnits
        if model.windows:
            filters = Filters(step, model.windows, self.weights, self.hidden_bias)
            self.hidden = PooledHidden(filters)
            self.visible = (GaussianPixels if spread else BinaryPixels)(filters, down, *spread)
        elif model.edges is not None:
            self.visible = GroupedUnits(step, down, model.edges)
        else:
            self.visible = (GaussianUnits if spread else VisibleUnits)(step, down, *spread)

    def descend_weights(self, *terms: Term, l1: Buffer | None) -> None:
        self.step.descend(self.weights, *terms, column_l1=l1)
        if (links := self.model.links) is not None:
            self.step.multiply_add(self.weights, self.step.constant(links.T), into=self.weights)

    def phase(self, v: Buffer, draws: bool = False) -> Phase:
        signal = self.visible.signal(v)
        return Phase(v, signal, self.hidden.respond(signal, draws))

    def hidden_inputs(self, v: Buffer, into: Buffer | None = None) -> Buffer:
        return self.hidden.inputs(self.visible.signal(v), into)

    def sweep(self, v: Buffer, means: Buffer | None = None, into: Buffer | None = None) -> Buffer:
        return self.visible.sample(self.hidden.sample(self.visible.signal(v)), means, into)

    def log_marginal(self, v: Buffer) -> Buffer:
        """The column of log Σ_h exp(-E), which is minus the free energy."""
        return self.hidden.cumulant(self.hidden_inputs(v)) + self.visible.own_term(v)

    def log_hidden_marginal(self, h: Buffer) -> Buffer:
        """Likewise of log Σ_v exp(-E), but for U(h)."""
        return self.visible.cumulant(h) + self.step.dot(h, self.hidden_bias)
