"""A dictionary learned from a noisy photograph cleans it. Saves denoising.png."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.fft import idctn
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

from fastnn import PSD, kernels

SIGMA = 25
photo = load_sample_image("china.jpg").mean(axis=2)[60:260, 100:300]
noisy = photo + np.random.default_rng(0).normal(0, SIGMA, photo.shape)
patches = extract_patches_2d(noisy, (8, 8)).reshape(-1, 64)
means = patches.mean(axis=1, keepdims=True)
X, bound = patches - means, 0.85 * 64 * SIGMA**2  # a little under the noise of a patch

model = PSD(max_error=bound, random_state=0).fit(X)
cosines = idctn(np.eye(64).reshape(64, 8, 8), axes=(1, 2), norm="ortho").reshape(64, 64)
cleaned = {
    "Cosines (DCT)": kernels.sparse_code(X, cosines, max_error=bound) @ cosines,
    "Learned atoms": model.inverse_transform(model.exact_codes(X)),
}
images = {"Noisy": noisy} | {
    name: reconstruct_from_patches_2d((rows + means).reshape(-1, 8, 8), photo.shape)
    for name, rows in cleaned.items()
}

figure, axes = plt.subplots(1, 3, figsize=(9, 3.3), layout="constrained")
for ax, (name, image) in zip(axes, images.items(), strict=True):
    error = np.square(image.clip(0, 255) - photo).mean()
    ax.imshow(image, cmap="gray", vmin=0, vmax=255)
    ax.set(title=f"{name}, {10 * np.log10(255**2 / error):.1f} dB", xticks=[], yticks=[])
figure.savefig("denoising.png")
