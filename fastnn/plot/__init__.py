"""Pictures of fitted models. Each function draws on `ax`, or on new axes, and returns them."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "fastnn.plot needs matplotlib. Install the `plot` extra: pip install '.[plot]' in a clone."
    ) from error

from fastnn.plot._categories import couplings, unit_weights
from fastnn.plot._curves import learning_curves
from fastnn.plot._dendrogram import dendrogram
from fastnn.plot._fidelity import moments, principal_components
from fastnn.plot._gates import gate_regions
from fastnn.plot._images import filters, reconstructions, samples
from fastnn.plot._layers import layer_graph

__all__ = [
    "couplings",
    "dendrogram",
    "filters",
    "gate_regions",
    "layer_graph",
    "learning_curves",
    "moments",
    "principal_components",
    "reconstructions",
    "samples",
    "unit_weights",
]
