import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnn import (
    PSD,
    RBM,
    AutoEncoder,
    CategoricalRBM,
    ClusteredModularClassifier,
    CovarianceRBM,
    DeepAutoEncoder,
    DeepBeliefNetwork,
    DeepBoltzmannMachine,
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
    ProductOfExpertsClassifier,
    ProductOfExpertsRegressor,
    ProductOfStudentT,
    RBMClassifier,
    SelfGeneratingClassifier,
    SelfGeneratingRegressor,
    SiameseNetwork,
    SpikeSlabRBM,
    StackedEncoder,
)

pytestmark = pytest.mark.usefixtures("brief_annealing")
BRIEF = {"max_iter": 20, "weight_decay": 1e-4}  # choosing the decay takes a dozen more fits


@parametrize_with_checks(
    [
        RBM(16, input_range="scale", max_iter=5),
        AutoEncoder(16, input_range="scale", max_iter=5),
        AutoEncoder(16, loss="squared_error", noise="gaussian", max_iter=5, dtype="float64"),
        GaussianRBM(8, max_iter=5),
        CategoricalRBM(4, max_iter=2),
        DeepBoltzmannMachine((8, 4), input_range="scale", max_iter=2),
        RBMClassifier(16, max_iter=50),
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
        DeepAutoEncoder((8, 2), max_iter=5),
        SiameseNetwork((8, 2), max_iter=5),
        ProductOfStudentT(max_iter=2),
        SpikeSlabRBM(2, n_chains=4, max_iter=1),
        CovarianceRBM(2, n_mean_units=1, n_chains=4, max_iter=1),
        ProductOfExpertsClassifier(**BRIEF),
        ProductOfExpertsRegressor(**BRIEF),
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
)
def test_scikit_learn_checks(estimator, check):
    if "check_sample_weight_equivalence" in check.func.__name__:
        pytest.skip("a repeated row changes how mini-batches fall, and a weight does not")
    check(estimator)
