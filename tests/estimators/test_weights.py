"""Sample and class weights of any size."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from fastnn import EnsembleClassifier, EnsembleRegressor, SelfGeneratingClassifier

from ..support import assert_same_bits
from .models import MODELS, WEIGHTED, by_default, outputs

X, y = load_iris(return_X_y=True)
UNEVEN = np.arange(150) % 3 + 1.0
CLASSIFIERS = [name for name in WEIGHTED if is_classifier(MODELS[name])]
CLASS_WEIGHTED = [name for name in CLASSIFIERS if name != "rbm classifier"]


@pytest.mark.parametrize("weight", [1e-30, 1e-9, 1e-4, 0])
@pytest.mark.parametrize("name", WEIGHTED)
def test_a_junk_row_of_next_to_no_weight_changes_nothing(name, weight):
    plain = clone(MODELS[name]).fit(X, y, UNEVEN)
    junk = np.r_[X, np.full((1, 4), 1e9)], np.r_[y, 1], np.r_[UNEVEN, weight]
    assert_same_bits([outputs(clone(plain).fit(*junk), X)], [outputs(plain, X)])


@pytest.mark.parametrize("name", WEIGHTED)
def test_junk_may_be_most_of_the_rows_or_lie_in_the_targets(name):
    model = clone(MODELS[name])
    rows, targets = np.full((300, 4), 1e9), np.ones(300, int)
    if not is_classifier(model):
        rows, targets = np.r_[X, X], 1e9 * targets
    junk = np.r_[X, rows], np.r_[y, targets], np.r_[UNEVEN, np.full(300, 1e-12)]
    assert_same_bits([outputs(model.fit(*junk), X)], [outputs(model.fit(X, y, UNEVEN), X)])


@pytest.mark.parametrize("name", CLASS_WEIGHTED)
def test_a_junk_class_of_next_to_no_weight(name):
    model = by_default(name, class_weight={0: 1, 1: 1, 2: 1, 3: 1e-30})
    assert model.fit(np.r_[X, np.full((1, 4), 1e9)], np.r_[y, 3]).score(X, y) > 0.95


def test_light_rows_that_are_no_outliers_are_kept():
    rows = np.r_[0:50, 0:50, 0:150]
    model = EnsembleClassifier([DecisionTreeClassifier()])
    assert model.fit(X[rows], y[rows], np.where(y[rows], 1, 1e7)).score(X, y) == 1


@pytest.mark.parametrize("weight", [1e307, 1e-320])
@pytest.mark.parametrize("name", WEIGHTED)
def test_equal_weights_at_the_ends_of_the_range_equal_ones(name, weight):
    plain, extreme = (clone(MODELS[name]).fit(X, y, np.full(150, w)) for w in (1, weight))
    np.testing.assert_allclose(outputs(extreme, X), outputs(plain, X), atol=1e-9)


@pytest.mark.parametrize("unit", [2.0**1020, 2.0**-1060])
@pytest.mark.parametrize("name", [name for name in WEIGHTED if "mixture" not in name])
def test_networks_take_weights_in_any_unit(name, unit):
    plain, extreme = (clone(MODELS[name]).fit(X, y, w) for w in (UNEVEN, UNEVEN * unit))
    assert_same_bits([outputs(extreme, X)], [outputs(plain, X)])


@pytest.mark.parametrize("name", CLASS_WEIGHTED)
def test_light_classes_are_learned_where_a_heavy_one_does_not_compete(name):
    assert by_default(name, class_weight={0: 1e4}).fit(X, y).score(X, y) > 0.93


@pytest.mark.parametrize("unit", [1e-3, 1, 50])
@pytest.mark.parametrize(
    ("kind", "member"), [(EnsembleClassifier, LogisticRegression()), (EnsembleRegressor, Ridge())]
)
def test_a_member_gets_the_weights_as_they_were_given(kind, member, unit):
    together, alone = (m.fit(X - 3, y - 1, unit * UNEVEN) for m in (kind([member]), member))
    np.testing.assert_allclose(outputs(together, X - 3), outputs(alone, X - 3), atol=1e-12)


@pytest.mark.parametrize("kind", [EnsembleClassifier, SelfGeneratingClassifier])
def test_weights_reach_a_pipeline_inside_a_search(kind):
    search = GridSearchCV(make_pipeline(DummyClassifier()), {}, cv=KFold(2))
    model = kind(search, class_weight={2: 100}, random_state=0)
    assert (model.fit(X, np.arange(150) % 3).predict(X) == 2).all()
