"""Neural network ensembles (Chen, section 28.3.3)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from fastnn._base.checks import Allowed
from fastnn._base.types import Array
from fastnn.modular._base import ModularClassifier, ModularRegressor
from fastnn.modular._ensemble._allowed import own_settings
from fastnn.modular._ensemble._model import Ensemble


class EnsembleClassifier(Ensemble, ModularClassifier):
    """Classifiers that learn apart, and a combiner of their probabilities.

    The built-in networks scale the rows, and are trained together, by Adam. An estimator
    that you pass sees the rows as you gave them, with their column names.

    Parameters
    ----------
    estimators : estimator or list, optional
        An estimator to clone for every member, or one entry per member: a network's hidden layer
        sizes, an estimator, or a name and an estimator. A `FrozenEstimator` is not fitted again.
        By default all are networks. The clones of one estimator get new seeds, while the entries
        of a list keep any that they have.
    n_estimators : int, optional
        By default as many as `estimators` or `diversity` lists, or else 5.
    diversity : {"initialization", "bootstrap", "subspace"} or list, default="initialization"
        Every member has its own seed. It may also have its own sample of the rows, its own random
        columns, or from a list its own view: column numbers, names, a mask or a slice. If X is a
        frame that has all those numbers for names, they are names.
    combiner : str or Combiner, default="sum"
        The fixed rules are "sum", "product", "min", "max", "median" and "vote". The learned ones
        are "bayes", "dempster_shafer", "linear", "soft_competition" and "switch".
    max_features : int or float, default=0.5
        The number or the share of the columns in a subspace.
    cv : int, float, splitter or list of splits, default=5
        A learned combiner is fitted on what copies of the members output for rows kept from them:
        in so many stratified folds, in one part of this share, or in these splits.
    prefit : bool, default=False
        Treat every estimator in `estimators` as frozen. A learned combiner takes the rows given
        to `fit` to be new to frozen members.
    hidden_layer_sizes : sequence of int, default=(256,)
        For the networks that `estimators` leaves open.
    weight_decay : float or "auto", default="auto"
        "auto" is `penalty_` divided by each network's rows, cross-validated on the first network.
    batch_size, max_iter : int or "auto", default="auto"
        "auto" gives each network batches of 32 to 128 rows, and at least 100 epochs and 500 steps.
    activation, standardize, learning_rate, early_stopping, validation_fraction, \
n_iter_no_change, class_weight, random_state, verbose, backend, n_threads, n_jobs, dtype
        As in `ClusteredModularClassifier`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Those of y, and any others that a frozen member knows.
    estimators_ : list of estimators
        Fitted on all the rows, or on a bootstrap of them. A network is a `DeepClassifier`.
    views_ : list of ndarray
        Each member's column numbers. A member takes those columns of X, in their own units.
    combiner_ : Combiner
        As fitted. It takes what `member_outputs` gives and, if it reads the input, X.
    penalty_ : float or None
        The penalty that cross-validation chose, or None unless `weight_decay` is "auto".
    n_iter_ : int
        The most epochs that a network took.
    scaler_ : Scaler
        The map from X to the scaled rows.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X had column names.
    """

    _own_settings: ClassVar[dict[str, Allowed]] = own_settings(regresses=False)

    def __init__(
        self,
        estimators: Any = None,
        *,
        n_estimators: int | None = None,
        diversity: Any = "initialization",
        combiner: Any = "sum",
        max_features: float = 0.5,
        cv: Any = 5,
        prefit: bool = False,
        hidden_layer_sizes: Sequence[int] | int = (256,),
        activation: str = "auto",
        standardize: bool | str = "auto",
        weight_decay: float | str = "auto",
        learning_rate: float = 0.01,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.2,
        n_iter_no_change: int = 20,
        class_weight: Any = None,
        random_state: Any = None,
        verbose: bool | int = False,
        backend: str = "auto",
        n_threads: int | None = None,
        n_jobs: int | None = None,
        dtype: Any = "float32",
    ) -> None:
        self.estimators = estimators
        self.n_estimators = n_estimators
        self.diversity = diversity
        self.combiner = combiner
        self.max_features = max_features
        self.cv = cv
        self.prefit = prefit
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.standardize = standardize
        self.weight_decay = weight_decay
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads
        self.n_jobs = n_jobs
        self.dtype = dtype


class EnsembleRegressor(Ensemble, ModularRegressor):
    """Regressors that learn apart, and a combiner of their predictions.

    Every member predicts in the units of y. The built-in networks and the combiner learn from the
    z-scores of `target_scaler_`.

    Parameters
    ----------
    combiner : {"sum", "median", "linear", "soft_competition", "switch"} or Combiner, default="sum"
        The first two are fixed rules, and the others are learned.
    estimators, n_estimators, diversity, max_features, cv, prefit, hidden_layer_sizes, \
activation, standardize, weight_decay, learning_rate, batch_size, max_iter, early_stopping, \
validation_fraction, n_iter_no_change, random_state, verbose, backend, n_threads, n_jobs, dtype
        As in `EnsembleClassifier`.

    Attributes
    ----------
    estimators_ : list of estimators
        Fitted on all the rows, or on a bootstrap of them. A network is a `DeepRegressor`.
    target_scaler_ : Scaler
        The map from y to its z-scores.
    n_outputs_ : int
    flat_target_ : bool
        Whether y had one axis, and so predictions have.
    views_, combiner_, penalty_, n_iter_, scaler_, n_features_in_, feature_names_in_
        As in `EnsembleClassifier`.
    """

    _own_settings: ClassVar[dict[str, Allowed]] = own_settings(regresses=True)

    def __init__(
        self,
        estimators: Any = None,
        *,
        n_estimators: int | None = None,
        diversity: Any = "initialization",
        combiner: Any = "sum",
        max_features: float = 0.5,
        cv: Any = 5,
        prefit: bool = False,
        hidden_layer_sizes: Sequence[int] | int = (256,),
        activation: str = "auto",
        standardize: bool | str = "auto",
        weight_decay: float | str = "auto",
        learning_rate: float = 0.01,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.2,
        n_iter_no_change: int = 20,
        random_state: Any = None,
        verbose: bool | int = False,
        backend: str = "auto",
        n_threads: int | None = None,
        n_jobs: int | None = None,
        dtype: Any = "float32",
    ) -> None:
        self.estimators = estimators
        self.n_estimators = n_estimators
        self.diversity = diversity
        self.combiner = combiner
        self.max_features = max_features
        self.cv = cv
        self.prefit = prefit
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.standardize = standardize
        self.weight_decay = weight_decay
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads
        self.n_jobs = n_jobs
        self.dtype = dtype

    def member_outputs(self, X: Any) -> Array:
        """Each member's predictions, in the units of y.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, n_members) if y was flat, or else (n, n_members, n_outputs)
        """
        predictions = super().member_outputs(X)
        return predictions[:, :, 0] if self.flat_target_ else predictions

    def _in_common_units(self, outputs: Array) -> Array:
        return self.target_scaler_.transform(outputs)
