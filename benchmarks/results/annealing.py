from fastnn import RBM

from . import COMMON, Split, binarized, run, timed


def experiment(data: Split) -> list[list[str]]:
    """Annealing with its defaults, against the exact partition function of 20 hidden units."""
    rbm, V = RBM(20, binarize=True, **COMMON).fit(data.X), binarized(data.X_scored)
    rows = [["Method", "log Z", "Seconds"]]
    for method, starts in ("exact", None), ("ais", None), ("reverse_ais", V):
        (value, error), seconds = timed(rbm.log_partition, method, starts)
        rows.append([method, f"{value:.3f} ± {error:.3f}", seconds])
    return rows


if __name__ == "__main__":
    run(experiment)
