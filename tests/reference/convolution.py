"""The three linear maps of convolution, and pooling, on (n, height, width, channels) arrays."""

import numpy as np
from scipy.special import logsumexp, softmax


def _windows(x, size, stride, padding):
    """(n, rows, columns, filter height, filter width, channels)."""
    padded = np.pad(x, ((0, 0), (padding[0],) * 2, (padding[1],) * 2, (0, 0)))
    every = np.lib.stride_tricks.sliding_window_view(padded, size, axis=(1, 2))
    return np.moveaxis(every[:, :: stride[0], :: stride[1]], 3, 5)


def up(x, W, stride=(1, 1), padding=(0, 0)):
    """W is (filters, height, width, channels)."""
    return np.tensordot(_windows(x, W.shape[1:3], stride, padding), W, ((3, 4, 5), (1, 2, 3)))


def outer(x, h, size, stride=(1, 1), padding=(0, 0)):
    return np.tensordot(h, _windows(x, size, stride, padding), ((0, 1, 2), (0, 1, 2)))


def down(h, W, shape, stride=(1, 1), padding=(0, 0)):
    image = np.zeros((len(h), shape[0] + 2 * padding[0], shape[1] + 2 * padding[1], shape[2]))
    for a, b in np.ndindex(W.shape[1:3]):
        image[:, a :: stride[0], b :: stride[1]][:, : h.shape[1], : h.shape[2]] += h @ W[:, a, b]
    return image[:, padding[0] : padding[0] + shape[0], padding[1] : padding[1] + shape[1]]


def blocks(a, pool):
    """(n, rows, columns, filters, places in a block). What fills no block is left out."""
    n, rows, columns, k = len(a), a.shape[1] // pool[0], a.shape[2] // pool[1], a.shape[3]
    cut = a[:, : rows * pool[0], : columns * pool[1]].reshape(n, rows, pool[0], columns, pool[1], k)
    return cut.transpose(0, 1, 3, 5, 2, 4).reshape(n, rows, columns, k, -1)


def from_blocks(values, pool, shape):
    """The inverse, with zeros for what was left out."""
    n, rows, columns, k, _ = values.shape
    own = values.reshape(n, rows, columns, k, *pool).transpose(0, 1, 4, 2, 5, 3)
    full = np.zeros(shape)
    full[:, : rows * pool[0], : columns * pool[1]] = own.reshape(n, rows * pool[0], -1, k)
    return full


def unpool(values, winners, pool, shape):
    chosen = winners[..., None] == np.arange(pool[0] * pool[1])
    return from_blocks(values[..., None] * chosen, pool, shape)


def soft_pool(sums, draws):
    """For sums in blocks."""
    reached = softmax(sums, axis=-1).cumsum(axis=-1)
    return logsumexp(sums, axis=-1), (reached[..., :-1] <= draws[..., None]).sum(axis=-1)


def network(x, coefs, intercepts, layers, activation=lambda a: np.maximum(a, 0)):
    """`layers` has (size, pool, stride, padding) for each of the first, all as pairs."""
    for i, (W, b) in enumerate(zip(coefs, intercepts, strict=True)):
        if i < len(layers):
            size, pool, stride, padding = layers[i]
            sums = up(x, W.T.reshape(len(b), *size, -1), stride, padding) + b
            x = blocks(sums, pool).max(axis=-1)
        else:
            x = x.reshape(len(x), -1) @ W + b
        x = activation(x) if i + 1 < len(coefs) else x
    return x
