"""What `set_output` and `set_fit_request` and its like have told an estimator."""

from __future__ import annotations

from typing import Any

from sklearn import config_context

OUTPUTS = ("default", "pandas", "polars")
METHODS = ("fit", "partial_fit", "predict", "score", "transform", "inverse_transform")


def describe(model: Any) -> dict[str, Any]:
    # scikit-learn has no public way to ask whether either has been set.
    own, config = vars(model), {}
    if output := own.get("_sklearn_output_config"):
        config["output"] = output["transform"]
    if "_metadata_request" in own:
        routing = model.get_metadata_routing()
        requests = {method: dict(getattr(routing, method).requests) for method in METHODS}
        config |= {method: aliases for method, aliases in requests.items() if aliases}
    return config


def restore(model: Any, config: dict[str, Any]) -> Any:
    for key, value in config.items():
        match value:
            case str() if key == "output" and value in OUTPUTS and hasattr(model, "set_output"):
                model.set_output(transform=value)
            case dict() if key in METHODS and hasattr(model, setter := f"set_{key}_request"):
                with config_context(enable_metadata_routing=True):
                    getattr(model, setter)(**value)
            case _:
                raise ValueError(f"{key!s:.60} cannot be set to {value!r:.60}.")
    return model
