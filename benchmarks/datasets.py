"""The benchmarks' inputs, read from the folder in ``FASTNN_DATA`` or else from OpenML."""

import gzip
import os
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import fetch_openml, load_sample_images
from sklearn.decomposition import PCA
from sklearn.feature_extraction.image import extract_patches_2d

MNIST_TRAINING_ROWS = 60_000
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")  # from dataset-fashion-mnist
PATCH_SHAPE = (12, 12)
TRAINING_PATCHES = 20_480
HELD_OUT_PATCHES = 20_000


def _local_file(name: str) -> Path | None:
    folder = os.environ.get("FASTNN_DATA")
    return Path(folder, name) if folder else None


@cache
def _mnist() -> tuple[np.ndarray, np.ndarray]:
    """Return all 70,000 images as rows of bytes, training set first, and their labels."""
    if path := _local_file("mnist/mnist.npz"):
        with np.load(path) as archive:
            images = np.concatenate([archive["x_train"], archive["x_test"]])
            labels = np.concatenate([archive["y_train"], archive["y_test"]])
    else:
        images, labels = fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False)
    return images.reshape(len(images), -1).astype(np.uint8), labels.astype(np.int64)


@cache
def _fashion() -> tuple[np.ndarray, np.ndarray]:
    """Likewise for Fashion-MNIST."""
    if not DEBIAN_FASHION.exists():
        images, labels = fetch_openml("Fashion-MNIST", version=1, return_X_y=True, as_frame=False)
        return images.astype(np.uint8), labels.astype(np.int64)

    def read(kind: str, header: int) -> np.ndarray:
        files = (DEBIAN_FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        return np.frombuffer(
            b"".join(gzip.decompress(f.read_bytes())[header:] for f in files), "u1"
        )

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8).astype(np.int64)


def _split(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pixels[:MNIST_TRAINING_ROWS], pixels[MNIST_TRAINING_ROWS:]


def grey_mnist() -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test images as float32 rows in [0, 1]."""
    return _split(_mnist()[0] / np.float32(255))


def binary_mnist() -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test images, thresholded at 127, as float32 rows."""
    return _split((_mnist()[0] > 127).astype(np.float32))


def grey_fashion() -> tuple[np.ndarray, np.ndarray]:
    return _split(_fashion()[0] / np.float32(255))


def binary_fashion() -> tuple[np.ndarray, np.ndarray]:
    return _split((_fashion()[0] > 127).astype(np.float32))


def fashion_labels() -> tuple[np.ndarray, np.ndarray]:
    return _split(_fashion()[1])


def mnist_labels() -> tuple[np.ndarray, np.ndarray]:
    """Return the digit that each training image shows, and each test image."""
    return _split(_mnist()[1])


def path_of(name: str) -> Path:
    if (path := _local_file(name)) is None:
        raise FileNotFoundError(
            f"Set FASTNN_DATA to a folder with {name}; see benchmarks/README.md."
        )
    return path


def _generative(name: str) -> dict[str, np.ndarray]:
    with np.load(path_of(f"generative/{name}.npz")) as archive:
        return dict(archive)


def ww() -> np.ndarray:
    """Return the aligned sequences of the WW domain, as codes from 0 to 20."""
    return _generative("ww")["x"]


def ww_weights() -> np.ndarray:
    """Return 1 over the number of sequences that agree with each at nine sites in ten."""
    return _generative("ww")["weight"]


def binary_rows(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test rows of a set in ``generative/``, as float32."""
    train, test = map(_generative(name).get, ("x_train", "x_test"))
    return tuple(own.reshape(len(own), -1).astype(np.float32) for own in (train, test))


def genomes() -> tuple[np.ndarray, np.ndarray]:
    """Return training and test haplotypes at 805 sites, about half of them on."""
    return binary_rows("genomes_805")


def table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the features of a CSV file in ``FASTNN_DATA``, and its last column as text."""
    cells = np.loadtxt(path_of(name), delimiter=",", skiprows=1, dtype=str, encoding="utf-8")
    return cells[:, :-1].astype(np.float64), cells[:, -1]


def diabetes() -> tuple[np.ndarray, np.ndarray]:
    """Return the Pima diabetes set: 768 x 8 unscaled float32 features, and labels 0 or 1."""
    if _local_file("tabular/diabetes.csv"):
        features, labels = table("tabular/diabetes.csv")
    else:
        features, labels = fetch_openml("diabetes", version=1, return_X_y=True, as_frame=False)
    return features.astype(np.float32), np.unique(labels, return_inverse=True)[1]


@cache
def image_patches() -> tuple[np.ndarray, np.ndarray]:
    """Return training and held-out patches of scikit-learn's two photographs.

    Each is a float32 row of grey levels with zero mean and unit norm.
    """
    greys = [photo.mean(axis=2) for photo in load_sample_images().images]
    patches = np.concatenate(
        [extract_patches_2d(g, PATCH_SHAPE, max_patches=25_000, random_state=0) for g in greys]
    )
    # Positions are drawn with replacement, and no patch should be in both sets.
    patches = unit_patches(np.unique(patches.reshape(len(patches), -1), axis=0))
    np.random.default_rng(0).shuffle(patches)
    return patches[:TRAINING_PATCHES], patches[-HELD_OUT_PATCHES:]


def unit_patches(patches: np.ndarray) -> np.ndarray:
    """Centre rows of grey levels in place, and return the textured ones with unit norm."""
    patches -= patches.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(patches, axis=1)
    textured = norms > 1  # a flat patch has no direction
    return (patches[textured] / norms[textured, None]).astype(np.float32)


def generative(name: str) -> dict[str, np.ndarray]:
    """One of the archives that benchmarks/README.md describes, which only ``FASTNN_DATA`` has."""
    if not (path := _local_file(f"generative/{name}.npz")):
        raise FileNotFoundError(f"Set FASTNN_DATA to a folder that has generative/{name}.npz.")
    return dict(np.load(path))


def whitened_crops(side: int, count: int, is_held_out: bool = False) -> np.ndarray:
    """Centred squares from the upper four fifths of the photographs, or else from the rest."""
    photographs = generative("whitened_images").values()
    parts = [np.split(own, [len(own) * 4 // 5])[is_held_out] for own in photographs]
    each = {"max_patches": -(-count // len(parts)), "random_state": 0}
    crops = np.concatenate([extract_patches_2d(own, (side, side), **each) for own in parts])
    crops = np.random.default_rng(0).permutation(crops)[:count].astype(np.float32)
    return crops - crops.mean(axis=(1, 2), keepdims=True)


def whitened_tiles(side: int = 6, n_components: int = 24) -> tuple[np.ndarray, np.ndarray]:
    """Tiles of photographs as whitened principal components: four fifths, and a fifth held out."""
    photographs = generative("whitened_images").values()
    tiles = [sliding_window_view(own, (side, side))[::side, ::side] for own in photographs]
    rows = np.vstack([own.reshape(-1, side * side) for own in tiles]).astype(np.float64)
    held, kept = np.split(np.random.default_rng(0).permutation(rows), [len(rows) // 5])
    pca = PCA(n_components, whiten=True).fit(kept)
    return pca.transform(kept), pca.transform(held)
