"""The promise: every file that a release has written still opens, and predicts what it did."""

import re
from pathlib import Path

import numpy as np
import pytest

import fastnn
from fastnn._base import container, versions
from fastnn._io.catalog import CATALOG
from fastnn._io.forms import FORMS

from . import mutate
from .compare import assert_same_answers
from .forking import exit_code
from .mutate import FILES, slots
from .samples import RECIPES, SAVED, answers

CURRENT = SAVED / f"format{versions.FORMAT}"


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_committed_files_predict_what_they_did(path):
    with np.load(path.parent / "expected.npz") as stored:
        found = answers(fastnn.load(path), stored["rows"], stored["outputs"])
        own = {k.partition(".")[2]: stored[k] for k in stored if k.startswith(f"{path.stem}.")}
    assert_same_answers(found, own, path.stem)


def test_every_format_has_its_files():
    folders = {f"format{number + 1}" for number in range(versions.FORMAT)}
    assert {path.parent.name for path in FILES} == folders
    assert {path.stem for path in CURRENT.glob("*.safetensors")} == set(RECIPES)


def test_the_files_use_every_class_and_every_kind_of_value():
    trees = [container.read(path, "model") for path in FILES]
    found = [slot for tree in trees for slot in slots(tree)]
    assert {holder[key] for holder, key in found if key == "class"} == set(CATALOG)
    assert {key for _, key in found} >= set(FORMS)
    fitted = {holder["class"] for holder, key in found if key == "fitted" and holder[key]}
    assert fitted == {name for name, entry in CATALOG.items() if entry.fitted}


def test_every_public_estimator_has_a_file():
    public = [getattr(fastnn, name) for name in fastnn.__all__]
    kinds = {kind for kind in public if hasattr(kind, "get_params")}
    assert {kind.__name__ for kind in (*kinds, *fastnn.combiners.COMBINERS.values())} <= {*RECIPES}


def test_the_format_covers_every_fitted_attribute_that_the_source_sets():
    """This finds those too that only some rare option sets."""
    sources = "".join(
        path.read_text("utf-8") for path in Path(fastnn.__file__).parent.rglob("*.py")
    )
    used = set(re.findall(r"\b(?:self|model)\.([a-z]\w*_)\b", sources))
    derived = set(re.findall(r"@property\s+def (\w+_)\(", sources))
    assert len(used) > 80
    assert used - derived <= {name for entry in CATALOG.values() for name in entry.fitted}


def test_older_contents_pass_through_each_upgrade(monkeypatch):
    def rename(contents):
        contents["objects"][-1]["settings"]["rotation"] = 5
        return contents

    def double(contents):
        contents["objects"][-1]["settings"]["rotation"] *= 2
        return contents

    now = versions.FORMAT
    monkeypatch.setattr(versions, "FORMAT", now + 3)
    steps = {("model", now + 2): double, ("model", now): rename, ("other", now + 1): None}
    monkeypatch.setattr(versions, "UPGRADES", steps)
    assert fastnn.load(CURRENT / "AffineDistortion.safetensors").rotation == 10


def test_mutated_files_are_refused_or_load_and_run(capfd):
    assert exit_code(mutate.main, range(400)) == 0
    printed = capfd.readouterr().out
    counts = {outcome: int(n) for n, outcome in re.findall(r"^ +(\d+) (.*)$", printed, re.M)}
    assert sum(counts.values()) == 400
    assert min(counts[f"resealed_contents: {outcome}"] for outcome in ("refused", "loaded")) > 30
