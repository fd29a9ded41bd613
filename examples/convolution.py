"""A convolutional network learns from digits that are bent anew. Saves convolution.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from fastnn import Conv, DeepClassifier, ElasticDistortion, plot

digits = load_digits()
X, y, bend = digits.images, digits.target, ElasticDistortion((8, 8))
layers = Conv(16, 3, padding="same"), Conv(16, 3, pool=2)
network = DeepClassifier(layers, distort=bend, max_iter=20, random_state=0).fit(X[:1200], y[:1200])

figure, (left, right) = plt.subplots(1, 2, figsize=(7, 3.4), layout="constrained")
bent = bend(digits.data[:5].repeat(5, axis=0), 0).reshape(5, 5, 8, 8)
bent = np.pad(bent, ((0, 0), (0, 0), (1, 1), (1, 1)))
left.imshow(np.block([[*row] for row in bent]), cmap="gray_r")
left.set(title="Five digits, each bent five ways", xticks=[], yticks=[])
plot.filters(network, ax=right)
right.set_title(f"Its first filters. Accuracy: {network.score(X[1200:], y[1200:]):.0%}")
figure.savefig("convolution.png")
