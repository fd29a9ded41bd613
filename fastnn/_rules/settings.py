"""The values that each setting may take. A name means the same throughout the library."""

from __future__ import annotations

from itertools import dropwhile
from typing import Any

import numpy as np

from fastnn._base.checks import (
    AUTO,
    BELOW_ONE,
    COUNT,
    FLAG,
    FRACTION,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    Allowed,
    check,
    integer,
    one_of,
)
from fastnn._engine.conv import Conv
from fastnn._engine.optimizers import SCHEDULES, SOLVERS
from fastnn._engine.step import ACTIVATIONS
from fastnn._kernels import BACKENDS, PRECISIONS
from fastnn._rules.penalties import SPARSITY_PENALTIES
from fastnn._rules.tied import NOISES, RECONSTRUCTION_COSTS

MOST_LAYERS = 1000


def _is_float_dtype(value: Any) -> bool:
    options = ("float32", "float64", "f4", "f8", float, np.float32, np.float64)
    return isinstance(value, str | type | np.dtype) and value in options


def _can(value: Any, method: str) -> bool:
    return hasattr(value, method) and not isinstance(value, type)


def _are_sizes(value: Any) -> bool:
    is_sequence = isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) == 1
    return is_sequence and len(value) <= MOST_LAYERS and all(map(COUNT.accepts, value))


def _are_layers(value: Any) -> bool:
    if not isinstance(value, tuple | list):
        return False
    dense = [*dropwhile(CONV.accepts, value)]
    return len(value) <= MOST_LAYERS and _are_sizes(dense)


def _are_designs(value: Any) -> bool:
    is_design = (SIZES | CLASSIFIER | NONE).accepts
    return isinstance(value, list | tuple) and len(value) > 0 and all(map(is_design, value))


SIZES = COUNT | Allowed(_are_sizes, f"a sequence of at most {MOST_LAYERS} of them")
CONV = Allowed(lambda v: isinstance(v, Conv), "a Conv")
LAYERS = Allowed(lambda v: CONV.accepts(v) or _are_layers(v), "those after some Conv layers")
CLASSIFIER = Allowed(lambda v: _can(v, "fit") and _can(v, "predict"), "a classifier")

SETTINGS: dict[str, Allowed] = {
    "activation": one_of("auto", *ACTIVATIONS),
    "algorithm": one_of("auto", "pcd", "cd", "pt"),
    "alpha": NON_NEGATIVE,
    "backend": one_of(*BACKENDS),
    "bandwidth": POSITIVE,
    "batch_size": COUNT,
    "beta": NON_NEGATIVE,
    "callback": Allowed(callable, "a function") | NONE,
    "centered": FLAG,
    "class_weight": Allowed(lambda v: isinstance(v, dict | list), "a dict")
    | one_of("balanced", None),
    "clusterer": one_of("legclust", "kmeans", "spectral")
    | Allowed(lambda v: _can(v, "fit_predict"), "a clusterer"),
    "dtype": Allowed(_is_float_dtype, "float32 or float64"),
    "early_stopping": FLAG | AUTO,
    "epochs": integer(0),
    "experts": COUNT | CLASSIFIER | Allowed(_are_designs, "a list of sizes and classifiers") | NONE,
    "first_step": integer(0),
    "hidden_layer_sizes": SIZES,
    "input_range": one_of("check", "scale"),
    "k": integer(1, 10_000),
    "learning_rate": NON_NEGATIVE,
    "loss": one_of(*RECONSTRUCTION_COSTS),
    "max_error": NON_NEGATIVE,
    "max_iter": COUNT,
    "momentum": BELOW_ONE,
    "n_chains": COUNT | NONE,
    "n_components": COUNT,
    "n_experts": COUNT | NONE,
    "n_iter_no_change": COUNT,
    "n_jobs": Allowed((COUNT | integer(-4096, -1)).accepts, "an integer other than 0") | NONE,
    "n_samples": COUNT,
    "n_steps": COUNT,
    "n_temperatures": integer(2, 1000),
    "n_threads": integer(1, 4096) | NONE,
    "noise": one_of(None, *NOISES),
    "noise_level": NON_NEGATIVE,
    "positive": FLAG,
    "precision": one_of(*PRECISIONS),
    "schedule": one_of(*SCHEDULES),
    "seed": integer(0, 2**64 - 1),
    "shuffle": FLAG,
    "solver": one_of(*SOLVERS),
    "sparsity_cost": NON_NEGATIVE,
    "sparsity_penalty": one_of(*SPARSITY_PENALTIES),
    "sparsity_target": FRACTION | NONE,
    "standardize": FLAG | AUTO,
    "step": integer(0),
    "tol": NON_NEGATIVE,
    "validation_fraction": FRACTION,
    "verbose": FLAG | integer(0),
    "warm_start": FLAG,
    "weight_decay": NON_NEGATIVE,
}


def check_settings(**values: Any) -> None:
    for name, value in values.items():
        check(name, value, SETTINGS[name])
