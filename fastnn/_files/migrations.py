"""Bringing an estimator from an older release up to date, whether from a file or a pickle.

Its parts have been brought up to date before it. They may be shared, so none is changed in place.
"""

from __future__ import annotations

import copy
from typing import Any

from fastnn import modular
from fastnn._estimator.frames import pass_names
from fastnn._files.versions import FORMAT
from fastnn._steps.feed import Scaler
from fastnn.blocks import PSD, AutoEncoder, GaussianRBM
from fastnn.combiners import AssociativeSwitch, SoftCompetition
from fastnn.deep import DeepBeliefNetwork, StackedEncoder
from fastnn.deep._network import DeepNetwork
from fastnn.modular._correlation import NegativeCorrelationEstimator
from fastnn.modular._ensemble._model import Ensemble
from fastnn.modular._scaled import on_own_rows
from fastnn.modular._tree._model import SelfGeneratingTree


def new_settings(kind: type, version: int) -> dict[str, Any]:
    """Those that the format lacked, at the values that keep a model as it was."""
    return {"max_variance": None} if version == 1 and issubclass(kind, GaussianRBM) else {}


def migrate(model: Any, version: int) -> None:
    if version > FORMAT:
        raise ValueError(f"This model has format {version}, and fastnn reads {FORMAT}: upgrade it.")
    vars(model).update(new_settings(type(model), version))
    if version == 1 and hasattr(model, "n_features_in_"):
        _update_fields(model)
        _give_parts_the_users_rows(model)


def _update_fields(model: Any) -> None:
    match model:
        case AutoEncoder() | PSD():
            scaler = None if model._is_binary else model.scaler_
            model.factor_ = float(scaler.scale[0]) if scaler else 1.0
        case DeepNetwork():
            model.mean_weight_ = model.__dict__.pop("weight_seen_") / model.n_samples_seen_
        case modular.MixtureOfExpertsRegressor():
            model.error_variances_ = model.scaled_variances_.copy()
        case SoftCompetition():
            standard: Any = model.scaler_
            model.scaler_ = Scaler(standard.mean_, 1 / standard.scale_)


def _give_parts_the_users_rows(model: Any) -> None:
    """In format 1 they took the rows, and gave the targets, in their owner's scaled units."""
    if getattr(model, "blocks_", None):
        model.blocks_ = [copy.copy(model.blocks_[0]), *model.blocks_[1:]]
    match model:
        case DeepNetwork() if model.blocks_:
            model.blocks_[0]._take_rows_of(model)
        case StackedEncoder():
            pass_names(model, model.blocks_[0])
        case DeepBeliefNetwork():
            model.top_ = copy.copy(model.top_)
            model._give_rows_to_first_block()
        case NegativeCorrelationEstimator():
            model.estimators_ = [on_own_rows(part, model) for part in model.estimators_]
        case SelfGeneratingTree():
            model.leaves_ = [on_own_rows(part, model) for part in model.leaves_]
        case modular.ClusteredModularClassifier():
            parts = *model.experts_, model.gate_, model.clusterer_
            *model.experts_, model.gate_, model.clusterer_ = (on_own_rows(p, model) for p in parts)
        case Ensemble():
            members = model.estimators_, model.views_, model.__dict__.pop("is_scaled_")
            model.estimators_ = [
                on_own_rows(member, model, view) if is_scaled else member
                for member, view, is_scaled in zip(*members, strict=True)
            ]
            model.combiner_ = _gate_on_own_rows(copy.copy(model.combiner_), model)


def _gate_on_own_rows(combiner: Any, ensemble: Any) -> Any:
    if isinstance(combiner, SoftCompetition):
        combiner.scaler_ = ensemble.scaler_.then(combiner.scaler_)
    elif isinstance(combiner, AssociativeSwitch):
        combiner.network_ = network = copy.copy(combiner.network_)
        network.scaler_ = ensemble.scaler_.then(network.scaler_)
    if combiner.reads_inputs:
        pass_names(ensemble, combiner)
    return combiner
