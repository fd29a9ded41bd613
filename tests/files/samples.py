"""Small fitted models that between them use every class and every kind of value in the format."""

import datetime as dt
import functools
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import model_selection as splitters
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler

import fastnn
from fastnn import PSD, RBM, AutoEncoder, GaussianRBM, combiners

SAVED = Path(__file__).parent / "saved"

_rng = np.random.default_rng(0)
CODES = np.arange(48) % 3
X = (_rng.random((48, 4)) + 2 * np.eye(3, 4)[CODES]) / 3
FRAME = pd.DataFrame(X, columns=["a", "größe", "$tensor", 'x "1"\n'])
NAMES = np.array(["ash", "elm", "oak"])[CODES]
MIXED = FRAME.astype({"a": "category"}).assign(größe=NAMES).mask(np.eye(48, 4) > 0)
NOISY = np.where(X[:, 3] > 0.2, 3, CODES)  # no plane separates these
Y = np.c_[np.sin(6 * X[:, 0]) + X[:, 1], 100 * X[:, 2]]
OUTPUTS = _rng.dirichlet(np.ones(3), (48, 2)) + np.eye(3)[CODES, None]

BRIEF = {"max_iter": 2, "random_state": 0}
SMALL = {"hidden_layer_sizes": (3,), **BRIEF}
MEMBERS = {"weight_decay": 1e-3, **SMALL}
BAGGED = {"n_estimators": 2, "weights": [1, 3], "max_samples": 0.5, "oob_score": True, **MEMBERS}
FILTERS = fastnn.Conv(3, (2, 1), pool=2, padding=1)
GROWN = {"max_depth": 2, "min_samples_leaf": 4, "prune": False, **MEMBERS}


def _odd_values():
    """An unfitted model's settings may be anything that a file can hold."""
    generators = np.random.PCG64, np.random.Philox, np.random.SFC64, np.random.MT19937
    noon = dt.datetime(2020, 2, 29, 12, 0, 1, 2)
    return {
        "plain": [None, True, -(2**70), -0.0, np.inf, -np.inf, np.nan, "\ud800 é", b"\0\xff"],
        "holders": [(), [], {}, {1, 2}, ([(1,)],), [0.5, np.nan], range(1, 9, 2), slice(None, 2)],
        "keys": {1: 1, "1": 2, 1.5: 3, (1, 2): 4, None: 5, b"1": 6, "$float": "nan"},
        "types": [float, np.float32, np.dtype("float64")],
        "scalars": [np.float32(0.1), np.uint64(2**63), np.True_, np.str_(""), np.float64(2)],
        "arrays": [
            np.empty((0, 3), np.int8),
            np.array([["é", "\U0001f600b"]]),
            np.array([b"a\0b"]),
            np.array([(1, 2), None], object),
            np.array(["a", "bc"], np.dtypes.StringDType()),
            np.array([1, 2**40], np.longdouble),
            np.array(["2020-01", "NaT"], "M8[M]"),
            np.array([1], "m8[10s]"),
            sparse.csr_array(np.eye(2)),
            sparse.csr_matrix(np.eye(2)),
        ],
        "times": [
            *(noon.replace(tzinfo=zone) for zone in (None, dt.UTC, ZoneInfo("Europe/Lisbon"))),
            noon.date(),
            dt.timedelta(-1, 2, 3),
            pd.Interval(pd.Timestamp(noon, tz="UTC"), pd.Timestamp(noon, tz="UTC"), "both"),
            pd.Timedelta(7, "ns"),
        ],
        "generators": [np.random.Generator(kind(1)) for kind in generators],
        "splitters": [
            splitters.KFold(3),
            splitters.StratifiedKFold(2, shuffle=True, random_state=1),
            splitters.ShuffleSplit(2, test_size=0.3),
            splitters.StratifiedShuffleSplit(2, train_size=9),
            splitters.TimeSeriesSplit(2, gap=1),
            splitters.LeaveOneOut(),
        ],
    }


def _clustered(clusterer):
    model = fastnn.ClusteredModularClassifier(2, clusterer=clusterer, **MEMBERS)
    return model.fit(X, NAMES)


def _combiner(kind):
    model = kind()
    model.set_params(**{name: value for name, value in SMALL.items() if name in vars(model)})
    return model.fit(OUTPUTS, NAMES, X)


def _prefit():
    guests = [fastnn.DeepClassifier(**SMALL).fit(FRAME, NAMES), DummyClassifier().fit(X, NAMES)]
    return fastnn.EnsembleClassifier(guests, prefit=True, combiner="bayes").fit(FRAME, NAMES)


RECIPES = {
    "RBM": lambda: RBM(3, algorithm="pt", n_temperatures=2, n_chains=2, **BRIEF).fit(X),
    "GaussianRBM": lambda: GaussianRBM(3, n_temperatures=3, n_chains=2, **BRIEF).fit(X),
    "RBM-watched": lambda: RBM(3, hidden="drelu", n_snapshots=1, **BRIEF).fit(X, X_val=X),
    "CategoricalRBM": lambda: fastnn.CategoricalRBM(2, n_chains=2, **BRIEF).fit(X),
    "DeepBoltzmannMachine": lambda: fastnn.DeepBoltzmannMachine((3, 2, 2), **BRIEF).fit(X),
    "RBMClassifier": lambda: fastnn.RBMClassifier(3, **BRIEF).fit(X, NAMES),
    "AutoEncoder": lambda: (
        AutoEncoder(3, loss="squared_error", noise="salt_pepper", **BRIEF)
        .set_output(transform="pandas")
        .fit(FRAME)
    ),
    "PSD": lambda: PSD(5, max_iter=2, random_state=np.random.RandomState(0)).fit(X),
    "StackedEncoder": lambda: fastnn.StackedEncoder(
        (3, 2), pretrain=[PSD(max_iter=2), RBM(max_iter=2)], random_state=0
    ).fit(X),
    "DeepClassifier": lambda: fastnn.DeepClassifier(
        pretrain=AutoEncoder(max_iter=2),
        class_weight={"ash": 2},
        early_stopping=True,
        **SMALL,
    ).fit(FRAME, pd.Series(NAMES)),
    "DeepClassifier-multilabel": lambda: fastnn.DeepClassifier(**SMALL).fit(X, X > 0.2),
    "DeepRegressor": lambda: fastnn.DeepRegressor(
        distort=fastnn.AffineDistortion((2, 2)), dtype=np.float64, **SMALL
    ).fit(X, Y),
    "DeepRegressor-constant": lambda: fastnn.DeepRegressor(standardize=True, **SMALL).fit(
        pd.DataFrame(X * [1, 1, 0, 1], columns=[2, 0, 1, 7]), Y
    ),
    "DeepRegressor-sparse": lambda: fastnn.DeepRegressor(**SMALL).fit(sparse.csr_array(X), Y),
    "DeepRegressor-mixed": lambda: fastnn.DeepRegressor(**SMALL).fit(MIXED, Y),
    "EnsembleClassifier-mixed": lambda: fastnn.EnsembleClassifier(
        n_estimators=2, combiner="soft_competition", cv=2, **MEMBERS
    ).fit(MIXED, NAMES),
    "DeepRegressor-poisson": lambda: fastnn.DeepRegressor(loss="poisson", **SMALL).fit(X, CODES),
    "DeepRegressor-lm": lambda: fastnn.DeepRegressor(solver="lm", **SMALL).fit(X, Y[:, 0]),
    "DeepBeliefNetwork": lambda: fastnn.DeepBeliefNetwork(
        (3, 2), pretrain=[GaussianRBM(max_iter=2, n_chains=2), RBM(max_iter=2)], **BRIEF
    ).fit(X, NAMES),
    "DeepBeliefNetwork-unlabelled": lambda: fastnn.DeepBeliefNetwork(
        pretrain=RBM(max_iter=2), **SMALL
    ).fit(X),
    "DeepClassifier-conv": lambda: fastnn.DeepClassifier(
        (FILTERS, 3), image_shape=(2, 2), distort=fastnn.ElasticDistortion((2, 2)), **BRIEF
    ).fit(X, NAMES),
    "DeepRegressor-conv": lambda: fastnn.DeepRegressor(
        fastnn.Conv(2, 3, padding="same"),
        image_shape=(-1,),
        pretrain=AutoEncoder(max_iter=2),
        **BRIEF,
    ).fit(X, Y),
    "DeepClassifier-conv-PSD": lambda: fastnn.DeepClassifier(
        FILTERS, image_shape=(2, 2), pretrain=PSD(max_iter=2), **BRIEF
    ).fit(X, NAMES),
    "DeepBeliefNetwork-conv": lambda: fastnn.DeepBeliefNetwork(
        (FILTERS, fastnn.Conv(2, 1)),
        image_shape=(2, 2),
        pretrain=[GaussianRBM(max_iter=2), RBM(max_iter=2)],
        **BRIEF,
    ).fit(X),
    "DeepAutoEncoder": lambda: fastnn.DeepAutoEncoder(
        (3, 2), pretrain=RBM(max_iter=2), **BRIEF
    ).fit(X),
    "SiameseNetwork": lambda: fastnn.SiameseNetwork((3, 2), reconstruction=0.2, **BRIEF).fit(
        X, NAMES, np.arange(48) % 12
    ),
    "ProductOfStudentT": lambda: fastnn.ProductOfStudentT(explained_variance=0.8, **BRIEF).fit(X),
    "SpikeSlabRBM": lambda: fastnn.SpikeSlabRBM(3, n_chains=2, **BRIEF).fit(X),
    "CovarianceRBM": lambda: fastnn.CovarianceRBM(3, n_mean_units=2, n_chains=2, **BRIEF).fit(X),
    "ProductOfExpertsClassifier": lambda: fastnn.ProductOfExpertsClassifier(
        [["a", "größe"], slice(1, None)], **MEMBERS
    ).fit(MIXED, NAMES),
    "ProductOfExpertsRegressor": lambda: fastnn.ProductOfExpertsRegressor(**MEMBERS).fit(X, Y),
    "ElasticDistortion": lambda: fastnn.ElasticDistortion((2, 2), displacement=0.2),
    "AffineDistortion": lambda: fastnn.AffineDistortion((2, 2), rotation=30, fill=0.5),
    "LEGClust": lambda: fastnn.LEGClust(3, n_neighbors=5).fit(np.r_[X, X[:2]]),
    "LEGClust-values": lambda: fastnn.LEGClust(metric_params=_odd_values()),
    "ClusteredModularClassifier": lambda: _clustered("legclust"),
    "ClusteredModularClassifier-kmeans": lambda: _clustered("kmeans"),
    "ClusteredModularClassifier-spectral": lambda: _clustered("spectral"),
    "MinMaxClassifier": lambda: fastnn.MinMaxClassifier(max_module_samples=20, **MEMBERS).fit(
        X, pd.cut(CODES, 3)
    ),
    "MixtureOfExpertsClassifier": lambda: fastnn.MixtureOfExpertsClassifier(
        (2, 3), n_init=1, **BRIEF
    ).fit(X, NAMES),
    "MixtureOfExpertsRegressor": lambda: fastnn.MixtureOfExpertsRegressor(2, n_init=1, **SMALL).fit(
        X, Y
    ),
    "NegativeCorrelationClassifier": lambda: fastnn.NegativeCorrelationClassifier(2, **MEMBERS).fit(
        X, NAMES
    ),
    "NegativeCorrelationRegressor": lambda: fastnn.NegativeCorrelationRegressor(2, **MEMBERS).fit(
        X, Y
    ),
    "EnsembleClassifier": lambda: fastnn.EnsembleClassifier(
        diversity=[["a", "größe"], slice(1, None)], combiner="soft_competition", cv=2, **MEMBERS
    ).fit(FRAME, NAMES),
    "EnsembleClassifier-bagged": lambda: fastnn.EnsembleClassifier(**BAGGED).fit(X, NAMES),
    "EnsembleRegressor-bagged": lambda: fastnn.EnsembleRegressor(**BAGGED).fit(X, CODES),
    "EnsembleClassifier-prefit": _prefit,
    "EnsembleRegressor": lambda: fastnn.EnsembleRegressor(
        [2, ("own", fastnn.DeepRegressor(**SMALL))],
        combiner=combiners.AssociativeSwitch(**SMALL),
        cv=splitters.KFold(2),
        **MEMBERS,
    ).fit(X, Y[:, 0]),
    "SelfGeneratingClassifier": lambda: fastnn.SelfGeneratingClassifier(
        ["mlp", "rbf"], **GROWN
    ).fit(X, NOISY),
    "SelfGeneratingClassifier-linear": lambda: fastnn.SelfGeneratingClassifier(
        "linear", overlap=0, **GROWN
    ).fit(X, CODES),
    "SelfGeneratingRegressor": lambda: fastnn.SelfGeneratingRegressor("rbf", **GROWN).fit(X, Y),
    **{kind.__name__: functools.partial(_combiner, kind) for kind in combiners.COMBINERS.values()},
}

# With other libraries' estimators, which `save` refuses.
ONLY_PICKLED = {
    "Pipeline": lambda: make_pipeline(
        MinMaxScaler(clip=True), RBM(3, **BRIEF), fastnn.DeepClassifier(**SMALL)
    ).fit(X, NAMES),
    "ClusteredModularClassifier-foreign": lambda: fastnn.ClusteredModularClassifier(
        2, clusterer="kmeans", experts=LogisticRegression(), gate=LogisticRegression(), **MEMBERS
    ).fit(FRAME, NOISY),
    "EnsembleRegressor-foreign": lambda: fastnn.EnsembleRegressor(
        [2, Ridge()], diversity="subspace", combiner="soft_competition", cv=2, **MEMBERS
    ).fit(FRAME, Y),
    "SelfGeneratingRegressor-foreign": lambda: fastnn.SelfGeneratingRegressor(Ridge(), **GROWN).fit(
        X, Y[:, 1]
    ),
}


@functools.cache
def sample(name):
    """Shared between tests, so copy it before any change."""
    return (RECIPES | ONLY_PICKLED)[name]()


ON_ROWS = """predict predict_proba transform score_samples free_energy exact_codes gate_weights
    member_outputs credits"""


def named(model, rows):
    names = getattr(model, "feature_names_in_", None)
    return rows if names is None else pd.DataFrame(rows, columns=names)


def answers(model, rows=X[:6], outputs=OUTPUTS[:6]):
    """By method, all that the model computes without random draws."""
    if isinstance(model, fastnn.AffineDistortion):
        return {"call": model(rows, 0)}
    if isinstance(model, Pipeline):
        return {"predict_proba": model.predict_proba(rows)}
    if not any(name.endswith("_") for name in vars(model)):
        return {}
    rows = named(model, X[:6] if hasattr(model, "categories_") else rows)
    if isinstance(model, combiners.Combiner):
        return {"combine": model.combine(outputs, rows), "predict": model.predict(outputs, rows)}

    methods = [name for name in ON_ROWS.split() if hasattr(model, name)]
    if is_classifier(model) and model.classes_ is None:
        methods = ["transform"]
    found = {name: getattr(model, name)(rows) for name in methods}
    if hasattr(model, "inverse_transform"):
        found["inverse_transform"] = model.inverse_transform(found["transform"])
    if hasattr(model, "log_density"):
        found["log_density"] = model.log_density(rows, found["predict"])
    if isinstance(model, fastnn.LEGClust):
        found |= {"cut": model.cut(2), "entropy_matrix": model.entropy_matrix()}
    return found
