"""Sparse coding on bare arrays."""

from __future__ import annotations

from typing import Any

from fastnn._base.masks import without_hidden
from fastnn._base.tables import dense, require_memory
from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._kernels.arrays import finite_range
from fastnn._kernels.cuda.arrays import DeviceArray
from fastnn._rules.settings import check_settings
from fastnn._rules.sparse.coding import CODE_TOL, Objective, encode_exactly, rows_of
from fastnn.kernels._arguments import (
    Placement,
    float_dtype,
    require_features,
    require_shape,
    takes_scalars,
)


@takes_scalars
def sparse_code(
    X: Any,
    dictionary: Any,
    alpha: float | None = None,
    *,
    max_error: float | None = None,
    positive: bool = False,
    mask: Any = None,
    beta: float = 0.0,
    predicted: Any = None,
    tol: float = CODE_TOL,
    out: Array | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Array:
    """For each row x, the h that minimises ½‖h D - x‖² + α‖h‖₁ + β/2 ‖h - predicted‖².

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, features)
    dictionary : array-like of shape (atoms, features)
        D. Its atoms need not have unit length or be independent.
    alpha, beta : float
        With ``beta=0`` this is the lasso. If alpha is too small beside the correlations for
        float32 to resolve, the work is done in float64.
    max_error : float
        In place of `alpha`: the code of least ‖h‖₁ with ‖h D - x‖² at most this, to within `tol`
        of it. A row that cannot come so near gets its least squares.
    positive : bool
        Whether no entry of a code may be negative.
    mask : booleans of shape (n, features) or (features,), optional
        False where an entry is missing. It adds nothing to the error, and X may hold NaN there.
    predicted : array-like of shape (n, atoms), optional
        Zero by default, which makes this the elastic net.
    tol : float
        Each row's cost is within a factor 1 + tol of its optimum, as long as alpha is above about
        1e-5 times the length of a row times that of an atom.
    out : ndarray of shape (n, atoms), optional
    check_input, backend, n_threads
        See `fastnn.kernels`.

    Returns
    -------
    ndarray of shape (n, atoms)
        In the dictionary's dtype, with exact zeros.
    """
    if (alpha is None) == (max_error is None):
        raise ValueError("Give either alpha or max_error.")
    check_settings(alpha=alpha or 0, max_error=max_error or 0)
    check_settings(beta=beta, positive=positive, tol=tol)
    objective = Objective(alpha or 0.0, beta, positive, max_error, tol)
    placement = Placement(backend, n_threads, arrays=(X, dictionary, predicted, out))
    if mask is not None:
        X, mask = without_hidden(placement.on_host(X, "X"), placement.on_host(mask, "mask"))
    inputs = {
        "X": placement.table(X),
        "dictionary": dense(placement.table(dictionary, "dictionary")),
    }
    atoms, n_features = inputs["dictionary"].shape
    shape = inputs["X"].shape[0], atoms
    require_features(inputs["X"], n_features)
    if predicted is not None:
        inputs["predicted"] = placement.table(predicted, "predicted")
        require_shape(inputs["predicted"], "predicted", shape)
    engine = placement.engine(float_dtype(inputs["dictionary"]))
    result = placement.out(out, shape, engine.dtype)
    if not isinstance(inputs["X"], DeviceArray):
        require_memory(engine.dtype.itemsize * atoms * (3 * atoms + shape[0]), f"Coding {shape}")
    for name in inputs.keys() - {"X"} if check_input else ():
        finite_range(inputs[name], name, n_threads=n_threads)
    low, high = finite_range(inputs["X"], n_threads=n_threads)  # the precision depends on it

    predict = rows_of(inputs["predicted"]) if predicted is not None and beta else None
    problem = inputs["dictionary"], objective, max(-low, high) * n_features**0.5
    return result.deliver(encode_exactly(engine, Feed.of(inputs["X"]), *problem, predict, mask))
