"""Sparse coding and predictive sparse decomposition on bare arrays."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastnn._base.tables import dense, require_memory
from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._kernels.arrays import finite_range
from fastnn._kernels.cuda.arrays import DeviceArray
from fastnn._rules.settings import check_settings
from fastnn._rules.sparse import CODE_TOL, PredictiveSparseDecomposition, encode_exactly, rows_of
from fastnn.kernels._arguments import (
    Placement,
    float_dtype,
    matrix_shape,
    require_features,
    require_shape,
)
from fastnn.kernels._trainer import Trainer
from fastnn.kernels._training import BoundRule


def sparse_code(
    X: Any,
    dictionary: Any,
    alpha: float,
    *,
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
    check_settings(alpha=alpha, beta=beta, tol=tol)
    placement = Placement(backend, n_threads)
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
    problem = inputs["dictionary"], alpha, beta, predict, max(-low, high) * n_features**0.5
    return result.deliver(encode_exactly(engine, Feed.of(inputs["X"]), *problem, tol))


def psd_train(
    X: Any,
    dictionary: Array,
    W: Array,
    bias: Array,
    gain: Array,
    *,
    alpha: float,
    beta: float = 0.0,
    learning_rate: float,
    batch_size: int,
    seed: int,
    epochs: int = 1,
    shuffle: bool = True,
    first_step: int = 0,
    out: Array | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Array:
    """Train a predictive sparse decomposition in place, by plain SGD.

    Each step finds the batch's `sparse_code`, moves the dictionary toward the data and its atoms
    back to unit length, and moves the encoder ``gain * tanh(x @ W.T + bias)`` toward the codes.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, features)
    dictionary, W : ndarrays of shape (atoms, features)
    bias, gain : ndarrays of shape (atoms,)
        All four are updated in place; all float32 or all float64.
    alpha, beta : float
        As in `sparse_code`.
    learning_rate, batch_size, seed, epochs, shuffle, first_step, out
        As in `cd_k`.
    check_input, backend, n_threads
        See `fastnn.kernels`.

    Returns
    -------
    ndarray of shape (epochs,)
        The mean of the cost that `sparse_code` minimises.
    """
    learner = _learner(
        dictionary, W, bias, gain, alpha, beta, check_input, Placement(backend, n_threads)
    )
    return learner.train(X, learning_rate, batch_size, seed, epochs, shuffle, first_step, out)


def psd_gradients(
    X: Any,
    dictionary: Array,
    W: Array,
    bias: Array,
    gain: Array,
    *,
    alpha: float,
    beta: float = 0.0,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> tuple[float, tuple[Array, Array, Array, Array]]:
    """The cost of `psd_train` on one batch, and the gradients that it would subtract.

    The parameters are as there, and none is changed. The encoder's three gradients are those of
    the cost divided by `beta`.
    """
    settings = alpha, beta, check_input, Placement(backend, n_threads)
    cost, found = _learner(dictionary, W, bias, gain, *settings, in_place=False).gradients(X, 0, 0)
    return cost, (found["dictionary"], found["weights"].T, found["bias"], found["gain"])


def prepare_psd(
    dictionary: Array,
    W: Array,
    bias: Array,
    gain: Array,
    *,
    alpha: float,
    beta: float = 0.0,
    batch_size: int,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Trainer:
    """A `Trainer` that makes the updates of `psd_train` one batch at a time.

    The parameters are as there, but `batch_size` is the most rows that a step may be given.
    """
    placement = Placement(backend, n_threads)
    make = partial(_learner, alpha=alpha, beta=beta, check_input=check_input, placement=placement)
    arrays = {"dictionary": dictionary, "W": W, "bias": bias, "gain": gain}
    return Trainer(make, arrays, batch_size, seed=0, first_step=0)


def _learner(
    dictionary: Array,
    W: Array,
    bias: Array,
    gain: Array,
    alpha: float,
    beta: float,
    check_input: bool,
    placement: Placement,
    in_place: bool = True,
) -> BoundRule:
    check_settings(alpha=alpha, beta=beta)
    arrays = placement.parameters(in_place, dictionary=dictionary, W=W, bias=bias, gain=gain)
    dictionary, W, bias, gain = arrays.values()
    atoms, n_features = matrix_shape(dictionary, "dictionary")
    require_shape(W, "W", (atoms, n_features))
    require_shape(bias, "bias", (atoms,))
    require_shape(gain, "gain", (atoms,))
    rule = PredictiveSparseDecomposition(dictionary, W, bias, gain, alpha, beta, normalize=in_place)
    return BoundRule(placement, rule, arrays, n_features, binary=False, check_input=check_input)
