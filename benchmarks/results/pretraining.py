from fastnn import RBM, AutoEncoder, DeepClassifier

from . import COMMON, Split, percent_wrong, run, timed

STARTS = {
    "RBMs": {"pretrain": RBM(learning_rate=0.3, max_iter=20)},
    "Denoising auto-encoders": {
        "pretrain": AutoEncoder(
            noise="masking",
            noise_level=0.5,
            sparsity=0.1,
            sparsity_target=0.1,
            learning_rate=0.005,
            max_iter=20,
        )
    },
    "Random weights": {"activation": "sigmoid"},
    "Random weights, and ReLU": {"activation": "relu"},
}


def experiment(data: Split) -> list[list[str]]:
    """One network, fine-tuned on all the labels from each kind of start."""
    rows = [["Start", "Error, %", "Seconds"]]
    for name, start in STARTS.items():
        model = DeepClassifier((1000, 1000), dropout=0.25, max_iter=20, **start, **COMMON)
        seconds = timed(model.fit, data.X, data.y)[1]
        rows.append([name, f"{percent_wrong(model, data):.2f}", seconds])
    return rows


if __name__ == "__main__":
    run(experiment)
