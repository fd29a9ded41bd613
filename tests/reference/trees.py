"""Chen's Algorithm 28.8, a row at a time, with both branches starting from the parent's credit."""

import numpy as np


def credits(x, children, normals, offsets, half_widths, node=0, alpha=1.0):
    """The credit of each terminal node that x reaches."""
    left, right = children[node]
    if left < 0:
        return {node: alpha}
    tree = children, normals, offsets, half_widths
    p, tau = np.dot(normals[node], x) - offsets[node], half_widths[node]
    if p >= tau:
        return credits(x, *tree, right, alpha)
    if p <= -tau:
        return credits(x, *tree, left, alpha)
    on_left = credits(x, *tree, left, alpha * (tau - p) / (2 * tau))
    return on_left | credits(x, *tree, right, alpha * (tau + p) / (2 * tau))


def credit_table(X, children, normals, offsets, half_widths):
    """A row for each of X and a column for each terminal node."""
    terminals = [node for node, (left, _) in enumerate(children) if left < 0]
    found = [credits(x, children, normals, offsets, half_widths) for x in X]
    return np.array([[reached.get(node, 0.0) for node in terminals] for reached in found])
