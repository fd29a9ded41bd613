"""Release 0.2.0 had no model files. These are its pickles, with its outputs for the first rows."""

import gzip
import pickle
from pathlib import Path

import numpy as np

import fastnn

from ..estimators.test_pitfalls import outputs


def test_they_predict_train_on_and_can_be_saved(tmp_path):
    packed = Path(__file__).with_name("release-0.2.0.pickle.gz").read_bytes()
    X, y, models = pickle.loads(gzip.decompress(packed))
    assert len(models) == 19
    for model, expected in models.values():
        fastnn.save(model, tmp_path / "model")
        for opened in model, fastnn.load(tmp_path / "model"):
            np.testing.assert_allclose(outputs(opened, X[:8]), expected, rtol=1e-4, atol=1e-5)
        if hasattr(model, "partial_fit"):
            assert model.partial_fit(X, y).n_iter_ == 5
    assert -5 < models["rbm"][0].score(X) < 0
