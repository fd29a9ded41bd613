"""Sparse codes, as a non-negative least-squares problem."""

import numpy as np
from scipy.optimize import nnls


def lasso_cost(X, D, H, alpha, beta=0, predicted=0):
    X, D, H = (np.asarray(a, float) for a in (X, D, H))
    penalty = alpha * np.abs(H) + beta / 2 * np.square(H - predicted)
    return np.square(H @ D - X).sum(axis=1) / 2 + penalty.sum(axis=1)


def lasso(X, D, alpha, beta=0, predicted=0):
    """The dual projects x onto |D r| <= alpha: Lawson and Hanson's least-distance problem."""
    atoms = len(D)
    D = np.hstack([D, np.sqrt(beta) * np.eye(atoms)]).astype(float)
    X = np.hstack([X, np.sqrt(beta) * np.broadcast_to(predicted, (len(X), atoms))]).astype(float)
    both, codes = np.vstack([D, -D]), []
    for x in X:
        unit = np.linalg.norm(x) or 1
        excess = (both @ x - alpha) / unit
        u, _ = nnls(np.vstack([both.T, excess]), np.eye(len(x) + 1)[-1], maxiter=100 * atoms)
        codes.append(unit * (u[:atoms] - u[atoms:]) / (1 - excess @ u))
    return np.array(codes)


def shrink(u, threshold, positive=False):
    return (
        np.maximum(u - threshold, 0)
        if positive
        else np.sign(u) * np.maximum(np.abs(u) - threshold, 0)
    )


def follow_statistics(D, products, targets, age, H, X):
    """A relaxed Jacobi step on the fading least squares, and then unit lengths."""
    kept = 1 - 20 / (age + 1)
    A, B = kept * products + H.T @ H / len(X), kept * targets + H.T @ X / len(X)
    D = D + 1.8 * (B - A @ D) / np.abs(A).sum(axis=1, keepdims=True)
    return D / np.linalg.norm(D, axis=1, keepdims=True)
