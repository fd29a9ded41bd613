from fastnn import RBM

from . import COMMON, Split, binarized, run, timed

ANNEALING = {"n_chains": 100, "n_steps": 100_000}


def experiment(data: Split) -> list[list[str]]:
    """The log-likelihood of an RBM with 500 hidden units, on pixels binarised by sampling."""
    rbm = RBM(500, k=3, learning_rate=0.2, max_iter=150, binarize=True, **COMMON)
    rows = [["", "Log-likelihood", "Seconds"], ["Training", "", timed(rbm.fit, data.X)[1]]]
    V = binarized(data.X_scored)
    for name, method, starts in ("AIS", "ais", None), ("Reverse AIS", "reverse_ais", V):
        log_z, seconds = timed(rbm.log_partition, method, starts, **ANNEALING)
        rows.append(
            [name, f"{rbm.score_samples(V, log_z).mean():.2f} ± {log_z.error:.2f}", seconds]
        )
    return rows


if __name__ == "__main__":
    run(experiment)
