"""Layered entropic subgraph clustering (Santos, Alexandre and Marques de Sá)."""

from __future__ import annotations

from operator import is_
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from fastnn import kernels
from fastnn._base.checks import (
    AUTO,
    COUNT,
    NONE,
    POSITIVE,
    Allowed,
    check,
    integer,
    one_of,
)
from fastnn._base.tables import dense, dense_blocks, require_memory
from fastnn._base.types import Array
from fastnn._estimator import fields as f
from fastnn._estimator.base import Placed
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.kept import kept_by
from fastnn._estimator.validation import is_clean, read_rows
from fastnn._kernels.searches import MOST_NEIGHBORS, Links
from fastnn.cluster import _hierarchy
from fastnn.cluster._bundles import MOST_POINTS
from fastnn.cluster._few_values import are_few_values
from fastnn.cluster._forest import binary_tree, grouped
from fastnn.cluster._graph import links_from_graph
from fastnn.cluster._grids import without_rounding
from fastnn.cluster._layers import automatic_bandwidth, rank_by_entropy, rows_of
from fastnn.cluster._metrics import Metric
from fastnn.cluster._points import Points, restore_ties
from fastnn.cluster._ratio import FEWEST
from fastnn.cluster._scale import Scale, middle
from fastnn.cluster._spaces import EuclideanSpace, Space
from fastnn.cluster._stored import check_children, check_merges, check_points

CANDIDATES = 10
FEW_VALUES = 2**12


@declared
class LEGClust(ClusterMixin, Placed):
    """Hierarchical clustering of any shapes, along links that follow the data's local structure.

    Each point's links to its nearest neighbours are ranked by Rényi entropy into layers. The first
    layer makes elementary clusters, and the others join them. Equal rows are one heavier point.
    """

    n_clusters: int | None = setting(
        default=None,
        kw_only=False,
        allowed=COUNT | NONE,
        help="By default it is suggested by the hierarchy.",
    )
    n_neighbors: int = setting(
        default=20, allowed=integer(1, MOST_NEIGHBORS), help="Links per point, and so layers."
    )
    linkage: str = setting(
        default="ratio",
        allowed=one_of("ratio", "layered"),
        help='"ratio" merges the clusters whose links are heaviest for their sizes. "layered", '
        "the paper's idea, merges those with the most links, a layer at a time.",
    )
    min_connections: int = setting(
        default=3, allowed=COUNT, help='The links that "layered" needs between two clusters.'
    )
    min_cluster_size: int | str = setting(
        default="auto",
        allowed=COUNT | AUTO,
        help="Smaller clusters join the others rather than count among `n_clusters`. It is "
        'halved until that is possible. "auto" is 3 for "ratio", and a quarter of the mean '
        'size for "layered".',
    )
    noise_threshold: float | None = setting(
        default=None,
        allowed=POSITIVE | NONE,
        help="Label a row -1 if its outlier score is above this, such as 3.",
    )
    bandwidth: float | str = setting(
        default="auto", also=AUTO, help="The entropy's window, in the units of X."
    )
    ranking: str = setting(
        default="entropy",
        allowed=one_of("entropy", "euclidean"),
        help="What orders each point's links into layers: their entropy, or their length.",
    )
    metric: Any = setting(
        default="euclidean",
        allowed=Allowed(lambda v: isinstance(v, str) or callable(v), "a name or a function"),
        help='Any of scikit-learn\'s `NearestNeighbors`, or "precomputed". Those with no Euclidean '
        "coordinates rank links by length. See docs/clustering.md.",
    )
    metric_params: dict[str, Any] | None = setting(
        default=None,
        allowed=Allowed(lambda v: isinstance(v, dict), "a dict") | NONE,
        help="For the metric.",
    )

    points_ = fitted(
        f.floats("points", None), 'The distinct rows, sorted. For "precomputed", their numbers.'
    )
    point_indices_ = fitted(f.integers("rows", below="points"), "Each row's place among them.")
    point_weights_ = fitted(
        f.floats("points", positive=True),
        "How often each occurs, over how often the rarest does unless the clusters are mere "
        'repeats. For "layered" they are all 1.',
    )
    point_spacings_ = fitted(
        f.floats("points", positive=True), "Their relative distances to their neighbours."
    )
    merges_ = fitted(
        f.integers(None, 2, below="points"),
        "For each merge of distinct points, the link that made it.",
    )
    layers_ = fitted(
        f.integers("rows", None, below="rows"),
        "The layered proximity matrix: column l holds the row that layer l + 1 links each row to.",
    )
    n_clusters_ = fitted(f.size("clusters"), "As given, or as suggested.")
    labels_ = fitted(
        f.integers("rows", least=-1, below="clusters"),
        "Each row's cluster, numbered from 0, or -1 for noise.",
    )
    outlier_scores_ = fitted(
        f.reports("rows"),
        "Each row's distance to its neighbours, over its cluster's median one. Repeats lower it.",
    )
    candidates_ = fitted(
        f.integers("candidates", least=1), "The numbers of clusters that it suggests, best first."
    )
    candidate_strengths_ = fitted(f.reports("candidates"), "Only their differences matter.")
    children_ = fitted(f.integers(None, 2), "The merges, as in `AgglomerativeClustering`.")
    distances_ = fitted(f.reports(None), "Their rising heights.")
    linkage_matrix_ = fitted(f.reports(None, 4), "The same for SciPy's `dendrogram`.")
    bandwidth_ = fitted(f.NUMBER, "The window that was used, in the units of X.")
    is_mapped_ = fitted(
        f.FLAG, "Whether that window and the entropies are in the metric's coordinates instead."
    )

    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {"noise_threshold": None}
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {
        **dict.fromkeys(["point_weights_", "point_spacings_", "outlier_scores_"]),
        **dict.fromkeys(["candidates_", "candidate_strengths_", "is_mapped_"]),
    }

    def fit(self, X: Any, y: Any = None, *, neighbors: Any = None) -> Self:
        """Build the hierarchy of the rows of X, and cut it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
            For "precomputed", the dense matrix of their distances.
        y : ignored
        neighbors : sparse matrix of shape (n, n), or integer array-like of shape (n, k), optional
            Neighbours to use in place of a search: a graph of distances or of ones, such as
            `kneighbors_graph` gives, or each row's indices, nearest first.

        Returns
        -------
        self
        """
        with self._fitting(resume=False):
            table, metric = self._read_dense(X), self._metric
            firsts, self.point_indices_ = metric.distinct(table)
            self.points_ = 1.0 * firsts[:, None] if metric.is_precomputed else table.take(firsts, 0)
            self.is_mapped_ = metric.coordinates(self.points_[:1]) is not None
            self._require_points(self.n_clusters)
            hierarchy, strengths = self._build(table, firsts, neighbors)
            self.merges_, self.point_weights_ = hierarchy.pairs, hierarchy.masses
            self._describe(hierarchy, firsts)
            best = np.argsort(-strengths, kind="stable")[:CANDIDATES]
            self.candidates_, self.candidate_strengths_ = best + 1, strengths[best]
            self.n_clusters_ = int(self.n_clusters or self.candidates_[0])
            clusters = self._clusters(self.n_clusters_)
            self.outlier_scores_ = self._outlier_scores(clusters)[self.point_indices_]
            self.labels_ = self._labels(clusters)
        return self

    def cut(self, n_clusters: int) -> Array:
        """The labels that a fit with this `n_clusters` would give. The model is not changed.

        Parameters
        ----------
        n_clusters : int

        Returns
        -------
        ndarray of shape (n,)
        """
        check_is_fitted(self)
        check("n_clusters", n_clusters, COUNT)
        self._require_points(n_clusters)
        return self._labels(self._clusters(int(n_clusters)))

    def _clusters(self, count: int) -> Array:
        heights = self.distances_[len(self.distances_) - len(self.merges_) :]
        hierarchy = _hierarchy.Hierarchy(self.merges_, heights, self.point_weights_)
        return hierarchy.cut(count, self._min_size(count))

    def _labels(self, clusters: Array) -> Array:
        if self.noise_threshold is not None:
            clusters = np.where(self._outlier_scores(clusters) > self.noise_threshold, -1, clusters)
        return clusters[self.point_indices_]

    def _outlier_scores(self, clusters: Array) -> Array:
        order = np.argsort(self.point_spacings_)
        order = order[grouped(clusters[order])[0]]
        sizes, reached = (
            np.bincount(clusters, self.point_weights_),
            self.point_weights_[order].cumsum(),
        )
        middles = order[np.searchsorted(reached, sizes.cumsum() - sizes / 2)]
        return self.point_spacings_ / self.point_spacings_[middles][clusters]

    def predict(self, X: Any, n_clusters: int | None = None) -> Array:
        """The label of each row's nearest fitted point.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
            For "precomputed", their distances to the fitted rows.
        n_clusters : int, optional
            Use this cut, in place of `labels_`.

        Returns
        -------
        ndarray of shape (n,)
        """
        if "labels_" not in vars(self):  # the full check is slow
            check_is_fitted(self)
        labels = self.labels_ if n_clusters is None else self.cut(n_clusters)
        is_plain = is_clean(self, X) and X.size <= FEW_VALUES and np.isfinite(X).all()
        table = X if is_plain else read_rows(self, X, reset=False)
        metric, space, rows = self._kept_search()
        metric.require_suitable(table, is_fit=False)
        if is_plain:
            return labels[rows[space.closest(np.asarray(table, np.float64))]]
        return labels[rows[np.concatenate([*map(space.closest, dense_blocks(table))])]]

    def _kept_search(self) -> tuple[Metric, Space, Array]:
        """The points' metric and space, and a row for each point."""
        basis = self.points_, self.metric, self.metric_params, self.backend, self.n_threads
        kept = kept_by(self).get(Space)
        if not (kept and all(map(is_, kept[0], basis))):
            rows = np.empty(len(self.points_), np.intp)
            rows[self.point_indices_] = np.arange(len(self.point_indices_))
            kept = self._kept[Space] = basis, (self._metric, self._space(None), rows)
        return kept[1]

    def entropy_matrix(self) -> Array:
        """The entropic dissimilarity matrix, in nats: the entropy of each link in `layers_`.

        It costs M⁴ operations a point, where the ranking alone took M³.

        Returns
        -------
        ndarray of the shape of `layers_`
        """
        check_is_fitted(self)
        if self._metric.is_precomputed:
            raise ValueError('The entropy needs coordinates, which "precomputed" lacks.')
        points = self._metric.coordinates(self.points_) if self.is_mapped_ else self.points_
        if not self.layers_.size:
            return np.empty(self.layers_.shape)
        targets = np.empty((len(self.points_), self.layers_.shape[1]), np.intp)
        targets[self.point_indices_] = self.point_indices_[self.layers_]
        entropies = kernels.renyi_entropy_matrix(
            points, targets, self.bandwidth_, **self._placement
        )
        return entropies[self.point_indices_]

    def _read_dense(self, X: Any) -> Array:
        table = read_rows(self, X, reset=True)
        n, n_features = table.shape
        self._metric.require_suitable(table, is_fit=True)
        if self._metric.is_precomputed:
            return dense(table)
        if n > MOST_POINTS:
            raise ValueError(f"LEGClust takes at most {MOST_POINTS:,} rows, but X has {n:,}.")
        row_bytes = 32 * (n_features + min(self.n_neighbors, n))
        require_memory(n * row_bytes, f"Clustering {n:,} dense rows of {n_features:,} features")
        return dense(table).astype(np.float64, copy=False)

    def _require_points(self, n_clusters: int | None) -> None:
        n_distinct = len(self.points_)
        if n_clusters and n_clusters > n_distinct:
            raise ValueError(
                f"n_clusters={n_clusters} exceeds the {n_distinct} distinct rows of X."
            )

    @property
    def _metric(self) -> Metric:
        return Metric(self.metric, self.metric_params or {})

    def _space(self, table: Array | None) -> Space:
        return self._metric.space(self.points_, table, self.backend, self.n_threads)

    def _build(self, table: Array, firsts: Array, graph: Any) -> tuple[_hierarchy.Hierarchy, Array]:
        """The hierarchy, and the strength of each number of clusters from 1."""
        if len(firsts) == 1:
            self.layers_, self.bandwidth_ = np.empty((len(self.point_indices_), 0), np.intp), 1.0
            self.point_spacings_, no_pairs = np.ones(1), np.empty((0, 2), np.int64)
            return _hierarchy.Hierarchy(no_pairs, np.empty(0), np.ones(1)), np.zeros(1)
        space = self._space(table)
        links, scale = self._layers(space, graph)
        counts = np.bincount(self.point_indices_)
        masses = counts / (rarest := int(counts.min()))
        self.point_spacings_ = np.exp(scale.reach - np.log(masses) / scale.dimension)
        if self.linkage == "ratio":
            least = self._min_size(1)
            found = _hierarchy.by_ratio(space, links, masses, rarest, scale, least, self.n_threads)
            if graph is None and isinstance(space, EuclideanSpace):
                found = without_rounding(found, space, counts, least, self.backend, self.n_threads)
            if are_few_values(counts, int(found[1].argmax()) + 1):
                points = None if self._metric.is_precomputed else self.points_
                found = _hierarchy.by_gaps(space, points, counts, scale.unit, least) or found
        else:
            hierarchy = _hierarchy.by_layers(space, links, scale.unit, int(self.min_connections))
            found = hierarchy, hierarchy.lives(max(self._min_size(10), 2))
        targets = links.targets
        del links, space  # the layers need their room
        self.layers_ = rows_of(targets, self.point_indices_, firsts, self.n_threads)
        return found

    def _layers(self, space: Space, graph: Any) -> tuple[Links, Scale]:
        m = min(int(self.n_neighbors), len(self.points_) - 1)
        if graph is None:
            links = space.search.others(m)
        else:
            links = links_from_graph(graph, space, self.point_indices_, m)
        links = links._replace(lengths=restore_ties(links.lengths, space.ties))
        if not (reach := middle(links.lengths[:, -1])) > 1e-140:
            raise ValueError(
                "Most rows are at no distance from their neighbours. Either the metric cannot "
                "tell them apart, or an outlier is too far away for float64 to."
            )
        scale, is_euclidean = Scale.of(links), isinstance(space, EuclideanSpace)
        points = space.points if isinstance(space, EuclideanSpace) else Points(self.points_)
        if self.bandwidth == "auto" and self._metric.is_precomputed:
            self.bandwidth_ = 1.0  # it is not used, and the points have no coordinates
        elif self.bandwidth == "auto":
            least = reach if is_euclidean else 0.0
            self.bandwidth_ = points.unscale_length(automatic_bandwidth(points, least))
        else:
            self.bandwidth_ = float(self.bandwidth)
        if self.ranking == "entropy" and is_euclidean:
            rank_by_entropy(
                points, links, points.scale_length(self.bandwidth_), reach, **self._placement
            )
        return links, scale

    def _describe(self, hierarchy: _hierarchy.Hierarchy, firsts: Array) -> None:
        """The hierarchy over all the rows, in which equal ones merge first."""
        repeats = np.flatnonzero(firsts[self.point_indices_] != np.arange(len(self.point_indices_)))
        twins = np.column_stack([firsts[self.point_indices_[repeats]], repeats])
        self.children_, sizes = binary_tree(np.concatenate([twins, firsts[hierarchy.pairs]]))
        self.distances_ = np.concatenate([np.zeros(len(twins)), hierarchy.heights])
        self.linkage_matrix_ = np.column_stack([self.children_, self.distances_, np.add(*sizes.T)])

    def _min_size(self, n_clusters: int) -> int:
        if self.min_cluster_size != "auto":
            return int(self.min_cluster_size)
        return len(self.points_) // (4 * n_clusters) if self.linkage == "layered" else FEWEST

    def _upgrade_fitted_format_1(self) -> None:
        """Its hierarchy gave repeats no weight, its entropies were Euclidean, and it kept no
        distances."""
        self.is_mapped_ = False
        self.point_weights_, self.point_spacings_ = np.ones((2, len(self.points_)))
        self.outlier_scores_ = np.full(len(self.labels_), np.nan)
        self.candidates_, self.candidate_strengths_ = np.array([self.n_clusters_]), np.zeros(1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._metric.is_precomputed
        tags.input_tags.sparse = not self._metric.is_precomputed
        return tags

    def _check_fitted(self) -> None:
        super()._check_fitted()
        check_merges(self)
        check_points(self)
        check_children(self)
