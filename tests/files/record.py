"""Write the current format's files, and what they predict: `python -m tests.files.record`.

The folder of a format that has been released must never change again.
"""

import argparse
import shutil

import numpy as np

import fastnn
from fastnn._files.versions import FORMAT

from .samples import OUTPUTS, RECIPES, SAVED, X, answers, sample


def comparable(answer):
    """Numbers as they are, and other labels as text."""
    array = np.asarray(answer)
    return array if array.dtype.kind in "biuf" else array.astype(str)


def record(folder):
    folder.mkdir(parents=True)
    inputs = {"rows": X[:6] * 0.99, "outputs": OUTPUTS[:6]}
    expected = {}
    for name in RECIPES:
        fastnn.save(sample(name), folder / f"{name}.safetensors")
        found = answers(sample(name), **inputs)
        expected |= {f"{name}.{method}": comparable(answer) for method, answer in found.items()}
    np.savez_compressed(folder / "expected.npz", **inputs, **expected)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="for a format not yet released")
    folder = SAVED / f"format{FORMAT}"
    if folder.exists():
        if not parser.parse_args().replace:
            parser.error(f"{folder} exists. Raise FORMAT, or if it is unreleased pass --replace.")
        shutil.rmtree(folder)
    record(folder)
