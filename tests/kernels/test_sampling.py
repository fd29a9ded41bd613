"""An RBM's samples and likelihood, on bare arrays."""

import numpy as np
import pytest
from scipy import sparse

from fastnn import kernels

from ..reference import boltzmann
from ..reference.random import Draws
from ..support import assert_close, assert_same_bits, tied_layer, unit_rows


def start(dtype=np.float64, hidden=6, visible=37):
    rng = np.random.default_rng(0)
    return unit_rows(rng, (9, visible), "binary").astype(dtype), tied_layer(
        rng, hidden, visible, dtype
    )


@pytest.mark.parametrize("temperature", [1, 2.5])
def test_gibbs_makes_the_references_sweeps(backend, dtype, temperature):
    (chains, layer), record = start(dtype), np.zeros((2, 9, 37), bool)
    held, states = np.arange(37) < 5, [chains.astype(float)]
    for step in range(3, 7):
        rbm = boltzmann.Gibbs(
            [array.astype(float) / temperature for array in layer], Draws(5, step)
        )
        states.append(np.where(held, states[0], rbm.sweep(states[-1])))
    options = {"temperature": temperature, "clamped": held, "record": record, "backend": backend}
    assert kernels.gibbs(chains, *layer, n_steps=4, seed=5, first_step=3, **options) is chains
    np.testing.assert_array_equal([*record, chains], [states[2], states[4], states[4]])


def test_two_calls_equal_one_and_no_two_chains_share_draws():
    _, layer = start(np.float32, 40)
    whole, parts = np.zeros((2, 2048, 37), np.float32)
    kernels.gibbs(whole, *layer, n_steps=5, seed=1)
    kernels.gibbs(parts, *layer, n_steps=2, seed=1)
    kernels.gibbs(parts, *layer, n_steps=3, seed=1, first_step=2)
    assert_same_bits([parts], [whole])
    assert len(np.unique(whole, axis=0)) > 2000


def test_free_energy_and_exact_log_z(backend, dtype):
    X, layer = start(dtype)
    exact = [array.astype(float) for array in layer]
    energies = kernels.free_energy(sparse.csr_array(X), *layer, backend=backend)
    assert energies.dtype == dtype
    assert_close([energies], [boltzmann.free_energy(X, *exact)], dtype)
    log_z = kernels.log_partition(*layer, backend=backend)
    assert log_z == (pytest.approx(boltzmann.log_partition(*exact), 1e-12), 0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("visible", [37, 900])
def test_free_energy_reads_the_arrays_of_each_call(dtype, order, visible):
    X, layer = start(dtype, visible=visible)
    for factor in 1, 2:
        own = [np.array(factor * array, order=order) for array in layer]
        expected = boltzmann.free_energy(X, *(array.astype(float) for array in own))
        assert_close([kernels.free_energy(X, *own)], [expected], dtype)
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        kernels.free_energy(2 * X, *own)
    own[0][0] = np.nan
    for check_input, match in (True, "W contains NaN"), (False, "not finite"):
        with pytest.raises(ValueError, match=match):
            kernels.free_energy(X, *own, check_input=check_input)


@pytest.mark.parametrize(
    ("method", "has_rows"), [("ais", False), ("ais", True), ("reverse_ais", True)]
)
def test_annealed_log_z(method, has_rows):
    X, layer = start()
    rows = kernels.gibbs(X.repeat(9, axis=0), *layer, n_steps=50, seed=0) if has_rows else None
    value, error = kernels.log_partition(*layer, method=method, X=rows, n_steps=300)
    assert 0 < error < 0.05
    assert value == pytest.approx(boltzmann.log_partition(*layer), abs=0.1)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"clamped": np.ones(37)}, "clamped must be booleans"),
        ({"record": np.zeros((2, 9, 37))}, "divides n_steps=3"),
        ({"record": np.zeros((3, 9, 36))}, "record must have the shape"),
        ({"temperature": 0}, "temperature"),
        ({"W": np.full((6, 37), np.nan)}, "W contains NaN"),
        ({"W": np.zeros((37, 6))}, "b_hidden must have shape"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(options, match):
    chains, layer = start()
    arguments = dict(zip(("W", "b_hidden", "b_visible"), layer, strict=True)) | options
    with pytest.raises(ValueError, match=match):
        kernels.gibbs(chains, n_steps=3, seed=0, **arguments)
    assert_same_bits([chains], [start()[0]])
