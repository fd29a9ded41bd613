"""What `fastnn.plot` draws."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from scipy.cluster import hierarchy
from sklearn.base import BaseEstimator
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import fastnn
from fastnn import plot
from fastnn.plot._common import MIXED, PALETTE

from .support import run_python

pytestmark = pytest.mark.filterwarnings("error")
plt.switch_backend("agg")

DIGITS, NUMBERS = load_digits().data[:100] / 16, load_digits().target[:100]
BLOBS, GROUPS = make_blobs(120, centers=[(0, 0), (9, 1), (3, 8)], random_state=0)
AWKWARD = np.array(["$1 \\nosuch$", "$5 to $9", "_low"])  # sorted; the first is bad mathematics
BELIEF = {"pretrain": fastnn.RBM(max_iter=1), "max_iter": 1, "random_state": 0}
QUICK = {"max_iter": 5, "random_state": 0}
SMALL = {"weight_decay": 0.01, "hidden_layer_sizes": 4, "max_iter": 30, "random_state": 0}


@pytest.fixture
def ax():
    return Figure((3, 2), dpi=40).subplots()


@pytest.fixture(scope="module")
def rbm():
    return fastnn.RBM(7, **QUICK).fit(DIGITS)


@pytest.fixture(scope="module")
def clusters():
    return fastnn.LEGClust(3).fit(np.r_[BLOBS, BLOBS[:5]])


def tiles(ax, shape=(8, 8)):
    """The mosaic's images as flat rows in [0, 1], each read at the centres of its pixels."""
    picture, (_, right, bottom, _) = ax.images[0].get_array(), ax.images[0].get_extent()
    cells = [
        cell[1:-1, 1:-1]
        for strip in np.split(np.asarray(picture), round(bottom + 0.5))
        for cell in np.split(strip, round(right + 0.5), axis=1)
        if cell[..., 3].any()
    ]
    zoom = len(cells[0]) // shape[0]
    images = np.array(cells)[:, ::zoom, ::zoom, : 3 if len(shape) == 3 else 1]
    assert images.shape[1:3] == shape[:2]
    return images.reshape(len(cells), -1) / 255


def assert_shades(drawn, expected):
    np.testing.assert_allclose(drawn, expected, atol=2 / 255)


def words(texts):
    assert not any(text.get_parse_math() for text in texts)
    return [text.get_text() for text in texts]


def groups_of(colors):
    """Places in the palette, and -1 for the grey of several groups."""
    matches = np.isclose(np.asarray(colors)[..., None, :3], np.r_[[MIXED], PALETTE][:, :3]).all(-1)
    assert matches.any(axis=-1).all()
    return matches.argmax(axis=-1) - 1


def regions(ax):
    """The centre of each cell of the background, its expert and its opacity."""
    picture, (left, right, low, high) = ax.images[0].get_array(), ax.images[0].get_extent()
    assert ax.images[0].origin == "lower"
    steps = (np.arange(len(picture)) + 0.5) / len(picture)
    xs, ys = np.meshgrid(left + steps * (right - left), low + steps * (high - low))
    return np.c_[xs.ravel(), ys.ravel()], groups_of(picture).ravel(), picture[..., 3].ravel()


# Images


@pytest.mark.parametrize(
    ("model", "weights"),
    [
        (fastnn.PSD(7, **QUICK), lambda m: m.components_),
        (fastnn.StackedEncoder((7, 4), random_state=0), lambda m: m.blocks_[0].components_),
        (fastnn.DeepClassifier(7, pretrain=fastnn.RBM(), **QUICK), lambda m: m.coefs_[0].T),
        (fastnn.DeepBeliefNetwork((7, 4), **BELIEF), lambda m: m.coefs_[0].T),
        (fastnn.DeepBeliefNetwork(7, **BELIEF), lambda m: m.top_.components_[:, :64]),
    ],
)
def test_filters_are_the_first_layer_with_zero_in_the_middle(model, weights, ax):
    W = weights(model.fit(DIGITS, NUMBERS))
    assert plot.filters(model, ax=ax) is ax
    assert_shades(tiles(ax), 0.5 + W / np.abs(W).max(axis=1, keepdims=True) / 2)


@pytest.mark.parametrize("shape", [(3, 4), (2, 2, 3), (4, 3, 1)])
def test_other_shapes_and_a_dead_unit(shape, ax):
    model = fastnn.RBM(5, **QUICK).fit(DIGITS[:, :12])
    model.components_[:] = np.linspace(-1, 1, 12)
    model.components_[1] = 0
    plot.filters(model, 3, image_shape=shape, n_columns=2, ax=ax)
    assert_shades(tiles(ax, shape[:2] if 1 in shape else shape), 0.5 + model.components_[:3] / 2)
    assert ax.get_title() == "3 of 5 filters"
    with pytest.raises(ValueError, match=r"12 features are not a square.*image_shape"):
        plot.filters(model)


@pytest.mark.parametrize("form", [np.ndarray.tolist, sparse.coo_matrix, pd.DataFrame])
def test_reconstructions_share_the_inputs_scale(form, ax):
    X = DIGITS * 200 + 30
    data = form(X).add_prefix("pixel ") if form is pd.DataFrame else form(X)
    model = fastnn.AutoEncoder(5, loss="squared_error", **QUICK).fit(data)
    plot.reconstructions(model, data, 4, ax=ax)
    both = np.r_[X[:4], model.inverse_transform(model.transform(data))[:4]]
    assert_shades(tiles(ax), ((both - 30) / 200).clip(0, 1))


def test_samples_get_the_keywords_and_a_new_figure(rbm):
    ax = plot.samples(rbm, 5, n_steps=3, random_state=1)
    assert_shades(tiles(ax), rbm.sample(5, 3, random_state=1))
    assert ax is plt.gca()
    plt.close(ax.figure)


@pytest.mark.parametrize(("shape", "drawn"), [((4, 8, 2), (4, 16)), ((1, 16, 4), (4, 16))])
def test_channels_that_are_no_colours_are_drawn_apart(shape, drawn, ax):
    def apart(rows):
        return rows.reshape(-1, *shape).swapaxes(2, 3).reshape(len(rows), -1)

    model = fastnn.RBM(5, image_shape=shape, **QUICK).fit(DIGITS)
    plot.reconstructions(model, DIGITS, 3, ax=ax)
    assert_shades(tiles(ax, drawn)[:3], apart(DIGITS[:3]))
    ax.clear()
    plot.samples(model, 2, n_steps=3, random_state=1, ax=ax)
    assert_shades(tiles(ax, drawn), apart(model.sample(2, 3, random_state=1)))


class Conditional(BaseEstimator):
    """Its samples are as bright as their label is late."""

    def fit(self):
        self.n_features_in_ = 4
        return self

    def sample(self, n_samples, *, y):
        return np.ones((n_samples, 4)) * np.searchsorted(AWKWARD, y).reshape(-1, 1) - 5


@pytest.mark.parametrize(
    ("codes", "rows", "columns"),
    [([0, 0, 1, 1, 2], [0, 1, 2], []), ([2, 0, 2, 0], [], [2, 0]), ([0, 1, 2, 0], [], [])],
)
def test_samples_name_the_lines_that_have_one_label(codes, rows, columns, ax):
    plot.samples(Conditional().fit(), y=list(AWKWARD[codes]), n_columns=2, ax=ax)
    assert_shades(tiles(ax, (2, 2))[:, 0], np.divide(codes, 2))
    assert words(ax.get_yticklabels()) == list(AWKWARD[rows])
    assert words(ax.get_xticklabels()) == list(AWKWARD[columns])


# Curves


def test_curves_of_two_models_and_of_a_warm_start(rbm, ax):
    model = fastnn.DeepClassifier(4, early_stopping=True, warm_start=True, **QUICK)
    model.fit(BLOBS, GROUPS).fit(BLOBS, GROUPS)
    plot.learning_curves(model, label="_a", ax=ax)
    plot.learning_curves(rbm, label=AWKWARD[0], ax=ax)
    train, held, other = ax.lines
    np.testing.assert_array_equal(train.get_data(), [range(1, 11), model.loss_curve_])
    np.testing.assert_array_equal(held.get_data(), [range(6, 11), model.validation_loss_curve_])
    assert train.get_color() == held.get_color() != other.get_color()
    assert words(ax.get_legend().get_texts()) == ["_a", "_a, validation", AWKWARD[0]]


@pytest.mark.parametrize(
    ("model", "parts", "names"),
    [
        (fastnn.StackedEncoder((4, 3), random_state=0), "blocks_", ["block 0", "block 1"]),
        (fastnn.EnsembleClassifier(n_estimators=11, **SMALL), "estimators_", ["11 networks"]),
    ],
)
def test_curves_of_parts(model, parts, names, ax):
    plot.learning_curves(model.fit(BLOBS, GROUPS), ax=ax)
    curves = [part.loss_curve_ for part in getattr(model, parts)]
    assert [list(line.get_ydata()) for line in ax.lines] == curves
    assert words(ax.get_legend().get_texts()) == names


# Clusters


def test_layer_graph_links_each_point_to_its_neighbours(clusters, ax):
    plot.layer_graph(clusters, [1, 3], n_clusters=9, ax=ax)
    lines, labels = ax.collections[0], clusters.cut(9)
    ends = map(tuple, np.reshape(lines.get_segments(), (-1, 4)))
    expected = {
        (*BLOBS[i], *BLOBS[j]): labels[i] if labels[i] == labels[j] else -1
        for i in range(120)
        for j in clusters.layers_[i, [0, 2]]
    }
    assert dict(zip(ends, groups_of(lines.get_colors()), strict=True)) == expected
    assert -1 in expected.values()


def test_layer_graph_keeps_the_lengths_of_a_tilted_plane(ax):
    tilt = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 2)))[0].T
    model = fastnn.LEGClust(3).fit(BLOBS @ tilt)
    segments = np.array(plot.layer_graph(model, ax=ax).collections[0].get_segments())
    lengths = np.linalg.norm(BLOBS - BLOBS[model.layers_[:, 0]], axis=1)
    drawn = np.linalg.norm(segments[:, 0] - segments[:, 1], axis=1)
    np.testing.assert_allclose(np.sort(drawn), np.sort(lengths))


@pytest.mark.parametrize("linkage", ["ratio", "layered"])
def test_dendrogram_is_scipys_in_the_clusters_colours(linkage, ax):
    model = fastnn.LEGClust(3, linkage=linkage).fit(BLOBS)
    lines = plot.dendrogram(model, 12, ax=ax).collections[0]
    theirs = hierarchy.dendrogram(model.linkage_matrix_, 12, "lastp", no_plot=True)
    assert words(ax.get_xticklabels()) == theirs["ivl"]
    segments, colors = np.array(lines.get_segments()), groups_of(lines.get_colors())
    bars = np.c_[np.array(theirs["icoord"])[:, 1:3] / 10 - 0.5, np.array(theirs["dcoord"])[:, 1]]
    np.testing.assert_allclose(
        segments[2::3].reshape(-1, 4)[:, [0, 2, 1]], bars[bars[:, 2].argsort()]
    )
    nodes = hierarchy.to_tree(model.linkage_matrix_, rd=True)[1]
    stems = np.flatnonzero(segments[:, 0, 1] == ax.get_ylim()[0])
    for stem in stems:
        rows = nodes[theirs["leaves"][int(segments[stem, 0, 0])]].pre_order()
        assert set(model.labels_[rows]) == {colors[stem]}
    assert (len(stems), colors[-1]) == (12, -1)
    assert ax.get_ylim()[1] > model.distances_[-1]


def test_dendrogram_names_rows_and_keeps_equal_ones_together(ax):
    model = fastnn.LEGClust(2).fit([[0], [1], [5], [9], [9]])
    plot.dendrogram(model, row_names=[*AWKWARD, "x", "y"], ax=ax)
    assert sorted(words(ax.get_xticklabels())) == sorted([*AWKWARD, "(2)"])


def test_dendrogram_of_a_long_chain(ax):
    model = fastnn.LEGClust(2, n_neighbors=3).fit(np.arange(1500.0)[:, None] ** 2)
    plot.dendrogram(model, 10**6, ax=ax)
    assert len(ax.collections[0].get_segments()) == 3 * 1499
    assert not ax.get_xticklabels()


# Gates


@pytest.mark.parametrize(
    "model",
    [
        fastnn.MixtureOfExpertsClassifier(3, n_init=1, **QUICK),
        fastnn.ClusteredModularClassifier(3, gating="hard", **SMALL),
        fastnn.SelfGeneratingClassifier("linear", prune=False, max_depth=2, **QUICK),
        fastnn.EnsembleClassifier(diversity=[[0], [1]], combiner="soft_competition", **SMALL),
    ],
    ids=lambda model: type(model).__name__,
)
def test_regions_belong_to_the_largest_share(model, ax):
    model.fit(BLOBS, GROUPS)
    plot.gate_regions(model, sparse.csr_array(BLOBS), GROUPS, resolution=70, ax=ax)
    places, experts, opacity = regions(ax)
    shares = (model.credits if hasattr(model, "credits") else model.gate_weights)(places)
    np.testing.assert_array_equal(experts, shares.argmax(axis=1))
    assert len(set(experts)) > 1
    leads = np.diff(np.sort(shares)[:, -2:])[:, 0]
    np.testing.assert_allclose(opacity, 0.09 + 0.36 * leads, atol=1e-5)
    for group, dots in enumerate(ax.collections[-3:]):
        np.testing.assert_array_equal(dots.get_offsets(), BLOBS[group == GROUPS])


@pytest.fixture(scope="module")
def wide():
    X = pd.DataFrame(np.c_[BLOBS, BLOBS @ [300, -200] + 1000], columns=AWKWARD)
    model = fastnn.ClusteredModularClassifier(3, clusterer="kmeans", gate=32, **SMALL)
    return model.fit(X, AWKWARD[GROUPS]), X


def test_a_slice_along_named_features_keeps_the_users_words(wide, ax):
    model, X = wide
    plot.gate_regions(model, X, AWKWARD[GROUPS], features=["_low", 0], resolution=20, ax=ax)
    places, experts, _ = regions(ax)
    rows = np.c_[places[:, 1], np.full(400, X.iloc[:, 1].median()), places[:, 0]]
    shares = model.gate_weights(pd.DataFrame(rows, columns=AWKWARD))
    np.testing.assert_array_equal(experts, shares.argmax(axis=1))
    owners = model.gate_weights(X[GROUPS == 2]).argmax(axis=1)
    np.testing.assert_array_equal(groups_of(ax.collections[-1].get_facecolors()), owners)
    assert words([ax.xaxis.label, ax.yaxis.label]) == ["_low", AWKWARD[0]]
    assert words(ax.get_legend().get_texts())[-3:] == list(AWKWARD)
    ax.figure.draw_without_rendering()


def test_rows_that_lie_in_the_principal_plane_lie_in_their_regions(wide, ax):
    plot.gate_regions(*wide, resolution=60, ax=ax)
    (places, experts, _), dots = regions(ax), ax.collections[-1]
    nearest = [np.abs(places - dot).sum(axis=1).argmin() for dot in np.array(dots.get_offsets())]
    np.testing.assert_array_equal(experts[nearest], groups_of(dots.get_facecolors()))
    assert len(set(experts[nearest])) == 3


def test_one_feature_and_a_mixtures_curve(ax):
    X = np.linspace(-1, 1, 80)[:, None]
    y = pd.Series(np.abs(X[:, 0]), name="_y")
    model = fastnn.MixtureOfExpertsRegressor(2, n_init=1, random_state=0).fit(X, y)
    places, experts, _ = regions(plot.gate_regions(model, X, y, resolution=20, ax=ax))
    np.testing.assert_array_equal(experts == experts[0], places[:, 0] < 0)
    np.testing.assert_array_equal(ax.collections[-1].get_offsets(), np.c_[X, y])
    assert ax.get_ylabel() == "_y"
    (line,) = plot.learning_curves(model, ax=Figure().subplots()).lines
    np.testing.assert_array_equal(line.get_ydata(), model.objective_curve_)


@pytest.mark.parametrize("combiner", ["soft_competition", "switch"])
def test_an_ensembles_gate_weights_give_its_prediction(combiner):
    X, y = BLOBS * 50 + 7, BLOBS.prod(axis=1)
    model = fastnn.EnsembleRegressor(diversity=[[0], [1]], combiner=combiner, cv=2, **SMALL)
    outputs = model.fit(X, y).member_outputs(X).reshape(120, 2)
    mixed = (model.gate_weights(X) * outputs).sum(axis=1)
    np.testing.assert_allclose(mixed, model.predict(X), atol=1e-3)


# Samples against data, and categories


@pytest.fixture(scope="module")
def letters():
    frame = pd.DataFrame(
        np.random.default_rng(0).choice(["A", "$x^2$ long"], (80, 3)), columns=["a", "$b$", "c"]
    )
    return fastnn.CategoricalRBM(2, max_iter=2, random_state=0).fit(frame), frame


def test_moments_and_components_are_those_of_the_visible_units(letters):
    (model, frame), weights = letters, 1.0 * (np.arange(80) < 40)
    on, samples = (
        np.stack([frame != "A", frame == "A"], axis=2).reshape(80, 6),
        frame.to_numpy()[40:],
    )
    ax = plot.moments(model, frame, samples, sample_weight=weights, ax=Figure().subplots())
    np.testing.assert_allclose(
        ax.collections[0].get_offsets().T, [on[:40].mean(0), on[40:].mean(0)], 1e-6
    )
    gappy = frame.mask(np.eye(80, 3, dtype=bool))
    ax = plot.moments(model, gappy, samples, ax=Figure().subplots())
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 0], on.mean(0), atol=0.013)
    ax = plot.moments(model, frame, order=2, ax=Figure().subplots())
    between = np.cov(on.T, bias=True)[np.arange(6)[:, None] // 2 < np.arange(6) // 2]
    np.testing.assert_allclose(
        np.sort(ax.collections[0].get_offsets()[:, 0]), np.sort(between), atol=1e-6
    )
    data, drawn = plot.principal_components(
        model, frame, samples, ax=Figure().subplots()
    ).collections
    np.testing.assert_allclose(data.get_offsets()[40:], drawn.get_offsets(), atol=1e-5)
    np.testing.assert_allclose(
        data.get_offsets().var(axis=0), np.linalg.eigvalsh(np.cov(on.T, bias=True))[:-3:-1], 1e-4
    )


def test_couplings_and_a_units_logo(letters):
    model, _ = letters
    ax = plot.couplings(model, ax=Figure().subplots())
    np.testing.assert_array_equal(ax.images[0].get_array(), model.couplings())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "$b$", "c"]
    ax = plot.unit_weights(model, 1, ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO())
    heights = [
        own.get_patch_transform().transform_path(own.get_path()).get_extents().height
        for own in ax.patches
    ]
    np.testing.assert_allclose(heights, np.abs(model.unit_weights(1)).ravel(), 1e-4)
    model.components_[...], model.components_[0, 0], model.components_[1, [0, -1]] = 0, 2, 0.5
    assert plot.unit_weights(model, ax=Figure().subplots()).get_title() == "Hidden unit 1"


# Errors


@pytest.mark.parametrize("name", plot.__all__)
def test_unfitted_and_unsuitable_models(name):
    with_rows = "reconstructions", "gate_regions", "moments", "principal_components"
    draw, data = getattr(plot, name), [BLOBS] * (name in with_rows)
    with pytest.raises(NotFittedError):
        draw(fastnn.RBM(), *data)
    with pytest.raises(TypeError, match=r"needs .* MinMaxClassifier is not one"):
        draw(fastnn.MinMaxClassifier(**SMALL).fit(BLOBS, GROUPS), *data)


def test_bad_arguments_are_named_and_open_no_figure(rbm, clusters, wide):
    averaged = fastnn.EnsembleClassifier(**SMALL).fit(BLOBS, GROUPS)
    before = plt.get_fignums()
    for message, call in {
        "n_filters": lambda: plot.filters(rbm, 0),
        "n_columns": lambda: plot.samples(rbm, n_columns=0),
        "holds 72 values": lambda: plot.filters(rbm, image_shape=(8, 9)),
        "image_shape must": lambda: plot.filters(rbm, image_shape=8),
        "last step": lambda: plot.filters(make_pipeline(rbm)),
        "layers must be an integer from 1 to 20": lambda: plot.layer_graph(clusters, 0),
        "row_names has 1": lambda: plot.dendrogram(clusters, row_names=["a"]),
        "features must": lambda: plot.gate_regions(*wide, features=["_low", "nosuch"]),
        "two different": lambda: plot.gate_regions(*wide, features=["_low", 2]),
        "y must have shape": lambda: plot.gate_regions(*wide, GROUPS[1:]),
        "feature names": lambda: plot.gate_regions(wide[0], wide[1].iloc[:, ::-1]),
        "with a gate": lambda: plot.gate_regions(averaged, BLOBS),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert plt.get_fignums() == before


def test_matplotlib_is_optional():
    printed = run_python("""
        import sys, fastnn
        assert "matplotlib" not in sys.modules
        sys.modules["matplotlib"] = None
        try:
            import fastnn.plot
        except ImportError as error:
            print(error)
    """)
    assert "`plot` extra" in printed
