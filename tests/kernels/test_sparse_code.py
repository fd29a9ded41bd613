import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastnn import kernels

from ..reference.coding import lasso, lasso_cost
from ..support import BAD_ROWS, CONTAINERS, assert_same_bits, seeds, sizes, small_sizes, unit_rows


def assert_optimal(X, D, alpha, slack=1e-4, **options):
    codes = kernels.sparse_code(X, D, alpha, **options)
    assert codes.dtype == D.dtype
    best = lasso_cost(X, D, lasso(X, D, alpha), alpha)
    assert lasso_cost(X, D, codes, alpha).mean() <= (1 + slack) * best.mean()


@given(small_sizes, sizes, sizes, st.sampled_from([0.05, 0.5]), st.sampled_from([0, 0.3]), seeds)
def test_codes_meet_the_optimality_conditions(
    backend, dtype, n, features, atoms, alpha, beta, seed
):
    rng = np.random.default_rng(seed)
    X, D = (rng.normal(0, features**-0.5, (rows, features)).astype(dtype) for rows in (n, atoms))
    predicted = rng.normal(0, 0.2, (n, atoms)).astype(dtype)
    H = kernels.sparse_code(X, D, alpha, beta=beta, predicted=predicted, tol=0, backend=backend)

    H64, slack = H.astype(float), 2e-5 if dtype == np.float32 else 1e-9
    pull = (X - H64 @ D) @ D.T + beta * (predicted - H64)
    assert np.abs(pull).max() <= alpha + slack
    assert np.abs(pull - alpha * np.sign(H64))[H != 0].max(initial=0) <= slack


@given(small_sizes, small_sizes, st.sampled_from([0.02, 0.3]), seeds)
def test_codes_match_the_reference(backend, features, atoms, alpha, seed):
    rng = np.random.default_rng(seed)
    X, D = rng.normal(size=(4, features)), rng.normal(size=(atoms, features))
    codes = kernels.sparse_code(X, D, alpha, tol=1e-9, backend=backend)
    np.testing.assert_allclose(codes, lasso(X, D, alpha), atol=1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e-3, 1, 1e9])
def test_default_tolerance_holds_in_any_units(backend, dtype, unit, digits):
    X, D = (unit * digits[0][:12]).astype(dtype), digits[0][100:250].astype(dtype)
    assert_optimal(X, D, 0.1 * unit, backend=backend)


@pytest.mark.parametrize("alpha", [1e-3, 0.1, 2])
@pytest.mark.parametrize(
    "flaw", ["repeats", "zeros", "near repeats", "low rank", "unequal lengths"]
)
def test_degenerate_dictionaries(backend, dtype, flaw, alpha):
    rng = np.random.default_rng(0)
    X, D = rng.normal(size=(20, 12)), rng.normal(size=(20, 12))
    D = {
        "repeats": np.vstack([D, D, -D]),
        "zeros": np.vstack([0 * D, D]),
        "near repeats": np.vstack([D, D + 1e-4 * rng.normal(size=D.shape)]),
        "low rank": D[:, :3] @ D[:3],
        "unequal lengths": D * np.geomspace(0.1, 10, 20)[:, None],
    }[flaw]
    assert_optimal(X.astype(dtype), D.astype(dtype), alpha, backend=backend)


@pytest.mark.parametrize(
    ("offset", "alpha"), [(0, 1e-5), (0, 1e-3), (0, 0.005), (10, 0.1), (10, 1)]
)
@pytest.mark.heavy
def test_penalties_near_the_rounding_of_float32(backend, dtype, digits, offset, alpha):
    X = (digits[0] + offset).astype(dtype)
    assert_optimal(X[:10], X[100:300], alpha, backend=backend)


def test_no_penalty_is_least_squares_and_a_large_one_gives_zeros(backend):
    rng = np.random.default_rng(0)
    X, D = rng.normal(size=(5, 12)), rng.normal(size=(30, 12))
    np.testing.assert_allclose(
        kernels.sparse_code(X, D[:7], 0, backend=backend), X @ np.linalg.pinv(D[:7])
    )
    np.testing.assert_allclose(kernels.sparse_code(X, D, 0, backend=backend) @ D, X, atol=1e-4)
    assert not kernels.sparse_code(X, D, 1e3, backend=backend).any()


@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_gives_the_same_bits(container, tmp_path):
    rng = np.random.default_rng(0)
    X, D, out = unit_rows(rng, (9, 20), "binary"), rng.normal(size=(40, 20)), np.zeros((40, 9)).T
    assert kernels.sparse_code(CONTAINERS[container](X, tmp_path), D, 0.5, out=out) is out
    assert_same_bits([out], [kernels.sparse_code(X, D, 0.5)])


@pytest.mark.parametrize("case", BAD_ROWS)
def test_bad_rows_in_either_argument(case):
    (spoil, match), good = BAD_ROWS[case], np.eye(5)
    for X, D in (spoil(good), good), (good, spoil(good)):
        with pytest.raises(ValueError, match=match):
            kernels.sparse_code(X, D, 0.1)


def test_bad_arguments(backend):
    X, out = np.eye(5, dtype=np.float32), np.ones((5, 5), np.float32)
    for match, arguments, options in [
        ("alpha", (X, X, -1), {}),
        ("features", (X, X[:, 1:], 1), {}),
        ("predicted must have shape", (X, X, 1), {"beta": 1, "predicted": X[1:]}),
        ("too large for float32", (1e30 * X, 1e-10 * X, 1), {}),
    ]:
        with pytest.raises(ValueError, match=match):
            kernels.sparse_code(*arguments, **options, out=out, backend=backend)
    assert (out == 1).all()
    with pytest.raises(MemoryError, match="GiB"):
        kernels.sparse_code(X, np.broadcast_to(X[0], (10**7, 5)), 1)


def coherent_problems():
    rng = np.random.default_rng(0)
    bumps = np.exp(-np.square(np.linspace(0, 1, 64) - np.linspace(0, 1, 200)[:, None]) / 0.08)
    offset = rng.normal(1000, 1, (148, 32))
    for X, D in (rng.normal(size=(20, 64)), bumps), (offset[:20], offset[20:]):
        yield [A / np.linalg.norm(A, axis=1, keepdims=True) for A in (X, D)]


@pytest.mark.parametrize("alpha", [1e-5, 2e-4, 3e-3, 0.02])
def test_coherent_dictionaries(backend, dtype, alpha):
    for X, D in coherent_problems():
        assert_optimal(X.astype(dtype), D.astype(dtype), alpha, backend=backend)


@pytest.mark.parametrize("alpha", [0, 1e-8, 1e-6])
@pytest.mark.heavy
def test_rounding_never_makes_a_code_worse_than_none(backend, dtype, alpha):
    for X, D in coherent_problems():
        codes = kernels.sparse_code(X, D.astype(dtype), alpha, backend=backend)
        assert lasso_cost(X, D.astype(dtype), codes, alpha).max() < 0.5
        encoder = D, np.zeros(len(D)), np.ones(len(D))
        assert (
            kernels.psd_gradients(X, D.astype(dtype), *encoder, alpha=alpha, backend=backend)[0]
            < 0.5
        )


def test_atoms_whose_products_underflow(backend):
    tiny = np.float32(1e-19) * np.eye(2, dtype=np.float32)
    np.testing.assert_allclose(
        kernels.sparse_code(tiny, tiny, 1e-39, backend=backend), 0.9 * np.eye(2), rtol=1e-6
    )
    with pytest.raises(ValueError, match="longest atom"):
        kernels.sparse_code(np.eye(2), 1e-170 * np.eye(2), 1, backend=backend)


def overcomplete(seed, dtype, features=12, atoms=30):
    rng = np.random.default_rng(seed)
    X, D = (rng.normal(0, features**-0.5, (rows, features)).astype(dtype) for rows in (7, atoms))
    return X, D, rng.random(X.shape) < 0.7


def assert_stationary(X, D, H, alpha, mask=True, positive=False, slack=2e-5):
    pull = (mask * (X - H.astype(float) @ D)) @ D.T
    assert ((pull if positive else np.abs(pull)) <= alpha + slack).all()
    assert np.abs(pull - alpha * np.sign(H))[H != 0].max(initial=0) <= slack
    assert not positive or (H >= 0).all()


@given(sizes, sizes, st.booleans(), st.booleans(), seeds)
def test_positive_and_masked_codes_are_optimal(
    backend, dtype, features, atoms, positive, is_masked, seed
):
    X, D, known = overcomplete(seed, dtype, features, atoms)
    known[0], mask = False, known if is_masked else None
    given = np.where(known, X, np.nan) if is_masked else X
    H = kernels.sparse_code(given, D, 0.05, positive=positive, mask=mask, tol=0, backend=backend)
    assert_stationary(X, D, H, 0.05, known if is_masked else True, positive)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("bound", [1e-7, 0.02, 0.6])
def test_a_bound_on_the_error_gives_the_lasso_that_meets_it(
    backend, dtype, bound, is_masked, positive
):
    X, D, known = overcomplete(0, dtype, atoms=70)
    options = {"mask": known if is_masked else None, "positive": positive, "backend": backend}
    H, known = (
        kernels.sparse_code(X, D, max_error=bound, tol=1e-6, **options),
        known | (not is_masked),
    )
    residuals, lengths = known * (X - H.astype(float) @ D), np.square(known * X).sum(axis=1)
    np.testing.assert_allclose(np.square(residuals).sum(axis=1), lengths.clip(max=bound), rtol=2e-3)
    assert not H[lengths < bound].any()
    pulls = residuals @ D.T
    alphas = (pulls if positive else np.abs(pulls)).max(axis=1, keepdims=True)
    assert_stationary(X, D, H, alphas, known, positive)


def test_a_bound_out_of_reach_gives_least_squares(backend):
    X, D, _ = overcomplete(0, np.float64, atoms=4)
    for bound in 0, 1e-3:
        codes = kernels.sparse_code(X, D, max_error=bound, backend=backend)
        np.testing.assert_allclose(codes, X @ np.linalg.pinv(D), atol=1e-7)


@pytest.mark.heavy
def test_codes_of_many_atoms(backend, dtype):
    X, D, _ = overcomplete(0, dtype, 130, 260)
    H = kernels.sparse_code(X[:3], D, 0.004, tol=0, backend=backend)
    assert (H != 0).sum(axis=1).min() > 100
    assert_stationary(X[:3], D, H, 0.004, slack=1e-4)


def test_bad_masks_and_bounds():
    X, D, known = overcomplete(0, np.float64)
    for match, options in [
        ("either alpha or max_error", {}),
        ("either alpha or max_error", {"alpha": 1, "max_error": 1}),
        ("max_error must", {"max_error": -1}),
        ("beta=0", {"max_error": 1, "beta": 1}),
        ("mask must have the shape", {"alpha": 1, "mask": known[1:]}),
        ("mask must hold True", {"alpha": 1, "mask": X}),
    ]:
        with pytest.raises(ValueError, match=match):
            kernels.sparse_code(X, D, **options)
