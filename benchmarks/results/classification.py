from fastnn import RBMClassifier

from . import COMMON, Split, percent_wrong, run, timed


def experiment(data: Split) -> list[list[str]]:
    """The classification RBM's error, by default and with more units."""
    rows = [["Settings", "Error, %", "Seconds"]]
    for name, own in ("Default", {}), ("1,500 units", {"n_components": 1500, "max_iter": 30}):
        model, seconds = timed(RBMClassifier(**own, **COMMON).fit, data.X, data.y)
        rows.append([name, f"{percent_wrong(model, data):.2f}", seconds])
    return rows


if __name__ == "__main__":
    run(experiment)
