"""A quick model of every kind, for the tests that all of them share."""

from sklearn.base import is_classifier, is_regressor

from fastnn import (
    PSD,
    RBM,
    AutoEncoder,
    ClusteredModularClassifier,
    Conv,
    CovarianceRBM,
    DeepAutoEncoder,
    DeepBeliefNetwork,
    DeepBoltzmannMachine,
    DeepClassifier,
    DeepRegressor,
    EnsembleClassifier,
    EnsembleRegressor,
    GaussianRBM,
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

SHORT = {"max_iter": 4, "random_state": 0}
FILTERS, SEQUENCES = Conv(4, 3, padding=2, pool=2), {"image_shape": (-1,), **SHORT}
LEARNERS = {
    "rbm": RBM(24, **SHORT),
    "autoencoder": AutoEncoder(24, noise="masking", **SHORT),
    "linear autoencoder": AutoEncoder(24, loss="squared_error", **SHORT),
    "gaussian rbm": GaussianRBM(24, k=1, n_temperatures=2, **SHORT),
    "deep boltzmann": DeepBoltzmannMachine((12, 24), **SHORT),
    "psd": PSD(24, **SHORT),
    "classifier": DeepClassifier((24,), dropout=0.1, **SHORT),
    "regressor": DeepRegressor((24,), **SHORT),
    "conv classifier": DeepClassifier((FILTERS, 12), **SEQUENCES),
    "conv psd": PSD(FILTERS, **SEQUENCES),
    "conv rbm": RBM(FILTERS, **SEQUENCES),
    "conv autoencoder": AutoEncoder(FILTERS, noise="masking", **SEQUENCES),
    "deep autoencoder": DeepAutoEncoder((24, 9), **SHORT),
    "siamese": SiameseNetwork((24, 9), reconstruction=0.01, **SHORT),
    "student": ProductOfStudentT(**SHORT),
    "spike and slab": SpikeSlabRBM(8, n_chains=16, **SHORT),
    "covariance": CovarianceRBM(8, n_mean_units=2, n_chains=16, **SHORT),
    "product classifier": ProductOfExpertsClassifier(hidden_layer_sizes=(12,), **SHORT),
    "product regressor": ProductOfExpertsRegressor(hidden_layer_sizes=(12,), **SHORT),
}
MODELS = LEARNERS | {
    "stack": StackedEncoder(
        (24, 9), pretrain=[AutoEncoder(max_iter=2), PSD(max_iter=2)], random_state=0
    ),
    "pre-trained": DeepClassifier((24,), pretrain=RBM(max_iter=2), **SHORT),
    "belief": DeepBeliefNetwork((12, 9), pretrain=RBM(max_iter=2), **SHORT),
    "conv belief": DeepBeliefNetwork((FILTERS, 9), pretrain=RBM(max_iter=2), **SEQUENCES),
    "rbm classifier": RBMClassifier(24, **SHORT),
    "clustered": ClusteredModularClassifier(hidden_layer_sizes=(8,), **SHORT),
    "min-max": MinMaxClassifier(**SHORT),
    "mixture classifier": MixtureOfExpertsClassifier(n_init=2, **SHORT),
    "mixture regressor": MixtureOfExpertsRegressor(2, n_init=2, **SHORT),
    "correlated classifier": NegativeCorrelationClassifier(3, hidden_layer_sizes=(8,), **SHORT),
    "correlated regressor": NegativeCorrelationRegressor(3, hidden_layer_sizes=(8,), **SHORT),
    "ensemble classifier": EnsembleClassifier(hidden_layer_sizes=(8,), **SHORT),
    "ensemble regressor": EnsembleRegressor(hidden_layer_sizes=(8,), **SHORT),
    "tree classifier": SelfGeneratingClassifier(max_depth=2, **SHORT),
    "tree regressor": SelfGeneratingRegressor(max_depth=2, **SHORT),
}

ON_IMAGES = [name for name in MODELS if name.startswith("conv")]
PREDICTORS = [
    name
    for name, model in MODELS.items()
    if (is_classifier(model) or is_regressor(model)) and name not in ON_IMAGES
]
"""Those for tables."""
WEIGHTED = [name for name in PREDICTORS if name != "belief"]


def by_default(name, **settings):
    return type(MODELS[name])(random_state=0, **settings)


def outputs(model, X):
    method = next(m for m in ("transform", "predict_proba", "predict") if hasattr(model, m))
    return getattr(model, method)(X)
