"""Deep belief networks. Layers are (W, b) from the data up, and `top` is an RBM's (W, c, b)."""

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from . import boltzmann


def wake_sleep(x, labels, ups, downs, top, draws, is_real=False, **options):
    """Appendix B of Hinton, Osindero and Teh (2006). Gradients come as top, ups, downs."""
    wake = [x]
    for W, b in ups:
        wake.append(draws.bernoulli(expit(wake[-1] @ W + b)))
    loss, gradients, dream = boltzmann.contrastive_divergence(
        np.hstack([wake[-1], labels]), top, draws, n_classes=labels.shape[1], **options
    )
    sleep = [dream[:, : wake[-1].shape[1]]]
    normal = downs[0][0] if is_real else None
    for W, b in reversed(downs):
        u = sleep[0] @ W + b
        sleep.insert(0, u + draws.normal(u.shape) if W is normal else draws.bernoulli(expit(u)))
    for layers, causes, effects in (ups, sleep, sleep[1:]), (downs, wake[1:], wake):
        for (W, b), cause, effect in zip(layers, causes, effects, strict=False):
            u = cause @ W + b
            error = (u if W is normal else expit(u)) - effect
            gradients += [cause.T @ error / len(error), error.mean(axis=0)]
    return loss + surprise(downs, wake[1:], wake, is_real), gradients, (wake, sleep)


def surprise(layers, causes, effects, is_real=False):
    """Minus the mean log-probability that the layers give their effects, but for a constant."""
    if is_real:
        error = causes[0] @ layers[0][0] + layers[0][1] - effects[0]
        return np.square(error).sum() / 2 / len(error) + surprise(
            layers[1:], causes[1:], effects[1:]
        )
    return -sum(
        np.sum(y * log_expit(x @ W + b) + (1 - y) * log_expit(-x @ W - b)) / len(x)
        for (W, b), x, y in zip(layers, causes, effects, strict=False)
    )


def log_joint(downs, top, n_classes=0):
    """log P(v, class): a row for each of the visible `states`, and a column per class."""
    H = boltzmann.states(top[0].shape[1] - n_classes)
    labels = np.eye(n_classes) if n_classes else np.empty((1, 0))
    rows = [np.hstack([H, np.tile(label, (len(H), 1))]) for label in labels]
    table = -np.transpose([boltzmann.free_energy(V, *top) for V in rows])
    table -= logsumexp(table)
    for W, b in reversed(downs):
        logits, H = H @ W + b, boltzmann.states(len(b))
        conditional = H @ log_expit(logits).T + (1 - H) @ log_expit(-logits).T
        table = logsumexp(conditional[:, :, None] + table, axis=1)
    return table
