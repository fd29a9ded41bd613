"""Sparse coding finds edges in patches of two photographs. Saves sparse_coding.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

from fastnn import PSD, plot

photos = [image.mean(axis=2) / 255 for image in load_sample_images().images]
patches = [extract_patches_2d(p, (12, 12), max_patches=10_000, random_state=0) for p in photos]
X = np.concatenate(patches).reshape(-1, 144)
X -= X.mean(axis=1, keepdims=True)
X /= X.std(axis=1, keepdims=True) + 0.05  # or the busiest patches would take all the atoms

model = PSD(96, max_iter=5, random_state=0).fit(X)

figure, ax = plt.subplots(figsize=(8, 3.35), layout="constrained")
plot.filters(model, 96, n_columns=16, ax=ax).set_title("PSD's dictionary for 12 × 12 patches")
figure.savefig("sparse_coding.png")
