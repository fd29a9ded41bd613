"""Whether two objects are the same in every type and bit. It shares no code with the format."""

import numpy as np
from scipy import sparse


def assert_identical(ours, theirs, where="model"):
    assert type(ours) is type(theirs), where
    if isinstance(ours, np.ndarray | np.generic):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        if ours.dtype.kind in "OT":
            assert_identical(ours.tolist(), theirs.tolist(), where)
        elif ours.dtype == np.longdouble:  # which has bytes of padding
            assert np.array_equal(ours, theirs), where
        else:
            assert ours.tobytes() == theirs.tobytes(), where
    elif isinstance(ours, list | tuple):
        assert len(ours) == len(theirs), where
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_identical(*pair, f"{where}[{i}]")
    elif isinstance(ours, dict):
        assert_identical(list(ours), list(theirs), f"the keys of {where}")
        for key, pair in zip(ours, zip(ours.values(), theirs.values(), strict=True), strict=True):
            assert_identical(*pair, f"{where}[{key!r}]")
    elif (state := _state(ours)) is not None:
        assert_identical(state, _state(theirs), where)
    else:
        assert repr(ours) == repr(theirs), where


def _state(value):
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state, value.bit_generator.seed_seq.state
    if sparse.issparse(value):
        return value.toarray()
    package = type(value).__module__.partition(".")[0]
    if package == "pandas" and hasattr(value, "columns"):
        return list(value.columns), value.to_numpy()
    if package == "sklearn":  # what its private attributes do is tested by using them
        return {name: item for name, item in sorted(vars(value).items()) if name[0] != "_"}
    if package == "fastnn":
        return {name: item for name, item in sorted(vars(value).items()) if name not in CACHES}
    return None


CACHES = {"_log_partition"}
# Rounding can send their annealing another way, which moves every score by the same amount.
ANNEALED = {
    f"{name}.score_samples" for name in ("CovarianceRBM", "ProductOfStudentT", "SpikeSlabRBM")
}


def comparable(answer):
    """Numbers as they are, and other labels as text."""
    array = np.asarray(answer)
    return array if array.dtype.kind in "biuf" else array.astype(str)


def assert_same_answers(found, recorded, name):
    """Up to rounding, which another instruction set changes."""
    for method, expected in recorded.items():
        answer, where = comparable(found[method]), f"{name}.{method}"
        assert (answer.dtype.kind, answer.shape) == (expected.dtype.kind, expected.shape), where
        if where in ANNEALED:
            offset = np.mean(answer - expected)
            assert abs(offset) < 0.02, where
            answer = answer - offset
        if expected.dtype.kind == "f":
            assert np.abs(answer - expected).max() <= 1e-4 * np.abs(expected).max(), where
        else:
            assert answer.tolist() == expected.tolist(), where
