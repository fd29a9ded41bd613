import numpy as np
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.metrics import roc_curve
from sklearn.neighbors import KNeighborsClassifier

from fastnn import AutoEncoder, DeepAutoEncoder, SiameseNetwork

from .. import datasets
from . import COMMON, Split, run, timed
from .convolution import clothes


def neighbours(model, data: Split) -> str:
    classifier = KNeighborsClassifier(10).fit(model.transform(data.X), data.y)
    return (
        f"{classifier.score(model.transform(data.X_scored), data.y_scored):.1%} by ten neighbours"
    )


def squared_error(model, data: Split) -> str:
    errors = model.inverse_transform(model.transform(data.X_scored)) - data.X_scored
    return f"squared error {np.square(errors).sum(axis=1).mean():.2f}"


def pairs(model, data: Split) -> str:
    """All pairs of 5,000 rows. Like and unlike ones count for half each."""
    is_near = pdist(model.transform(data.X_scored[::2])) < model.margin / 2
    is_like = pdist(data.y_scored[::2, None]) == 0
    return f"{(is_near[is_like].mean() + 1 - is_near[~is_like].mean()) / 2:.1%} of pairs"


def speakers(model: SiameseNetwork | None) -> list[str]:
    """Trained on the words 0 to 4, and scored on pairs of two others, from the first ten takes."""
    spoken, seconds = datasets.generative("spoken_digits"), "0"
    codes, sizes, speaker, digit = (
        spoken[name] for name in ("frames", "length", "speaker", "digit")
    )
    codes, groups = np.float32(codes), np.arange(len(sizes)).repeat(sizes)
    if model:
        rows = digit[groups] < 5
        seconds = timed(model.fit, codes[rows], speaker[groups][rows], groups[rows])[1]
        codes = model.transform(codes)
    means, scored = (
        np.add.reduceat(codes, sizes.cumsum() - sizes) / sizes[:, None],
        (digit > 4) & (spoken["take"] < 10),
    )
    counts, voices = (
        pdist(digit[scored, None]) > 0,
        np.unique(speaker[scored], return_inverse=True)[1],
    )
    false, true, _ = roc_curve((pdist(voices[:, None]) == 0)[counts], -pdist(means[scored])[counts])
    return [f"equal error rate {false[np.abs(false + true - 1).argmin()]:.1%}", seconds]


def experiment(data: Split) -> list[list[str]]:
    """Narrow codes of Fashion-MNIST and MNIST, and embeddings of digits and of voices."""
    rows, fashion = [["Data", "Model", "Result", "Seconds"]], clothes(data)
    for name, own, model, measure in [
        ("Fashion-MNIST", fashion, PCA(2), neighbours),
        ("Fashion-MNIST", fashion, AutoEncoder(2), neighbours),
        ("Fashion-MNIST", fashion, DeepAutoEncoder((256, 128, 2)), neighbours),
        ("Fashion-MNIST", fashion, DeepAutoEncoder((256, 128, 32), code="binary"), neighbours),
        ("MNIST", data, PCA(30), squared_error),
        ("MNIST", data, DeepAutoEncoder((1000, 500, 250, 30), max_iter=30), squared_error),
        ("MNIST", data, SiameseNetwork(), pairs),
    ]:
        title = " ".join(repr(model).split())
        seconds = timed(
            model.set_params(**{} if isinstance(model, PCA) else COMMON).fit, own.X, own.y
        )[1]
        rows.append([name, f"`{title}`", measure(model, own), seconds])
    rows.append(["Spoken digits", "None: the mean frame", *speakers(None)])
    for share in 0.0, 0.2:
        model = SiameseNetwork(reconstruction=share, **COMMON)
        rows.append(
            ["Spoken digits", f"`SiameseNetwork(reconstruction={share})`", *speakers(model)]
        )
    return rows


if __name__ == "__main__":
    run(experiment)
