"""The modular networks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastnn import modular
from fastnn._io.catalog import combiners
from fastnn._io.catalog import fields as f
from fastnn._io.catalog import modular_rules as rules
from fastnn._io.catalog.entry import Entry, Rule
from fastnn._io.catalog.fields import floats, integers, list_of, maybe
from fastnn.modular import RadialBasisClassifier, RadialBasisRegressor, ScaledEstimator

SETTINGS = """hidden_layer_sizes activation standardize learning_rate batch_size max_iter
    random_state verbose backend n_threads"""
"""Those that every modular network has."""
FITTED = f.INPUT | {"scaler_": f.scaler("features"), "n_iter_": f.TALLY}


def _classifier(
    kind: type, settings: str, fitted: Mapping[str, f.Field], rule: Rule, older: Any = None
) -> Entry:
    fields = {**FITTED, "classes_": f.labels("classes"), **fitted}
    return Entry(kind, f"{settings} class_weight {SETTINGS}", fields, [rule], in_format_1=older)


def _regressor(
    kind: type, settings: str, fitted: Mapping[str, f.Field], rule: Rule, older: Any = None
) -> Entry:
    fields, both = {**FITTED, **f.REAL_TARGETS, **fitted}, [f.flat_targets_are_one_column, rule]
    return Entry(kind, f"{settings} {SETTINGS}", fields, both, in_format_1=older)


NETWORKS = "weight_decay dtype"
STOPPING = "early_stopping validation_fraction n_iter_no_change"
PENALTY = maybe(f.NUMBER)

CLUSTERED = (
    f"n_experts clusterer experts gate gating n_jobs {STOPPING} {NETWORKS}",
    {
        "experts_": list_of(rules.member, "experts"),
        "gate_": rules.member,
        "clusterer_": maybe(rules.clusterer),
        "regions_": integers("rows", least=-1, below="experts"),
        "penalty_": PENALTY,
    },
    rules.clustered,
    {"clusterer_": maybe(rules.CLUSTERER)},
)
MIN_MAX = (
    f"max_module_samples max_module_error max_parts split n_jobs {NETWORKS}",
    {
        "parts_": integers("classes"),
        "subsets_": integers("rows", least=-1, below="rows"),
        "coefs_": list_of(floats("modules", None, None)),
        "intercepts_": list_of(floats("modules", None)),
        "activation_": f.ACTIVATION,
        "penalty_": PENALTY,
    },
    rules.min_max,
)
MIXTURE = (
    "n_experts n_init alpha gate_alpha tol n_iter_no_change n_jobs",
    {
        "n_experts_": f.size("experts"),
        "gate_coefs_": list_of(floats(None, None, None), "levels"),
        "expert_coefs_": list_of(floats("experts", None, None), "layers"),
        "scaled_variances_": floats("experts", None, positive=True),
        "activation_": f.ACTIVATION,
        "alpha_": f.NUMBER,
        "gate_alpha_": f.NUMBER,
        "n_parameters_": f.TALLY,
        "log_likelihood_": f.NUMBER,
        "objective_curve_": f.reports(None),
        "converged_": f.FLAG,
    },
    rules.mixture,
)
REAL_MIXTURE = (
    MIXTURE[0],
    MIXTURE[1] | {"error_variances_": floats("experts", "outputs", positive=True)},
    rules.mixture,
    {"error_variances_": None},
)
CORRELATED = (
    f"n_estimators penalty {NETWORKS}",
    {
        "estimators_": list_of(rules.member, "members"),
        "loss_curve_": f.curve,
        "weight_penalty_": PENALTY,
    },
    rules.correlated,
)
ENSEMBLE = (
    f"""estimators n_estimators diversity combiner max_features cv prefit n_jobs
    {STOPPING} {NETWORKS}""",
    {
        "estimators_": list_of(rules.member, "members"),
        "views_": list_of(integers(None, below="features"), "members"),
        "combiner_": f.part(*(entry.kind for entry in combiners.ENTRIES.values())),
        "penalty_": PENALTY,
    },
    rules.ensemble,
    {"is_scaled_": f.flags("members")},
)
TREE = (
    f"""estimator partition overlap tol max_depth min_samples_leaf prune n_iter_no_change
    validation_fraction n_jobs {NETWORKS}""",
    {
        "normals_": floats("nodes", "features"),
        "offsets_": floats("nodes"),
        "half_widths_": floats("nodes"),
        "children_": integers("nodes", 2, least=-1, below="nodes"),
        "leaves_": list_of(rules.member, "leaves"),
        "leaf_candidates_": integers("leaves"),
        "leaf_sizes_": integers("leaves"),
        "penalty_": PENALTY,
    },
    rules.tree,
)
RADIAL = {
    "centers_": floats("units", "features"),
    "width_": f.POSITIVE,
    "coef_": floats("units", "outputs"),
    "intercept_": floats("outputs"),
}

ENTRIES = {
    "ClusteredModularClassifier": _classifier(modular.ClusteredModularClassifier, *CLUSTERED),
    "MinMaxClassifier": _classifier(modular.MinMaxClassifier, *MIN_MAX),
    "MixtureOfExpertsClassifier": _classifier(modular.MixtureOfExpertsClassifier, *MIXTURE),
    "MixtureOfExpertsRegressor": _regressor(modular.MixtureOfExpertsRegressor, *REAL_MIXTURE),
    "NegativeCorrelationClassifier": _classifier(
        modular.NegativeCorrelationClassifier, *CORRELATED
    ),
    "NegativeCorrelationRegressor": _regressor(modular.NegativeCorrelationRegressor, *CORRELATED),
    "EnsembleClassifier": _classifier(modular.EnsembleClassifier, *ENSEMBLE),
    "EnsembleRegressor": _regressor(modular.EnsembleRegressor, *ENSEMBLE),
    "SelfGeneratingClassifier": _classifier(modular.SelfGeneratingClassifier, *TREE),
    "SelfGeneratingRegressor": _regressor(modular.SelfGeneratingRegressor, *TREE),
    "ScaledEstimator": Entry(
        ScaledEstimator,
        "estimator",
        f.INPUT
        | {
            "scaler_": f.scaler("features"),
            "target_scaler_": maybe(f.scaler("outputs")),
            "estimator_": rules.member_or_clusterer,
        },
        [rules.scaled],
    ),
    "RadialBasisClassifier": Entry(
        RadialBasisClassifier, "n_centers random_state", RADIAL | {"classes_": f.labels("outputs")}
    ),
    "RadialBasisRegressor": Entry(RadialBasisRegressor, "n_centers random_state", RADIAL),
}
