"""Which of the modular networks, the combiners and LEGClust hold all the rows, and when."""

from itertools import product

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB

from fastnn import (
    ClusteredModularClassifier,
    EnsembleClassifier,
    EnsembleRegressor,
    LEGClust,
    MinMaxClassifier,
    MixtureOfExpertsClassifier,
    NegativeCorrelationClassifier,
    NegativeCorrelationRegressor,
    SelfGeneratingClassifier,
)
from fastnn.combiners import AssociativeSwitch, SoftCompetition
from fastnn.modular import _rows

from ..spreading import MODELS, examples, learned
from ..support import CONTAINERS, assert_close, peak_bytes

pytestmark = pytest.mark.long

TINY = {"hidden_layer_sizes": 2, "max_iter": 1, "random_state": 0}
BRIEF = TINY | {"weight_decay": 0}
IN_PLACE = {
    "min-max": MinMaxClassifier(**BRIEF),
    "correlation": NegativeCorrelationClassifier(2, **BRIEF),
    "ensemble": EnsembleRegressor(n_estimators=2, combiner="linear", cv=2, **BRIEF),
    "one expert": ClusteredModularClassifier(1, **BRIEF),
}
HOLDING = {
    "clustered": ClusteredModularClassifier(clusterer="kmeans", **BRIEF),
    "mixture": MixtureOfExpertsClassifier(2, n_init=1, **TINY),
    "tree": SelfGeneratingClassifier(max_depth=0, **BRIEF),
    "subsets": MinMaxClassifier(max_module_samples=10**6, **BRIEF),
    "foreign_member": EnsembleClassifier([GaussianNB()]),
    "gate": EnsembleClassifier([2, 2], combiner="soft_competition", cv=2, **BRIEF),
    "legclust": LEGClust(2),
}
N, WIDTH = 6000, 1000  # more elements than are ever copied for speed


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    X = np.random.default_rng(0).random((N, WIDTH), np.float32) < 0.02
    path = tmp_path_factory.mktemp("rows") / "X.npy"
    np.save(path, X.astype(np.float32))
    mapped, csr = np.load(path, mmap_mode="r"), sparse.csr_array(X)
    return {"memmap": mapped, "csr": csr, "bool": X, "uint8": X.view(np.uint8)}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr("fastnn._base.tables.BLOCK_ELEMENTS", 2**16)


def assert_no_copy(call):
    """It never holds even a byte for each element."""
    assert peak_bytes(call) < N * WIDTH


@pytest.mark.parametrize(
    ("name", "kind"),
    [*product(IN_PLACE, ["csr"]), *product(["min-max"], ["memmap", "bool", "uint8"])],
)
def test_a_fit_reads_the_rows_in_place(name, kind, tables):
    model, y, weights = clone(IN_PLACE[name]), np.arange(N) % 3, np.arange(N) % 50
    assert_no_copy(lambda: model.fit(tables[kind], y, weights))


@pytest.mark.parametrize(
    "name", ["min-max", "mixture", "foreign_member", "legclust"]
)  # each loop of blocks
def test_prediction_takes_a_block_at_a_time(name, tables):
    model = clone((IN_PLACE | HOLDING)[name]).fit(tables["bool"][:12], np.arange(12) % 3)
    assert_no_copy(lambda: model.predict(tables["csr"]))


def test_the_gates_alone(tables):
    X, y = tables["csr"], np.arange(N) / N
    outputs = np.c_[y + 0.1, y[::-1]]
    switch = AssociativeSwitch(2, max_iter=1, random_state=0)
    assert_no_copy(lambda: switch.fit(outputs, y, X).combine(outputs, X))
    soft = SoftCompetition(2, max_iter=1, random_state=0).fit(outputs[:50], y[:50], X[:50])
    assert_no_copy(lambda: soft.combine(outputs, X))
    last = tables["memmap"][-70:]
    assert_close([soft.gate_weights(X)[-70:]], [soft.gate_weights(last)], np.float64)


def test_blocks_do_not_change_the_nearest_cluster(tables):
    model = LEGClust(3).fit(tables["bool"][:150])
    np.testing.assert_array_equal(model.predict(tables["csr"][:150]), model.labels_)


@pytest.mark.parametrize("name", [*HOLDING, "soft competition"])
def test_rows_that_must_be_held_and_cannot_be_are_refused(name):
    """To scan so many zeros first would take hours."""
    n = 10**6 + 2
    X, y = sparse.eye_array(n, format="csr"), np.arange(n) % 2
    data = (X, y) if name in HOLDING else (np.ones((n, 2)), y, X)
    with pytest.raises(MemoryError, match=r"dense rows.* GiB"):
        clone(HOLDING.get(name, SoftCompetition())).fit(*data)


SAME = MODELS | {"correlation": NegativeCorrelationRegressor(2, **TINY)}


@pytest.mark.parametrize(("name", "container"), [*product(SAME, ["csr", "fortran"])])
def test_reading_in_place_gives_the_same_bits_as_a_copy(name, container, monkeypatch):
    model = clone(SAME[name]).set_params(max_iter=2)
    X, y, weights = examples(model)
    X = CONTAINERS[container](X, None)
    expected = learned(model.fit(X, y, weights))
    monkeypatch.setattr(_rows, "COPIED_ELEMENTS", 0)
    assert learned(model.fit(X, y, weights)) == expected
