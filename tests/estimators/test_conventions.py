from sklearn.base import is_classifier, is_regressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnn import (
    PSD,
    RBM,
    AutoEncoder,
    ClusteredModularClassifier,
    DeepBeliefNetwork,
    DeepClassifier,
    DeepRegressor,
    EnsembleClassifier,
    EnsembleRegressor,
    GaussianRBM,
    LEGClust,
    MinMaxClassifier,
    MixtureOfExpertsClassifier,
    MixtureOfExpertsRegressor,
    NegativeCorrelationClassifier,
    NegativeCorrelationRegressor,
    SelfGeneratingClassifier,
    SelfGeneratingRegressor,
    StackedEncoder,
)

MINI_BATCHES = "a repeated row changes how mini-batches fall, and a weight does not"
BRIEF = {"max_iter": 20, "weight_decay": 1e-4}  # choosing the decay takes a dozen more fits


def expected_failures(estimator):
    if not (is_classifier(estimator) or is_regressor(estimator)):
        return {}
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": MINI_BATCHES
        for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [
        RBM(16, input_range="scale", max_iter=5),
        AutoEncoder(16, input_range="scale", max_iter=5),
        AutoEncoder(16, loss="squared_error", noise="gaussian", max_iter=5, dtype="float64"),
        GaussianRBM(8, max_iter=5),
        PSD(16, max_iter=5),
        StackedEncoder((16, 8)),
        DeepClassifier(),
        DeepClassifier((16,), pretrain=RBM(max_iter=2)),
        DeepBeliefNetwork(
            (16, 16),
            pretrain=[GaussianRBM(algorithm="pcd", k=1, max_iter=150), RBM(max_iter=150)],
            max_iter=2,
        ),
        DeepRegressor(),
        LEGClust(),
        LEGClust(2, linkage="layered"),
        ClusteredModularClassifier(max_iter=20),
        MinMaxClassifier(**BRIEF),
        MixtureOfExpertsClassifier(n_init=2, max_iter=10),
        MixtureOfExpertsRegressor(2, n_init=2, max_iter=10),
        NegativeCorrelationClassifier(3, **BRIEF),
        NegativeCorrelationRegressor(3, **BRIEF),
        EnsembleClassifier(hidden_layer_sizes=(16,), **BRIEF),
        EnsembleRegressor(hidden_layer_sizes=(16,), **BRIEF),
        SelfGeneratingClassifier(max_depth=2, **BRIEF),
        SelfGeneratingRegressor(max_depth=2, **BRIEF),
    ],
    expected_failed_checks=expected_failures,
    xfail_strict=False,  # on some data the two agree
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
