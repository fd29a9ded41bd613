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
