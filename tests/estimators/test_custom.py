"""A user's block, written with public names alone."""

import pickle

import numpy as np
import onnxruntime
import pytest
from sklearn.base import clone

import fastnn
from fastnn import DeepClassifier, rules

from ..support import assert_close, assert_same_bits


class Oja(rules.Block):
    """Oja's rule, with tanh units."""

    gain: float = rules.setting(default=1.0, allowed=rules.POSITIVE, help="On the error.")
    intercept_ = rules.weights("units")
    solver, momentum, max_iter, activation = "sgd", 0.0, 3, "tanh"

    def rule(self, step, x):
        W, bias = step.parameter("W", self.components_.T), step.parameter("b", self.intercept_)
        h = step.forward(x, rules.Layer(W, bias, rules.Activation.TANH))
        error = step.loss(
            rules.Cost.SQUARED_ERROR, step.forward(h, rules.Layer(W, transposed=True)), x
        )
        step.descend(W, rules.Term(error, h, self.gain))
        step.descend(bias, step.mean(h))

    def encoder(self):
        bias = self.intercept_ + self.components_.sum(axis=1)
        return rules.Dense(self.components_.T, bias, rules.Activation.TANH)


def test_a_step_and_its_codes(backend, digits):
    X = digits[0][:40]
    oja = Oja(5, gain=2, batch_size=40, schedule="constant", dtype="float64", backend=backend)
    x = oja.fit(X).scaler_.transform(X)
    for _ in range(3):
        W, b = oja.components_.T.copy(), oja.intercept_.copy()
        assert_close([oja.transform(X)], [np.tanh(x @ W + b + W.sum(axis=0))], np.float64)
        h = np.tanh(x @ W + b)
        expected = [W + 0.2 * (x - h @ W.T).T @ h / 40, b - 0.1 * h.mean(axis=0)]
        assert_close([oja.partial_fit(X).components_.T, oja.intercept_], expected, np.float64)


@pytest.mark.parametrize(
    "model", [Oja(4), DeepClassifier((6,), pretrain=Oja(), max_iter=2)], ids=repr
)
def test_it_is_saved_and_exported_like_ours(model, digits, tmp_path):
    X, y = (own[:99] for own in digits)
    model, path = clone(model).fit(X, y), tmp_path / "model"
    method = "transform" if isinstance(model, Oja) else "predict_proba"
    fastnn.save(model, path)
    with pytest.raises(ValueError, match=r"class 'Oja': pass that in classes"):
        fastnn.load(path)
    expected = getattr(model, method)(X)
    for twin in fastnn.load(path, classes=[Oja]), pickle.loads(pickle.dumps(model)):
        assert repr(twin) == repr(model)
        assert_same_bits([getattr(twin, method)(X)], [expected])
    session = onnxruntime.InferenceSession(fastnn.to_onnx(model).SerializeToString())
    found = session.run(None, {session.get_inputs()[0].name: X})[-1]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_settings_are_checked_and_described(digits):
    assert "On the error." in Oja.__doc__
    assert Oja().get_params()["solver"] == "sgd"
    with pytest.raises(ValueError, match="gain must be a finite number above 0"):
        Oja(gain=-1).fit(digits[0])
    with pytest.raises(TypeError, match=r"subclasses of fastnn\.rules\.Block"):
        fastnn.load("nowhere", classes=[dict])


@pytest.mark.parametrize(
    ("match", "mistake"),
    [
        (
            "rows meet",
            lambda step, x, W: step.loss(rules.Cost.SQUARED_ERROR, x, step.total(step.mean(x))),
        ),
        ("rows meet", lambda step, x, W: step.descend(W, rules.Term(W, x))),
        ("rows meet", lambda step, x, W: x * W),
        ("rows meet", lambda step, x, W: step.corrupt(x, rules.Noise.GAUSSIAN, 1, into=W)),
        ("columns meet", lambda step, x, W: step.forward(x, rules.Layer(W))),
        ("follows the batch", lambda step, x, W: step.pick(x, np.arange(2))),
        ("follows the batch", lambda step, x, W: step.sum_squares(x)),
        ("step.parameter", lambda step, x, W: step.descend(x, step.mean(x))),
        ("learns nothing", lambda step, x, W: None),
        ("takes a Layer", lambda step, x, W: step.forward(x, W)),
        ("made of Term", lambda step, x, W: step.descend(W, x)),
        ("is an Activation", lambda step, x, W: rules.Layer(W, activation="tanh")),
        ("one or two axes", lambda step, x, W: step.constant(np.zeros((2, 2, 2)))),
        ("would be lost", lambda step, x, W: step.parameter("copy", W.home.copy())),
    ],
)
def test_mistakes_in_a_rule_are_errors(match, mistake, digits):
    class Mistaken(rules.Block):
        def rule(self, step, x):
            mistake(step, x, step.parameter("W", self.components_))

    with pytest.raises(ValueError, match=match):
        Mistaken(3).fit(digits[0][:20])


def test_mistakes_in_a_class_are_errors(digits):
    for error, match, body in [
        (TypeError, "constructor", {"__init__": lambda self: None}),
        (TypeError, "underscore", {"bias": rules.weights("units")}),
        (ValueError, "activation must", {"activation": "gelu"}),
        (ValueError, "other_ must be set", {"other_": rules.weights("groups")}),
        (
            ValueError,
            "has 2 units",
            {"initialize": lambda s, X, _: setattr(s, "components_", X[:2])},
        ),
        (NotImplementedError, "no rule", {}),
    ]:
        with pytest.raises(error, match=match):
            type("Own", (rules.Block,), body)().fit(digits[0][:20])
