"""The random numbers that docs/algorithms.md defines."""

import math

import numpy as np

WORD = 0xFFFFFFFF


def philox(counter, key):
    c0, c1, c2, c3 = (np.asarray(word, np.uint64) for word in np.broadcast_arrays(*counter))
    k0, k1 = key
    for _ in range(10):
        first, second = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (
            (second >> 32) ^ c1 ^ k0,
            second & WORD,
            (first >> 32) ^ c3 ^ k1,
            first & WORD,
        )
        k0, k1 = (k0 + 0x9E3779B9) & WORD, (k1 + 0xBB67AE85) & WORD
    return c0, c1, c2, c3


def words(seed, step, stream, group, column):
    return philox((column, group, stream, step & WORD), (seed & WORD, (seed >> 32) ^ (step >> 32)))


class Draws:
    """One step's streams, handed out in order."""

    def __init__(self, seed, step):
        self.seed, self.step, self.stream = seed, step, 0
        self.closest_call = np.inf

    def uniform(self, shape):
        self.stream += 1
        row, column = np.indices(shape)
        word = np.choose(row % 4, words(self.seed, self.step, self.stream, row // 4, column))
        return ((word >> 9) + 0.5) / 2**23

    def long_uniform(self, shape):
        """What thresholds are compared with: 16 bits from half a word, and then a `uniform`."""
        rest, (row, column) = self.uniform(shape), np.indices(shape)
        four = words(self.seed, self.step, self.stream, row // 4, 2**31 + column // 2)
        word = np.choose(row % 4, four)
        return (np.where(column % 2, word >> 16, word & 0xFFFF) + rest) / 2**16

    def normal(self, shape):
        u = self.uniform((shape[0] + shape[0] % 2, shape[1]))
        radius, angle = np.sqrt(-2 * np.log(u[::2])), 2 * np.pi * u[1::2]
        pairs = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
        return pairs.reshape(u.shape)[: shape[0]]

    def bernoulli(self, p):
        u = self.long_uniform(p.shape)
        self.closest_call = min(self.closest_call, np.abs(u - p).min())
        return (u < p).astype(float)


def permutation(n, seed, step):
    keys = [int(word) for word in words(seed, step, 0, 0, 0)]
    height = math.isqrt(n) + 1
    width = math.ceil(n / height)

    def offset(value, key, modulus):
        mixed = (value ^ key) * 0xD2511F53 & WORD
        return ((mixed ^ mixed >> 16) * 0xCD9E8D57 & WORD) * modulus >> 32

    def image(position):
        y, x = divmod(position, width)
        for y_key, x_key in keys[:2], keys[2:]:
            y = (y + offset(x, y_key, height)) % height
            x = (x + offset(y, x_key, width)) % width
        return y * width + x if y * width + x < n else image(y * width + x)

    return np.array([image(position) for position in range(n)])


def batches(n, batch_size, seed, epochs, shuffle=True, first_step=0):
    """Yield each step's epoch, rows and random numbers."""
    count = math.ceil(n / batch_size)
    for epoch in range(epochs):
        start = first_step + epoch * count
        order = permutation(n, seed, start) if shuffle else np.arange(n)
        for number, rows in enumerate(np.array_split(order, count)):
            yield epoch, rows, Draws(seed, start + number)
