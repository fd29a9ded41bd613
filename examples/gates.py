"""How a mixture of experts and a self-generating tree divide their tasks. Saves gates.png."""

import matplotlib.pyplot as plt
import numpy as np

from fastnn import MixtureOfExpertsRegressor, SelfGeneratingClassifier, plot

rng = np.random.default_rng(0)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")

X = np.sort(rng.uniform(0, 3, (250, 1)), axis=0)
y = np.interp(X[:, 0], [0, 1, 2, 3], [0, 2, 0.5, 1]) + rng.normal(0, 0.1, 250)
mixture = MixtureOfExpertsRegressor(3, n_init=4, random_state=0).fit(X, y)
plot.gate_regions(mixture, X, y, ax=left).set_title("A mixture of three lines")
left.plot(X, mixture.predict(X), color="black", zorder=4)

radius, arm = np.linspace(0.1, 1, 400), np.arange(400) % 2
angle = np.pi * (2.5 * radius + arm)
X = radius[:, None] * np.c_[np.cos(angle), np.sin(angle)] + rng.normal(0, 0.015, (400, 2))
y = np.array(["one arm", "the other"])[arm]
tree = SelfGeneratingClassifier("linear", partition="som", overlap=0.15, random_state=0).fit(X, y)
plot.gate_regions(tree, X, y, ax=right).set_title("A tree of linear classifiers")

figure.savefig("gates.png")
