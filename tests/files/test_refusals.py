"""Models that cannot be saved, and files that must not be loaded."""

import copy
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from sklearn.cluster import DBSCAN
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastnn
from fastnn._base import container, versions
from fastnn._io import objects

from .samples import NAMES, SAVED, X, sample

CURRENT = SAVED / f"format{versions.FORMAT}"


class Subclass(fastnn.RBM):
    pass


def changed(name, **attributes):
    model = copy.copy(sample(name))
    vars(model).update(attributes)
    return model


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def in_itself():
    model = fastnn.EnsembleClassifier()
    return model.set_params(estimators=[model])


UNSAVEABLE = {
    "a sklearn.pipeline.Pipeline is not.*joblib": lambda: make_pipeline(fastnn.RBM()),
    "StandardScaler is not one of fastnn's.*joblib": StandardScaler,
    "Subclass is not one of fastnn's.*joblib": Subclass,
    r"estimators\[1\] holds.*LogisticRegression.*joblib": lambda: fastnn.EnsembleClassifier(
        [2, LogisticRegression()]
    ),
    "clusterer_ holds.*DBSCAN.*joblib": lambda: changed(
        "ClusteredModularClassifier", clusterer_=DBSCAN()
    ),
    "metric holds a function.*joblib": lambda: fastnn.LEGClust(metric=lambda a, b: 0.0),
    "RBM has notes.*joblib": lambda: changed("RBM", notes="mine"),
    "k must be an integer": lambda: changed("RBM", k=0),
    "intercept_hidden_ has 2 hidden units": lambda: changed("RBM", intercept_hidden_=np.zeros(2)),
    "nested more than 40 deep": lambda: fastnn.RBM(nested(50)),
    "more than 1,000 bits": lambda: fastnn.AffineDistortion((2, 2), shift=10**400),
    "it is nested more than": in_itself,
}


@pytest.mark.parametrize("complaint", UNSAVEABLE)
def test_a_refusal_comes_before_any_file_is_touched(complaint, tmp_path):
    (tmp_path / "old").write_text("kept")
    for name in "old", "new":
        with pytest.raises(ValueError, match=complaint):
            fastnn.save(UNSAVEABLE[complaint](), tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "kept"}


def sealed(**document):
    about = {"format": 1, "kind": "model", "version": "9.1"}
    return container.seal(json.dumps(about | document), {})


BAD_FILES = {
    "truncated: it ends after 0 bytes": lambda data: b"",
    "truncated: it ends after 500 bytes": lambda data: data[:500],
    "truncated or damaged": lambda data: data[:-1],
    "altered": lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:],
    "checksum does not match": lambda data: data.replace(b'\\"n_chains\\":2', b'\\"n_chains\\":3'),
    "not one of fastnn's files": lambda data: pickle.dumps(sample("RBM")),
    "a safetensors file, but not": lambda data: safetensors.numpy.save({"W": np.eye(2)}),
    "newer format 99, from fastnn 9.1.*upgrade": lambda data: sealed(format=99),
    "no format version": lambda data: sealed(format=True),
    "holds a checkpoint, not a model": lambda data: sealed(kind="checkpoint"),
    "none of fastnn's estimators": lambda data: sealed(contents={"objects": []}),
    "nested more than 128 deep": lambda data: sealed(contents=nested(200)),
    "is nested more than": lambda data: container.seal("[" * 100_000, {}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_by_name_and_cause(cause, tmp_path):
    path = tmp_path / "bad"
    path.write_bytes(BAD_FILES[cause]((CURRENT / "RBM.safetensors").read_bytes()))
    with pytest.raises(ValueError, match=f"bad .*{cause}"):
        fastnn.load(path)


def test_a_huge_header_is_refused_unread(tmp_path):
    size = container.MAX_HEADER_BYTES + 1
    with (tmp_path / "huge").open("wb") as file:
        file.write(size.to_bytes(8, "little") + container.OPENING)
        file.truncate(8 + size)
    with pytest.raises(ValueError, match="header of 67,108,865 bytes, and the limit is 67,108,864"):
        fastnn.load(tmp_path / "huge")


def test_a_huge_header_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "MAX_HEADER_BYTES", 1000)
    with pytest.raises(ValueError, match="limit is 1,000"):
        fastnn.save(sample("RBM"), tmp_path / "huge")
    assert not [*tmp_path.iterdir()]


def test_a_missing_file_is_not_a_damaged_one(tmp_path):
    with pytest.raises(FileNotFoundError):
        fastnn.load(tmp_path / "missing")
    with pytest.raises(ValueError, match="not a regular file"):
        fastnn.load(tmp_path)


def put(index, value):
    def edit(array):
        array[index] = value
        return array

    return edit


def shorter(values):
    return values[:-1]


UNSOUND = [
    ("RBM", "components_", lambda W: W.T, "has 4 hidden units|has 3 hidden units"),
    ("RBM", "components_", lambda W: W.astype(int), "must be of float32 or float64"),
    ("RBM", "chains_", lambda v: v[:, :3], "chains_ has 3 visible units"),
    ("RBM", "n_steps_", lambda n: -1, "n_steps_ must be an integer"),
    ("PSD", "components_", put((0, 0), np.nan), "NaN"),
    ("PSD", "optimizer_state_", lambda _: {"dict": ["a", np.eye(9)]}, "shape of no parameter"),
    ("StackedEncoder", "blocks_", lambda blocks: blocks[::-1], "blocks_ has the shapes"),
    ("DeepClassifier", "coefs_", shorter, "coefs_ has the shapes"),
    ("DeepClassifier", "activations_", lambda names: names * 2, "one per hidden layer"),
    ("DeepClassifier-multilabel", "classes_", put(0, 1), "a label twice"),
    ("DeepClassifier-multilabel", "label_dtype_", lambda _: "V999999999", "type of numbers"),
    ("DeepBeliefNetwork", "classes_", lambda _: None, "top_ does not suit"),
    ("LEGClust", "merges_", put((0, 0), 48), "points past the 48 points"),
    ("LEGClust", "merges_", put(0, 0), "do not join all"),
    ("LEGClust", "layers_", put((0, 0), -1), "an entry below 0"),
    ("LEGClust", "point_indices_", put(slice(9), 0), "skips a point"),
    ("LEGClust", "children_", lambda pairs: pairs[::-1], "not a tree"),
    ("LEGClust", "linkage_matrix_", put((3, 0), 1e9), "disagrees"),
    ("MinMaxClassifier", "parts_", put(0, 1), "coefs_ has the shapes"),
    ("MixtureOfExpertsClassifier", "gate_coefs_", shorter, "leads to 2 experts, not 6"),
    ("EnsembleClassifier", "views_", lambda views: views[::-1], "part for 2 features, not 3"),
    ("EnsembleClassifier", "views_", put(0, np.array([0, 4])), "past the 4 features"),
    ("NegativeCorrelationClassifier", "classes_", lambda _: np.arange(3), "other classes"),
    ("SelfGeneratingRegressor", "children_", put((1, 0), 0), "not a tree"),
    ("SelfGeneratingRegressor", "leaves_", put(0, {"object": 99}), "no earlier object"),
    ("BayesianFusion", "confusions_", shorter, "has 1 members"),
]


def load_edited(name, edit, folder):
    contents = container.read(CURRENT / f"{name}.safetensors", "model")
    edit(contents["objects"])
    container.write(folder / "edited", "model", contents)
    return fastnn.load(folder / "edited")


@pytest.mark.parametrize(("name", "attribute", "edit", "complaint"), UNSOUND)
def test_parts_that_do_not_fit_are_refused_at_load(name, attribute, edit, complaint, tmp_path):
    def spoil(records):
        records[-1]["fitted"][attribute] = edit(records[-1]["fitted"][attribute])

    with pytest.raises(ValueError, match=complaint):
        load_edited(name, spoil, tmp_path)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda record: record.update({"class": "os.system"}), "not on fastnn's list"),
        (lambda record: record["fitted"].update(transform=0), "'transform' is unknown"),
        (lambda record: record["fitted"].pop("ladders_"), "ladders_ is missing"),
        (lambda record: record["settings"].pop("k"), "k is missing"),
        (lambda record: record["settings"].update(n_threads=-1), "n_threads must be"),
        (lambda record: record["settings"].update(k={"range": [0, 2**40, 1]}), "10,000,000"),
        (lambda record: record["wiring"].update(output="pickle"), "output cannot be set"),
    ],
)
def test_only_what_is_listed_is_built(edit, complaint, tmp_path):
    with pytest.raises(ValueError, match=complaint):
        load_edited("RBM", lambda records: edit(records[-1]), tmp_path)


@pytest.mark.parametrize("place", [-1, 625])
def test_a_generator_cannot_point_outside_its_state(place, tmp_path):
    def spoil(records):
        state = records[0]["RandomState"][0]["dict"]
        inner = state[state.index("state") + 1]["dict"]
        inner[-1] = place

    with pytest.raises(ValueError, match="pos is impossible"):
        load_edited("PSD", spoil, tmp_path)


@pytest.mark.parametrize(("copies", "complaint"), [(1, "nested more than 40"), (9, "000 parts")])
def test_shared_parts_count_toward_the_limits(copies, complaint, tmp_path):
    def chain(records):
        for place in range(objects.MAX_NESTING):
            records.append(copy.deepcopy(records[0]))
            records[-1]["settings"]["fill"] = [{"object": place}] * copies

    with pytest.raises(ValueError, match=complaint):
        load_edited("AffineDistortion", chain, tmp_path)


@pytest.mark.parametrize(
    ("name", "setting"), [("RBM", "k"), ("ClusteredModularClassifier-kmeans", "init")]
)
def test_a_refusal_never_prints_estimators(name, setting, tmp_path, monkeypatch):
    """scikit-learn's printing takes twice as long for each level of nesting."""

    def misplace(records):
        holder = next(record for record in records if setting in record.get("settings", ()))
        holder["settings"][setting] = {"object": 0}
        records.insert(0, {"class": "Min", "settings": {}, "fitted": {}, "wiring": {}})

    monkeypatch.setattr(fastnn.combiners.Min, "__repr__", lambda _: pytest.fail("printed"))
    with pytest.raises(ValueError, match=r"k must be|out of place"):
        load_edited(name, misplace, tmp_path)


def test_ensembles_nest_well_within_the_limits(tmp_path):
    model = sample("NegativeCorrelationClassifier")
    for _ in range(8):
        model = fastnn.EnsembleClassifier([("inner", model)], prefit=True).fit(X, NAMES)
    fastnn.save(model, tmp_path / "deep")
    assert np.array_equal(fastnn.load(tmp_path / "deep").predict_proba(X), model.predict_proba(X))
