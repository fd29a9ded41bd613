"""The self-generating classifier and regressor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastnn.modular._base import ModularClassifier, ModularRegressor
from fastnn.modular._tree._model import SelfGeneratingTree


class SelfGeneratingClassifier(SelfGeneratingTree, ModularClassifier):
    """A tree that cuts the input space into overlapping regions until a network solves each.

    The tree grows a level at a time, and a level's networks are trained together, by Adam. The
    cuts are made, and the leaves learn, on the scaled rows.

    Parameters
    ----------
    estimator : candidate or list of candidates, default=("linear", "mlp")
        The repository, simplest first. A candidate is "linear", "mlp" (`hidden_layer_sizes`),
        "rbf" (a radial-basis network), a tuple of hidden layer sizes, a single such size, or a
        classifier to clone. So ``[2, 8]`` is two networks and ``(2, 8)`` is one.
    partition : {"fisher", "hyperplane", "som"}, default="fisher"
        Cut by Fisher's discriminant, between the centroids of the two heaviest classes, or
        between the two units of a self-organising map.
    overlap : float in [0, 1), default=0.3
        The largest share of a side's rows that the other side gets too. Deep in the tree it is
        less, so that the leaves hold at most four times the rows. With 0 the cuts are hard.
    tol : float, default=0.001
        A candidate solves a region if it gets at most this share wrong, by weight, both of the
        training rows and of the held-out ones.
    max_depth : int, optional
        The most cuts between the root and a leaf. By default there is no limit.
    min_samples_leaf : int, default=10
        The fewest training rows on either side of a cut, before the overlap.
    prune : bool, default=True
        Hold out `validation_fraction` of the rows, keep only the splits that do better on them,
        and train the leaves again on all the rows.
    n_iter_no_change : int, default=4
        With `prune`, the levels of growth within which a split must bring a gain.
    validation_fraction : float, default=0.25
        The share of the rows that `prune` holds out.
    hidden_layer_sizes : sequence of int, default=(128,)
        Those of the candidate "mlp".
    max_iter : int or "auto", default="auto"
        "auto" gives each network at least 30 epochs and 1,500 steps.
    activation, weight_decay, learning_rate, batch_size, n_jobs
        As in `ClusteredModularClassifier`. An "auto" penalty is chosen anew for each level.
    class_weight : dict or "balanced", optional
        Multiplies each row's `sample_weight`.
    standardize, random_state, verbose, backend, n_threads, dtype
        As in `DeepClassifier`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    children_ : ndarray of shape (n_nodes, 2)
        Each node's left and right child, or -1 for a leaf. The root is node 0.
    normals_ : ndarray of shape (n_nodes, n_features)
        The unit normal of each node's cut, and zeros for a leaf.
    offsets_, half_widths_ : ndarray of shape (n_nodes,)
        A node's overlap is where ``abs(x @ normal - offset) < half_width``, for a scaled row x.
    leaves_ : list of classifiers
        In the order of the nodes. Each takes X as the model does, and knows the classes of its
        region. Their types are those of `ClusteredModularClassifier`'s experts.
    leaf_candidates_, leaf_sizes_ : ndarray of shape (n_leaves,)
        Each leaf's place in the repository, and how many of the rows reach it.
    penalty_ : float or None
    n_iter_ : int
        The penalty and the most epochs of the networks that were trained last.
    scaler_ : Scaler
        The map from X to the scaled rows.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X had column names.
    """

    def __init__(
        self,
        estimator: Any = ("linear", "mlp"),
        *,
        partition: str = "fisher",
        overlap: float = 0.3,
        tol: float = 0.001,
        max_depth: int | None = None,
        min_samples_leaf: int = 10,
        prune: bool = True,
        n_iter_no_change: int = 4,
        validation_fraction: float = 0.25,
        hidden_layer_sizes: Sequence[int] | int = (128,),
        activation: str = "auto",
        standardize: bool | str = "auto",
        weight_decay: float | str = "auto",
        learning_rate: float = 0.01,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        class_weight: Any = None,
        random_state: Any = None,
        verbose: bool | int = False,
        backend: str = "auto",
        n_threads: int | None = None,
        n_jobs: int | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(
            estimator,
            partition=partition,
            overlap=overlap,
            tol=tol,
            max_depth=max_depth,
            min_samples_leaf=min_samples_leaf,
            prune=prune,
            n_iter_no_change=n_iter_no_change,
            validation_fraction=validation_fraction,
            hidden_layer_sizes=hidden_layer_sizes,
            activation=activation,
            standardize=standardize,
            weight_decay=weight_decay,
            learning_rate=learning_rate,
            batch_size=batch_size,
            max_iter=max_iter,
            random_state=random_state,
            verbose=verbose,
            backend=backend,
            n_threads=n_threads,
            n_jobs=n_jobs,
            dtype=dtype,
        )
        self.class_weight = class_weight


class SelfGeneratingRegressor(SelfGeneratingTree, ModularRegressor):
    """A tree of networks for real targets, whose overlaps make its prediction continuous.

    Parameters
    ----------
    partition : {"fisher", "hyperplane", "som"}, default="fisher"
        The first two take the rows below and above a region's mean target as its classes.
    tol : float, default=0.001
        The mean squared error that solves a region, as a share of the variance of all of y.
    estimator, overlap, max_depth, min_samples_leaf, prune, n_iter_no_change, \
validation_fraction, hidden_layer_sizes, activation, standardize, weight_decay, learning_rate, \
batch_size, max_iter, random_state, verbose, backend, n_threads, n_jobs, dtype
        As in `SelfGeneratingClassifier`, with regressors as candidates.

    Attributes
    ----------
    leaves_ : list of regressors
        They predict in the units of y.
    target_scaler_ : Scaler
        The map from y to its z-scores.
    n_outputs_ : int
    flat_target_ : bool
        Whether y had one axis, and so predictions have.
    children_, normals_, offsets_, half_widths_, leaf_candidates_, leaf_sizes_, penalty_, \
n_iter_, scaler_, n_features_in_, feature_names_in_
        As in `SelfGeneratingClassifier`.
    """
