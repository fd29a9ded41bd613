"""The names by which pickles find our classes."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

MOVED = {"fastnn._steps.feed": {"Scaler": "fastnn"}}
"""The private modules that pickles of format 1 name and that are gone, and where each class is."""


def publish(package: str) -> None:
    """Make pickles name a package's classes by the package, and not by their private modules."""
    module = sys.modules[package]
    for value in (getattr(module, name) for name in module.__all__):
        if isinstance(value, type):
            value.__module__ = package


class MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in MOVED[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(import_module(MOVED[self.__name__][name]), name)


def restore_moved_modules() -> None:
    """`pickle` imports a module's parents before it, so this runs in time."""
    for name in MOVED:
        sys.modules[name] = MovedModule(name)
    sys.modules["fastnn._steps"] = ModuleType("fastnn._steps")
