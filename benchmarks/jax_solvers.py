"""Whole-batch solvers as a practised user would write them, on JAX and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import nn
from jax.scipy.special import logsumexp
from scipy.linalg import blas, cho_factor, cho_solve
from scipy.optimize import minimize


def _mixture_logs(flat: jax.Array, design: jax.Array, y: jax.Array) -> jax.Array:
    table = flat.reshape(2 * len(design) + 1, -1).T
    gate, experts, log_scales = table[:, : len(design)], table[:, len(design) : -1], table[:, -1:]
    errors = (experts @ design - y) * jnp.exp(-log_scales)
    logs = nn.log_softmax(gate @ design, axis=0) - errors**2 / 2 - log_scales
    return logsumexp(logs, axis=0) - np.log(2 * np.pi) / 2


_mixture_loss = jax.jit(jax.value_and_grad(lambda *problem: -_mixture_logs(*problem).mean()))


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
    return -minimize(loss, start, jac=True, method="L-BFGS-B", callback=stop).fun


def fit_marquardt(X: np.ndarray, y: np.ndarray, width: int, n_iterations: int) -> float:
    """One tanh layer in float32, with Nielsen's damping. Returns the mean squared error."""
    rng, unit = np.random.default_rng(0), y.var()
    x = np.c_[(X - X.mean(axis=0)) / X.std(axis=0), np.ones(len(X))].astype("f4")
    y, cut = ((y - y.mean()) / y.std()).astype("f4"), x.shape[1] * width

    def forward(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        h = np.tanh(x @ w[:cut].reshape(-1, width))
        return h, h @ w[cut:-1] + w[-1] - y

    w = (rng.uniform(-1, 1, cut + width + 1) * np.sqrt(6 / (x.shape[1] + width))).astype("f4")
    (h, errors), J, damping = forward(w), np.ones((len(x), len(w)), "f4"), 0.0
    for _ in range(n_iterations):
        slopes = (1 - h * h) * w[cut:-1]
        np.multiply(x[:, :, None], slopes[:, None], out=J[:, :cut].reshape(len(x), -1, width))
        J[:, cut:-1] = h
        matrix, gradient = blas.ssyrk(1, J.T), errors @ J
        damping, growth = damping or 0.1 * matrix.diagonal().max(), 2
        while growth < 2**20:
            work = matrix + np.float32(damping) * np.eye(len(w), dtype="f4", order="F")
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
    return float(unit * np.square(errors).mean())


@jax.jit
def log_partition(W: jax.Array, c: jax.Array, b: jax.Array) -> jax.Array:
    """By every state of the hidden units, 4,096 at a time."""

    def part(numbers: jax.Array) -> jax.Array:
        h = (numbers[:, None] >> jnp.arange(len(c)) & 1).astype(W.dtype)
        return logsumexp(h @ c + nn.softplus(h @ W + b).sum(axis=1))

    return logsumexp(jax.lax.map(part, jnp.arange(2 ** len(c)).reshape(-1, 4096)))
