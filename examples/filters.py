"""A convolutional RBM learns edges from two photographs. Saves filters.png."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_laplace
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

from fastnn import Conv, GaussianRBM, plot

# Without a filter that whitens them, the smooth parts of the photographs would take all the units.
photographs = [gaussian_laplace(own.mean(axis=2), 0.7) for own in load_sample_images().images]
crops = np.vstack(
    [
        extract_patches_2d(own / own.std(), (32, 32), max_patches=800, random_state=0)
        for own in photographs
    ]
)
machine = GaussianRBM(Conv(24, 9, pool=2, padding="same"), random_state=0).fit(crops)

figure, ax = plt.subplots(figsize=(6, 2.7), layout="constrained")
plot.filters(machine, n_columns=8, ax=ax)
figure.savefig("filters.png")
