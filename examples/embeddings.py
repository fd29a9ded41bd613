"""Unseen digits in two dimensions, three ways. Saves embeddings.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

from fastnn import DeepAutoEncoder, SiameseNetwork

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
models = {
    "PCA": PCA(2),
    "DeepAutoEncoder, with no labels": DeepAutoEncoder((128, 64, 2), random_state=0),
    "SiameseNetwork, with them": SiameseNetwork((128, 64, 2), random_state=0),
}

figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
for ax, (title, model) in zip(axes, models.items(), strict=True):
    ax.scatter(*model.fit(X, y).transform(X_test).T, c=y_test, s=8, cmap="tab10")
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig("embeddings.png")
