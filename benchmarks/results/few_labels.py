import numpy as np

from fastnn import RBM, DeepClassifier

from . import COMMON, Split, percent_wrong, run

PER_CLASS, DRAWS = 100, 3


def experiment(data: Split) -> list[list[str]]:
    """1,000 labels, with and without pre-training on all the rows. Each draw picks its own."""
    errors = []
    for seed in range(DRAWS):
        rng, settings = np.random.default_rng(seed), COMMON | {"random_state": seed}
        rows = np.ravel(
            [rng.permutation(np.flatnonzero(data.y == c))[:PER_CLASS] for c in range(10)]
        )
        X, y = data.X[rows], data.y[rows]
        plain = DeepClassifier((500, 500), **settings).fit(X, y)
        pretrained = DeepClassifier((500, 500), pretrain=RBM(max_iter=15), **settings)
        pretrained.fit(X, y, X_unlabeled=data.X)
        errors.append([percent_wrong(model, data) for model in (pretrained, plain)])
    named = [*enumerate(errors, 1), ("Mean", np.mean(errors, axis=0))]
    return [
        ["Draw", "Pre-trained, %", "Not, %", "Fewer errors"],
        *([str(name), f"{a:.2f}", f"{b:.2f}", f"{1 - a / b:.0%}"] for name, (a, b) in named),
    ]


if __name__ == "__main__":
    run(experiment)
