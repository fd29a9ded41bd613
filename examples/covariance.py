"""Three densities of points whose spread varies. Saves covariance.png."""

import matplotlib.pyplot as plt
import numpy as np

from fastnn import CovarianceRBM, ProductOfStudentT, SpikeSlabRBM

rng = np.random.default_rng(0)
spreads = np.array([[0.2, 0.2], [2, 0.3], [0.3, 2], [1.5, 1.5]])[rng.integers(4, size=3000)]
X, X_test = np.split(rng.normal(0, spreads) @ [[1, 0.5], [0, 1]], [2000])
side = np.linspace(-5, 5, 120)
grid = np.dstack(np.meshgrid(side, side)).reshape(-1, 2)

figure, axes = plt.subplots(1, 3, figsize=(10, 3.5), layout="constrained")
for ax, kind in zip(axes, (ProductOfStudentT, SpikeSlabRBM, CovarianceRBM), strict=True):
    model = kind(max_iter=50, random_state=0).fit(X)
    ax.scatter(*X_test.T, s=2, c="grey")
    ax.contour(side, side, model.score_samples(grid).reshape(120, 120), range(-7, 0))
    ax.set(title=f"{kind.__name__}: {model.score(X_test):.2f}", xlim=(-5, 5), ylim=(-5, 5))
figure.savefig("covariance.png")
