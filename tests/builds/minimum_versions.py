"""Print each requirement of the package, its build, plots and export at its declared minimum."""

import tomllib
from pathlib import Path

declared = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text())
extras = declared["project"]["optional-dependencies"]
for requirement in (
    *declared["build-system"]["requires"],
    *declared["project"]["dependencies"],
    *extras["plot"],
    *extras["onnx"],
):
    print(requirement.replace(">=", "=="))
