"""The combiners."""

from __future__ import annotations

from typing import Any

from sklearn.preprocessing import StandardScaler

from fastnn import combiners
from fastnn._io.catalog import fields as f
from fastnn._io.catalog.entry import Entry
from fastnn._io.catalog.fields import floats, need
from fastnn.deep import DeepRegressor


def _outputs_shape(value: Any, sizes: f.Sizes) -> None:
    need(type(value) is tuple and len(value) in (1, 2), "must be a tuple of one or two sizes")
    for axis, length in zip(("members", "columns"), value, strict=False):
        f.size(axis)(length, sizes)


def _classes(value: Any, sizes: f.Sizes) -> None:
    need("columns" in sizes, "needs outputs with a column for each class")
    f.labels("columns", ordered=False)(value, sizes)


def _standard_scaler(value: Any, sizes: f.Sizes) -> None:
    f.part(StandardScaler)(value, sizes)
    floats("features")(value.mean_, sizes)
    floats("features")(value.scale_, sizes)


def _network_fits(model: Any) -> None:
    network = model.network_
    found = network.n_features_in_, network.n_outputs_, network.flat_target_
    due = model.n_features_in_, model.outputs_shape_[0], False
    need(found == due, "network_ must map the features to a column for each member.")


FOR_CLASSES = {"outputs_shape_": _outputs_shape, "classes_": _classes}
FOR_BOTH = FOR_CLASSES | {"classes_": f.maybe(_classes)}

ENTRIES = {
    "Sum": Entry(combiners.Sum, "", FOR_BOTH),
    "Median": Entry(combiners.Median, "", FOR_BOTH),
    "Product": Entry(combiners.Product, "", FOR_CLASSES),
    "Min": Entry(combiners.Min, "", FOR_CLASSES),
    "Max": Entry(combiners.Max, "", FOR_CLASSES),
    "MajorityVote": Entry(combiners.MajorityVote, "", FOR_CLASSES),
    "BayesianFusion": Entry(
        combiners.BayesianFusion,
        "smoothing",
        FOR_CLASSES
        | {"priors_": floats("columns"), "confusions_": floats("members", "columns", "columns")},
    ),
    "DempsterShafer": Entry(
        combiners.DempsterShafer, "", FOR_CLASSES | {"reliabilities_": floats("members")}
    ),
    "LinearWeights": Entry(
        combiners.LinearWeights, "nonnegative", FOR_BOTH | {"weights_": floats("members")}
    ),
    "SoftCompetition": Entry(
        combiners.SoftCompetition,
        "n_kernels max_iter tol random_state",
        FOR_BOTH
        | f.INPUT
        | {
            "scaler_": f.scaler("features"),
            "priors_": floats("kernels"),
            "centers_": floats("kernels", "features"),
            "variances_": floats("kernels", "features", positive=True),
            "mixtures_": floats("kernels", "members"),
            "log_likelihoods_": f.curve,
        },
        in_format_1={"scaler_": _standard_scaler},
    ),
    "AssociativeSwitch": Entry(
        combiners.AssociativeSwitch,
        "hidden_layer_sizes max_iter random_state backend n_threads",
        FOR_BOTH | f.INPUT | {"network_": f.part(DeepRegressor)},
        [_network_fits],
    ),
}
