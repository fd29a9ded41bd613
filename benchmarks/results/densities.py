"""Held-out log-densities of whitened tiles of photographs."""

from sklearn.mixture import GaussianMixture

from fastnn import CovarianceRBM, GaussianRBM, ProductOfStudentT, SpikeSlabRBM

from .. import datasets
from ..tables import markdown
from . import timed

if __name__ == "__main__":
    (X, held), rows = datasets.whitened_tiles(), [["Model", "Log-density", "Seconds"]]
    for model in (
        *(GaussianMixture(), GaussianRBM(64), ProductOfStudentT(), SpikeSlabRBM()),
        *(CovarianceRBM(), CovarianceRBM(hidden="gamma"), GaussianMixture(10)),
    ):
        title, seconds = repr(model), timed(model.set_params(random_state=0).fit, X)[1]
        rows.append([f"`{title}`", f"{model.score(held):.1f}", seconds])
    print(markdown(rows))
