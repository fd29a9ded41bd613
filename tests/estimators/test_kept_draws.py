"""Sweeps and normalising constants are kept between calls, and must follow their model."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone

import fastnn
from fastnn._estimator.seeds import draw_seed
from fastnn._rules.boltzmann import gibbs

from ..support import assert_close, assert_same_bits
from .models import SHORT
from .test_kept import holders

X = np.random.default_rng(0).random((90, 20)).round()
MACHINES = {
    "binary": fastnn.RBM(24, **SHORT),
    "drelu": fastnn.RBM(5, hidden="drelu", **SHORT),
    "gaussian": fastnn.GaussianRBM(24, **SHORT),
    "categorical": fastnn.CategoricalRBM(24, **SHORT),
    "deep": fastnn.DeepBoltzmannMachine((24, 5), **SHORT),
}
MODELS = MACHINES | {
    "belief": fastnn.DeepBeliefNetwork((20, 24), pretrain=fastnn.RBM(**SHORT), **SHORT),
    "student": fastnn.ProductOfStudentT(explained_variance=1, **SHORT),
    "spike and slab": fastnn.SpikeSlabRBM(4, explained_variance=0.2, **SHORT),
}


def draws(model, seed=0, n_chains=9):
    if hasattr(model, "gibbs"):
        return [model.gibbs(X[:n_chains], 5, random_state=seed)]
    scores = [model.score_samples(X[:3])] if hasattr(model, "score_samples") else []
    return [model.sample(9, 5, random_state=seed), *scores]


@pytest.mark.parametrize("name", [*MACHINES, "belief"])
def test_kept_sweeps_are_those_of_a_new_run(name, monkeypatch):
    model = clone(MODELS[name]).fit(X)
    draws(model, 1)
    with monkeypatch.context() as patch:
        patch.setattr(gibbs, "_record_sweep", None)
        found = draws(model)
    monkeypatch.setattr(gibbs, "FIRST_SLICE_WORK", 1)
    assert_same_bits(draws(copy.copy(model)), found)
    monkeypatch.setattr(gibbs, "KEPT_WEIGHTS", 0)
    assert_same_bits(draws(model), found)


@pytest.mark.usefixtures("brief_annealing")
@pytest.mark.parametrize("name", MODELS)
def test_every_edit_is_seen_by_the_next_draw(name):
    model = clone(MODELS[name]).fit(X)
    first = draws(model)
    for holder, key in [*holders(model)]:
        if key in ("start_scales_", "start_shares_"):  # log Z does not depend on them
            continue
        for is_in_place in True, False:
            holder[key] = holder[key] if is_in_place else holder[key].copy("K")
            holder[key] *= 0.8
            assert_same_bits(draws(model), draws(copy.copy(model)))
    assert not np.array_equal(draws(model)[0], first[0])


@pytest.mark.parametrize("name", MACHINES)
def test_a_few_chains_follow_edits_and_sweep_as_many_do(name):
    model = clone(MODELS[name]).set_params(dtype="float64").fit(X)
    for _ in range(2):
        model.components_ *= 3
        assert_close(draws(model, n_chains=2), [draws(copy.copy(model))[0][:2]], np.float64)


def test_settings_and_transposes_are_seen():
    rbm, student = (clone(MODELS[name]).fit(X) for name in ("gaussian", "student"))
    for settings in {}, {"min_variance": 1e-4}, {"precision": "full"}, {"n_threads": 1}:
        assert_same_bits(draws(rbm.set_params(**settings)), draws(copy.copy(rbm)))
    draws(student)
    student.filters_ = student.filters_.T
    assert_same_bits(draws(student), draws(copy.copy(student)))


def test_threads_share_no_chains_and_no_seeds():
    model, seeds = clone(MODELS["gaussian"]).fit(X), range(200)
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(lambda seed: draws(model, seed)[0], seeds)]
    assert_same_bits(found, [draws(model, seed)[0] for seed in seeds])
    for seed in 0, 7, 2**32 - 1:
        assert draw_seed(seed) == np.random.RandomState(seed).randint(2**63, dtype=np.int64)
    with pytest.raises(ValueError, match="random_state"):
        model.gibbs(X, 2, random_state=2**32)


def test_a_mean_field_in_float32_gives_the_bound_of_one_in_float64():
    single = clone(MODELS["deep"]).set_params(dtype="float32").fit(X)
    double = copy.copy(single)
    double._set_parameters([own.astype(np.float64) for own in single._parameters()])
    np.testing.assert_allclose(single.free_energy(X), double.free_energy(X), rtol=1e-9)
