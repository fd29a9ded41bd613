"""What a denoising auto-encoder and an RBM learn from 8 × 8 digits. Saves digits.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from fastnn import RBM, AutoEncoder, plot

X = load_digits().data / 16
encoder = AutoEncoder(36, noise="masking", max_iter=40, random_state=0).fit(X[10:])
rbm = RBM(100, max_iter=150, random_state=0).fit(X > 0.5)

figure, axes = plt.subplot_mosaic(
    [["filters", "decoded", "samples"], ["filters", "loss", "samples"]],
    figsize=(10, 3.4),
    height_ratios=[1, 2],
    layout="constrained",
)
plot.filters(encoder, ax=axes["filters"]).set_title("An auto-encoder's filters")
plot.reconstructions(encoder, X, 8, cmap="gray_r", ax=axes["decoded"])  # rows that it has not seen
plot.learning_curves(encoder, ax=axes["loss"])
plot.samples(rbm, random_state=0, cmap="gray_r", ax=axes["samples"]).set_title("An RBM's samples")
figure.savefig("digits.png")
