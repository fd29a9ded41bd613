"""The building blocks, and the deep networks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastnn._base.checks import COUNT, Allowed
from fastnn._io.catalog import fields as f
from fastnn._io.catalog.entry import Entry
from fastnn._io.catalog.fields import floats, list_of, maybe, need, need_shapes
from fastnn._rules.settings import SETTINGS
from fastnn.blocks import PSD, RBM, AutoEncoder, GaussianRBM
from fastnn.deep import (
    AffineDistortion,
    DeepBeliefNetwork,
    DeepClassifier,
    DeepRegressor,
    LabelledRBM,
    StackedEncoder,
)

# Rules


def _moments(value: Any, sizes: f.Sizes) -> None:
    need(type(value) is dict and all(type(key) is str for key in value), "must be a dict by name")
    for name, moment in value.items():
        (floats() if name == "damping" else floats(None, None))(moment, sizes)


def _moments_fit(model: Any) -> None:
    """The optimiser may hold a matrix either way round, and holds a vector as a row."""
    shapes = {tuple(sorted(np.atleast_2d(array).shape)) for array in model._parameters()}
    for name, moment in model.optimizer_state_.items():
        fits = name == "damping" or tuple(sorted(moment.shape)) in shapes
        need(fits, f"optimizer_state_[{name!r:.60}] has the shape of no parameter.")


def _labels_are_visible(model: Any) -> None:
    need(model.n_classes_ < model.n_features_in_, "n_classes_ leaves no other visible unit.")


def _need_stack(blocks: Sequence[Any], widths: Sequence[int]) -> None:
    shapes = [(hidden, visible) for visible, hidden in pairwise(widths)]
    need_shapes("blocks_", [block.components_ for block in blocks], shapes)


def _need_layers(model: Any, widths: Sequence[int]) -> None:
    need(min(widths) > 0, "a layer has no units.")
    need_shapes("coefs_", model.coefs_, list(pairwise(widths)))
    need_shapes("intercepts_", model.intercepts_, [[width] for width in widths[1:]])


def _stack_fits(model: Any) -> None:
    widths = [model.n_features_in_, *(len(block.components_) for block in model.blocks_)]
    _need_stack(model.blocks_, widths)


def _network_fits(model: Any) -> None:
    hidden = [len(bias) for bias in model.intercepts_[:-1]]
    _need_layers(model, [model.n_features_in_, *hidden, model.n_outputs_])
    need(len(model.activations_) == len(hidden), "activations_ must have one per hidden layer.")
    if model.blocks_:
        _need_stack(model.blocks_, [model.n_features_in_, *hidden])


def _indicators_are_numbers(model: Any) -> None:
    is_number = re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64|128)", model.label_dtype_)
    need(is_number or not model.multilabel_, "label_dtype_ must name a type of numbers.")


def _belief_fits(model: Any) -> None:
    widths = [model.n_features_in_, *map(len, model.intercepts_)]
    _need_layers(model, widths)
    need_shapes("generative_coefs_", model.generative_coefs_, [W.T.shape for W in model.coefs_])
    need_shapes("generative_intercepts_", model.generative_intercepts_, [[w] for w in widths[:-1]])

    *below, first_top = model.blocks_
    _need_stack(below, widths)
    is_stack = all(type(block) is RBM for block in below[1:])
    need(is_stack and LabelledRBM not in map(type, below), "blocks_ has a block out of place.")

    n_classes = 0 if model.classes_ is None else len(model.classes_)
    n_visible = widths[-1] + n_classes
    for top in first_top, model.top_:
        need(type(top) is (LabelledRBM if n_classes else RBM), "top_ does not suit classes_.")
        need(getattr(top, "n_classes_", 0) == n_classes, "top_ has other classes than classes_.")
        need_shapes("top_", [top.components_], [(len(first_top.components_), n_visible)])
    means = [] if model.class_means_ is None else [model.class_means_]
    need_shapes("class_means_", means, [(n_classes, n_visible)] if n_classes else [])


# Settings

PLACEMENT = "random_state verbose backend n_threads dtype"
DESCENT = f"""solver learning_rate schedule momentum weight_decay batch_size max_iter tol
    n_iter_no_change warm_start callback {PLACEMENT}"""
BOLTZMANN = f"""n_components algorithm k n_chains n_temperatures centered sparsity_target
    sparsity_cost precision {DESCENT}"""
STACK = "hidden_layer_sizes pretrain precision"
NETWORK = f"""{STACK} activation dropout distort standardize early_stopping validation_fraction
    {DESCENT}"""

# Fitted attributes

TRAINED = f.INPUT | {
    "seed_": f.scalar(SETTINGS["seed"]),
    "n_steps_": f.TALLY,
    "n_iter_": f.TALLY,
    "loss_curve_": f.curve,
    "optimizer_state_": _moments,
    "scaler_": f.scaler("features"),
}
TIED = TRAINED | {
    "scaler_": maybe(f.scaler("features")),
    "components_": floats("hidden units", "features"),
    "intercept_hidden_": floats("hidden units"),
    "intercept_visible_": floats("features"),
}
SAMPLED = TIED | {
    "offset_visible_": floats("features"),
    "offset_hidden_": floats("hidden units"),
    "base_": floats("features"),
    "chains_": maybe(floats("chains", "features")),
    "hot_chains_": maybe(floats("temperatures", "chains", "features")),
    "n_draws_": f.TALLY,
}
BLOCK = f.part(RBM, GaussianRBM, AutoEncoder, PSD)
LAYERS = {"coefs_": list_of(floats(None, None)), "intercepts_": list_of(floats(None))}
TUNED = TRAINED | {
    **LAYERS,
    "n_outputs_": f.size("outputs"),
    "activations_": list_of(f.ACTIVATION),
    "blocks_": list_of(BLOCK),
    "n_unlabeled_": f.TALLY,
    "n_samples_seen_": f.scalar(COUNT),
    "mean_weight_": f.POSITIVE,
    "validation_loss_curve_": maybe(f.curve),
}
TUNED_IN_FORMAT_1 = {"mean_weight_": None, "weight_seen_": f.POSITIVE}

ENTRIES = {
    "RBM": Entry(RBM, f"binarize input_range {BOLTZMANN}", SAMPLED, [_moments_fit]),
    "LabelledRBM": Entry(
        LabelledRBM,
        f"binarize input_range {BOLTZMANN}",
        SAMPLED | {"n_classes_": f.size("classes")},
        [_moments_fit, _labels_are_visible],
    ),
    "GaussianRBM": Entry(
        GaussianRBM,
        f"learn_variance min_variance max_variance {BOLTZMANN}",
        SAMPLED
        | {
            "scaler_": f.scaler("features"),
            "log_variance_": floats("features"),
            "is_constant_": f.flags("features"),
        },
        [_moments_fit],
    ),
    "AutoEncoder": Entry(
        AutoEncoder,
        f"""n_components loss noise noise_level contraction curvature curvature_noise sparsity
        sparsity_penalty sparsity_target input_range precision {DESCENT}""",
        TIED
        | {
            "loss_": f.scalar(SETTINGS["loss"]),
            "noise_range_": list_of(f.FINITE, 2, tuple),
            "factor_": f.POSITIVE,
        },
        [_moments_fit],
        in_format_1={"factor_": None},
    ),
    "PSD": Entry(
        PSD,
        f"n_components alpha beta {DESCENT}",
        TRAINED
        | {
            "components_": floats("atoms", "features"),
            "encoder_weights_": floats("atoms", "features"),
            "encoder_intercept_": floats("atoms"),
            "gain_": floats("atoms"),
            "factor_": f.POSITIVE,
        },
        [_moments_fit],
        in_format_1={"factor_": None},
    ),
    "StackedEncoder": Entry(
        StackedEncoder,
        f"{STACK} {PLACEMENT}",
        f.INPUT | {"blocks_": list_of(BLOCK, "layers")},
        [_stack_fits],
    ),
    "DeepClassifier": Entry(
        DeepClassifier,
        f"class_weight {NETWORK}",
        TUNED
        | {
            "classes_": f.labels("outputs"),
            "multilabel_": f.FLAG,
            "label_dtype_": f.scalar(Allowed(lambda name: isinstance(name, str), "text")),
        },
        [_network_fits, _moments_fit, _indicators_are_numbers],
        in_format_1=TUNED_IN_FORMAT_1,
    ),
    "DeepRegressor": Entry(
        DeepRegressor,
        NETWORK,
        TUNED | f.REAL_TARGETS,
        [_network_fits, _moments_fit, f.flat_targets_are_one_column],
        in_format_1=TUNED_IN_FORMAT_1,
    ),
    "DeepBeliefNetwork": Entry(
        DeepBeliefNetwork,
        f"{STACK} {DESCENT}",
        TRAINED
        | {
            **LAYERS,
            "generative_coefs_": list_of(floats(None, None)),
            "generative_intercepts_": list_of(floats(None)),
            "blocks_": list_of(f.part(RBM, GaussianRBM, LabelledRBM), "layers"),
            "top_": f.part(RBM, LabelledRBM),
            "classes_": maybe(f.labels("classes")),
            "class_means_": maybe(floats("classes", None)),
        },
        [_belief_fits, _moments_fit],
    ),
    "AffineDistortion": Entry(
        AffineDistortion, "image_shape rotation scale shear shift fill channels_first"
    ),
}
