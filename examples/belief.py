"""A deep belief network draws the digits that it is asked for. Saves belief.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from fastnn import DeepBeliefNetwork, plot

X, y = load_digits(return_X_y=True)
network = DeepBeliefNetwork((128, 256), random_state=0).fit(X[:1500], y[:1500])

figure, ax = plt.subplots(figsize=(6, 4.4), layout="constrained")
wanted = np.repeat(range(10), 15)
options = {"n_steps": 100, "means": True, "random_state": 0}
plot.samples(network, y=wanted, n_columns=15, cmap="gray_r", ax=ax, **options)
ax.set_title(f"Drawn by class. It reads {network.score(X[1500:], y[1500:]):.0%} of unseen digits.")
figure.savefig("belief.png")
