"""Whole-batch solvers as a practised user would write them, on JAX and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import nn
from jax.scipy.special import logsumexp
from scipy.linalg import blas, cho_factor, cho_solve
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController

POOLS = ThreadpoolController()


def lbfgs(loss, start: np.ndarray, **settings):
    """With one thread of BLAS, whose others would spin while JAX wants the cores."""
    with POOLS.limit(limits=1, user_api="blas"):
        return minimize(loss, start, jac=True, method="L-BFGS-B", **settings)


@jax.jit
def _mixture_loss(flat: jax.Array, design: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """And its gradient."""
    table = flat.reshape(2 * len(design) + 1, -1).T
    gate, experts, log_scales = table[:, : len(design)], table[:, len(design) : -1], table[:, -1:]
    errors = (experts @ design - y) * jnp.exp(-log_scales)
    shares = nn.log_softmax(gate @ design, axis=0)
    total = logsumexp(logs := shares - errors**2 / 2 - log_scales, axis=0)
    posterior = jnp.exp(logs - total)
    slopes = (
        (jnp.exp(shares) - posterior) @ design.T,
        (posterior * errors) @ design.T * jnp.exp(-log_scales),
        (posterior * (1 - errors**2)).sum(axis=1, keepdims=True),
    )
    return np.log(2 * np.pi) / 2 - total.mean(), jnp.hstack(slopes).T.ravel() / len(y)


def fit_mixture(X: np.ndarray, y: np.ndarray, n_experts: int, goal: float, seed: int) -> float:
    """Linear experts by L-BFGS, until the mean log-likelihood is `goal`. Returns that reached."""
    design = jnp.array(np.c_[(X - X.mean(axis=0)) / X.std(axis=0), np.ones(len(X))].T, "f4")
    targets, unit = jnp.array((y - y.mean()) / y.std(), "f4"), np.log(y.std())

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _mixture_loss(flat.astype("f4"), design, targets)
        return float(value) + unit, np.asarray(gradient, np.float64)

    def stop(intermediate_result) -> None:
        if -intermediate_result.fun >= goal:
            raise StopIteration

    start = np.random.default_rng(seed).normal(0, 0.1, (2 * len(design) + 1) * n_experts)
    return -lbfgs(loss, start, callback=stop).fun


def _for_outputs(gram: np.ndarray, pulls: np.ndarray, V: np.ndarray) -> tuple[np.ndarray, ...]:
    """The upper half of JᵀJ, and the gradient, from those of one output whose weights are 1.

    The Jacobians of the outputs differ only by their weights `V`, so one product serves them all.
    """
    (count, width), cut = V.shape, len(gram) - V.shape[1] - 1
    gains = np.tile(V, cut // width)
    matrix = np.zeros((cut + count * (width + 1),) * 2, "f4", order="F")
    np.multiply(gram[:cut, :cut], blas.sgemm(1, gains, gains, trans_a=True), out=matrix[:cut, :cut])
    matrix[:cut, cut:] = (gains.T[:, :, None] * gram[:cut, None, cut:]).reshape(cut, -1)
    matrix[cut:, cut:] = np.kron(np.eye(count), gram[cut:, cut:])
    return matrix, np.r_[(pulls[:, :cut] * gains).sum(axis=0), pulls[:, cut:].ravel()]


def fit_marquardt(X: np.ndarray, y: np.ndarray, width: int, n_iterations: int) -> float:
    """One tanh layer in float32, with Nielsen's damping. Returns the mean squared error."""
    rng, y = np.random.default_rng(0), y.reshape(len(X), -1).T
    x = np.c_[(X - X.mean(axis=0)) / X.std(axis=0), np.ones(len(X))].astype("f4")
    unit, cut = y.std(axis=1, keepdims=True), x.shape[1] * width
    y = ((y - y.mean(axis=1, keepdims=True)) / unit).astype("f4")

    def forward(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        h, top = np.tanh(x @ w[:cut].reshape(-1, width)), w[cut:].reshape(len(y), -1)
        return h, (top[:, :-1] @ h.T + top[:, -1:] - y).ravel()

    w = rng.uniform(-1, 1, cut + len(y) * (width + 1)) * np.sqrt(6 / (x.shape[1] + width))
    (h, errors), damping = forward(w := w.astype("f4")), 0.0
    J = np.ones((len(x), cut + width + 1), "f4")
    for _ in range(n_iterations):
        slopes = (1 - h * h) * w[cut:-1] if len(y) == 1 else 1 - h * h
        np.multiply(x[:, :, None], slopes[:, None], out=J[:, :cut].reshape(len(x), -1, width))
        J[:, cut:-1] = h
        matrix = blas.ssyrk(1, J.T)
        if len(y) == 1:
            gradient = errors @ J
        else:
            V = w[cut:].reshape(len(y), -1)[:, :-1]
            matrix, gradient = _for_outputs(matrix, errors.reshape(y.shape) @ J, V)
        damping, growth = damping or 0.1 * matrix.diagonal().max(), 2
        while growth < 2**20:
            work = matrix.copy(order="F")
            work.T.ravel()[:: len(w) + 1] += damping
            try:
                step = -cho_solve(cho_factor(work, overwrite_a=True, check_finite=False), gradient)
            except np.linalg.LinAlgError:
                step = 0 * w
            new_h, new_errors = forward(w + step)
            if (gain := errors @ errors - new_errors @ new_errors) > 0:
                kept = min(gain / (step @ (damping * step - gradient)), 1)
                damping *= max(1 - (2 * kept - 1) ** 3, 1 / 3)
                w, h, errors = w + step, new_h, new_errors
                break
            damping, growth = damping * growth, 2 * growth
    return float(np.square(unit * errors.reshape(y.shape)).mean())


@jax.jit
def log_partition(W: jax.Array, c: jax.Array, b: jax.Array) -> jax.Array:
    """By every state of the hidden units, 4,096 at a time."""

    def part(numbers: jax.Array) -> jax.Array:
        h = (numbers[:, None] >> jnp.arange(len(c)) & 1).astype(W.dtype)
        return logsumexp(h @ c + nn.softplus(h @ W + b).sum(axis=1))

    return logsumexp(jax.lax.map(part, jnp.arange(2 ** len(c)).reshape(-1, 4096)))
