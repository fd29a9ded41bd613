"""A product of experts widens its intervals when a sensor is missing. Saves views.png."""

import matplotlib.pyplot as plt
import numpy as np

from fastnn import ProductOfExpertsRegressor

rng = np.random.default_rng(0)
y = 3 * np.sin(np.arange(3100) / 12)
X = y[:, None] + rng.normal(0, [0.2, 1], (len(y), 2))  # a good sensor and a poor one
model = ProductOfExpertsRegressor([[0], [1]], random_state=0).fit(X[:3000], y[:3000])

later = X[3000:].copy()
later[40:70, 0] = np.nan
figure, ax = plt.subplots(figsize=(7, 3), layout="constrained")
ax.fill_between(range(100), *model.predict_interval(later), alpha=0.3, label="90% interval")
ax.plot(y[3000:], "k", label="truth")
ax.set_title("From 40 to 70 the good sensor is missing")
ax.legend()
figure.savefig("views.png")
