"""Gradients from steps that stay assembled, in a caller's own loop."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from pickle import dumps, loads

import numpy as np
import pytest
from scipy import sparse

from fastnn import kernels

from ..support import assert_close, assert_same_bits, tied_layer
from .test_training import RULES

PREPARE = {
    "cd": kernels.prepare_cd_k_gradients,
    "tied": kernels.prepare_tied_backprop_gradients,
    "psd": kernels.prepare_psd_gradients,
}


def prepared(name, arrays, **options):
    return PREPARE[name](*arrays, **RULES[name]._options | RULES[name]._seed | options)


def afresh(name, X, arrays, step=0, **options):
    """Sparse rows are never given to a kept step."""
    counted = {} if name == "psd" else {"step": step}
    loss, found = RULES[name].gradients(sparse.csr_array(X), arrays, **counted, **options)
    return [loss, *found]


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("order", "CF")
def test_each_call_reads_the_weights_and_fills_out(backend, dtype, name, order):
    arrays = [own.copy(order) for own in RULES[name].arrays(dtype)]
    gradients, out = (
        prepared(name, arrays, backend=backend),
        [np.empty(a.shape, dtype) for a in arrays],
    )
    for step, X in enumerate(np.split(RULES[name].X, [12, 24])):
        loss, found = gradients(X, out=out)
        assert all(a is b for a, b in zip(found, out, strict=True))
        assert_close([loss, *out], afresh(name, X, arrays, step), dtype)
        arrays[0] -= 0.1 * out[0]
    assert gradients.next_step == 3


def test_results_are_new_arrays_and_chains_advance(backend):
    rule, chains = RULES["cd"], RULES["cd"].X[:5].astype(np.float32)
    gradients, others = prepared("cd", rule.arrays(), chains=chains, backend=backend), chains.copy()
    results = [gradients(rule.X) for _ in range(3)]
    for step, (loss, found) in enumerate(results):
        expected = afresh("cd", rule.X, rule.arrays(), step, chains=others)
        assert_close([loss, *found], expected, np.float32)
    assert_same_bits([chains], [others])


def test_any_layout_or_dtype_is_read_afresh():
    rule = RULES["tied"]
    W, *biases = rule.arrays()
    for arrays in [W.repeat(2, axis=1)[:, ::2], *biases], [W, *(b.astype("f8") for b in biases)]:
        gradients, out = (
            prepared("tied", arrays),
            [np.repeat(a, 2, -1)[..., ::2] for a in (W, *biases)],
        )
        for step in range(2):
            arrays[1] += 1
            assert_close(
                [gradients(rule.X, out=out)[0], *out],
                afresh("tied", rule.X, arrays, step),
                np.float32,
            )


def test_errors_are_named_after_good_calls(backend):
    rule, arrays = RULES["cd"], RULES["cd"].arrays()
    gradients, out = prepared("cd", arrays, backend=backend), [*map(np.zeros_like, arrays)]
    expected = gradients(rule.X, out=out)[0], *map(np.copy, out)
    for match, X, given in [
        ("ranges from 0 to 2", 2 * rule.X, out),
        ("20 features", rule.X[:, 1:], out),
        ("out of W must have shape", rule.X, out[::-1]),
        ("out of W shares memory", rule.X, arrays),
        ("out must be a tuple", rule.X, out[0]),
    ]:
        with pytest.raises(ValueError, match=match):
            gradients(X, out=given)
    arrays[0][3, 3] = np.inf
    with pytest.raises(ValueError, match="W contains NaN or inf"):
        gradients(rule.X, out=out)
    out[1].flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        gradients(rule.X, out=out)
    assert_same_bits(out, expected[1:])


def test_large_gradients_are_given_and_infinite_ones_refused(backend):
    rule, options = RULES["tied"], {"loss": "squared_error", "backend": backend}
    loss, found = rule.gradients(1e9 * rule.X, rule.arrays(), **options)
    assert_close([loss, *found], afresh("tied", 1e9 * rule.X, rule.arrays(), **options), np.float32)
    with pytest.raises(ValueError, match="not finite"):
        rule.gradients(1e30 * rule.X, rule.arrays(), **options)
    assert np.isfinite(rule.gradients(rule.X, rule.arrays(), **options)[0])


def test_threads_share_a_kept_step_that_holds_none_of_their_arrays(eager_threads):
    rule = RULES["cd"]

    def work(scale):
        arrays = [scale * own for own in rule.arrays()]
        return rule.gradients(rule.X, arrays)[1][0], weakref.ref(arrays[0])

    with ThreadPoolExecutor(4) as pool:
        found, references = zip(*pool.map(work, range(40)), strict=True)
    assert_same_bits(found, [work(scale)[0] for scale in range(40)])
    assert not any(reference() is not None for reference in references)


def test_a_pickle_goes_on_from_the_same_step():
    gradients = prepared("cd", RULES["cd"].arrays())
    gradients(RULES["cd"].X)
    assert loads(dumps(gradients))(RULES["cd"].X)[0] == gradients(RULES["cd"].X)[0]


def test_pytorch_parameters_are_followed_wherever_they_go():
    torch, rule = pytest.importorskip("torch"), RULES["cd"]
    module, X = torch.nn.ParameterList(map(torch.tensor, rule.arrays())), torch.tensor(rule.X)
    gradients = prepared("cd", module, k=torch.tensor(2))
    for step, change in enumerate([module.float, module.float, module.double, module.share_memory]):
        change()
        module[0].data = module[0].data if step < 3 else 2 * module[0].data
        module[1].data += 1
        for own in module:
            own.grad = torch.zeros_like(own) if own.grad is None else own.grad
        loss, _ = gradients(X.requires_grad_(), out=[own.grad for own in module])
        expected = afresh("cd", rule.X, [own.detach().numpy().copy() for own in module], step)
        assert_close([loss, *(own.grad.clone().numpy() for own in module)], expected, np.float32)


@pytest.mark.parametrize("shape", [(5, 1), (1, 5), (1, 1)])
def test_one_unit_on_either_side(backend, shape):
    rng = np.random.default_rng(0)
    X, layer = rng.random((6, shape[1])), tied_layer(rng, *shape)
    loss, found = RULES["tied"].gradients(X, layer, backend=backend)
    assert_close([loss, *found], afresh("tied", X, layer), np.float32)
