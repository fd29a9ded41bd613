"""Write the current format's files and pickles, and what they predict.

Run `python -m tests.files.record`. The folder of a released format must never change again.
"""

import argparse
import shutil

import joblib
import numpy as np

import fastnn
from fastnn._base.versions import FORMAT

from .compare import comparable
from .samples import ONLY_PICKLED, OUTPUTS, RECIPES, SAVED, X, answers, sample

INPUTS = {"rows": X[:6] * 0.99, "outputs": OUTPUTS[:6]}


def expectations(model):
    return {method: comparable(answer) for method, answer in answers(model, **INPUTS).items()}


def record_files(folder):
    expected = {}
    for name in RECIPES:
        fastnn.save(sample(name), folder / f"{name}.safetensors")
        expected |= {f"{name}.{key}": value for key, value in expectations(sample(name)).items()}
    np.savez_compressed(folder / "expected.npz", **INPUTS, **expected)


def record_pickles(folder):
    """All but the sample of odd values, which would test other libraries' pickles."""
    names = [name for name in RECIPES | ONLY_PICKLED if name != "LEGClust-values"]
    models = {name: (sample(name), expectations(sample(name))) for name in names}
    joblib.dump((INPUTS, models), folder / "pickles.joblib.xz")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="for a format not yet released")
    folder = SAVED / f"format{FORMAT}"
    if folder.exists():
        if not parser.parse_args().replace:
            parser.error(f"{folder} exists. Raise FORMAT, or if it is unreleased pass --replace.")
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    record_files(folder)
    record_pickles(folder)
