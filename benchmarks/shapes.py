"""Generated clusterings, each a family from which a seed draws one set. Label 0 is noise."""

from collections.abc import Iterator

import numpy as np
from sklearn import datasets

Labelled = tuple[np.ndarray, np.ndarray]


def _together(*clusters: np.ndarray) -> Labelled:
    return np.vstack(clusters), np.repeat(np.arange(len(clusters)) + 1, [*map(len, clusters)])


def _from_one(X: np.ndarray, y: np.ndarray) -> Labelled:
    return X, y + 1


class _Maker:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def blob(self, n: int, centre, spread: float = 1.0) -> np.ndarray:
        return self.rng.normal(centre, spread, (n, len(centre)))

    def ring(self, n: int, outer: float, inner: float = 0.0) -> np.ndarray:
        radius = np.sqrt(self.rng.uniform(inner**2, outer**2, n))
        return _polar(radius, self.rng.uniform(0, 2 * np.pi, n))

    def bar(self, n: int, length: float, y: float, spread: float) -> np.ndarray:
        return np.c_[self.rng.uniform(0, length, n), np.full(n, y)] + self.blob(n, (0, 0), spread)

    def spirals(self, places: np.ndarray, arms: int, turns: float, noise: float) -> Labelled:
        radius = 2 * np.pi * (0.25 + turns * places)
        curves = [_polar(radius, radius + 2 * np.pi * arm / arms) for arm in range(arms)]
        return _together(*(curve + self.blob(len(curve), (0, 0), noise) for curve in curves))

    def with_noise(self, n: int, X: np.ndarray, y: np.ndarray) -> Labelled:
        noise = self.rng.uniform(X.min(axis=0), X.max(axis=0), (n, X.shape[1]))
        return np.vstack([X, noise]), np.r_[y, np.zeros(n, int)]


def _polar(radius: np.ndarray, angle: np.ndarray) -> np.ndarray:
    return np.c_[radius * np.cos(angle), radius * np.sin(angle)]


def generated(seed: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    make = _Maker(seed)
    rng, blob, ring, bar = make.rng, make.blob, make.ring, make.bar
    corners, triangle = [(3, 3), (-3, 3), (3, -3), (-3, -3)], [(0, 0), (8, 0), (4, 7)]
    lattice = 5 * np.indices((4, 4)).reshape(2, -1).T + rng.uniform(-0.7, 0.7, (16, 2))
    specks = [blob(rng.integers(3, 6), corner, 0.06) for corner in corners]

    yield (
        "two spirals, 3 turns",
        *make.spirals(np.linspace(0, 1, rng.integers(150, 250)), 2, 3, 0.02),
    )
    yield "two spirals, 5 turns", *make.spirals(np.sqrt(np.linspace(0, 1, 500)), 2, 5, 0.1)
    yield "two random spirals", *make.spirals(np.sqrt(rng.random(700)), 2, 2, 0.2)
    yield "ring and tiny groups", *_together(ring(350, 0.6), ring(400, 2, 1.4), *specks)
    yield "rings in noise", *make.with_noise(80, *_together(ring(400, 2, 1.7), ring(600, 5, 4.6)))
    yield "core and halo", *_together(ring(300, 1), ring(300, 6, 2))
    yield "moons", *_from_one(*datasets.make_moons(600, noise=0.09, random_state=seed))
    yield "stripes", *_together(*(bar(400, 12, y, 0.13) for y in range(3)))
    yield (
        "bar and blobs",
        *_together(bar(900, 30, 0, 0.3), blob(80, (15, 3.5), 0.5), blob(150, (34, 0), 0.7)),
    )
    yield (
        "unequal sizes",
        *_together(blob(1500, (0, 0), 2), blob(100, (9, 0), 0.6), blob(40, (0, 9), 0.5)),
    )
    yield "two touching blobs", *_together(blob(400, (0, 0)), blob(400, (4.5, 0)))
    yield "sixteen touching blobs", *_together(*(blob(120, centre) for centre in lattice))
    yield "heavy tails", *_together(*(rng.standard_t(3, (300, 2)) + c for c in triangle))
    yield (
        "Cauchy tails",
        *_together(*(rng.standard_cauchy((300, 2)) + 1.5 * np.array(c) for c in triangle)),
    )
    yield "rounded to whole units", *_together(*(blob(1000, centre).round() for centre in triangle))
    wide = datasets.make_blobs(800, 10, centers=5, cluster_std=4, random_state=seed)
    yield "overlap in 10 dimensions", *_from_one(*wide)
