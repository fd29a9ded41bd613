"""What follows from declaring a setting or a fitted attribute."""

import dataclasses
import inspect

import pytest
from sklearn.base import clone

import fastnn
from fastnn._base.checks import AUTO, FLAG
from fastnn._estimator import fields
from fastnn._estimator.base import Placed
from fastnn._estimator.declarations import declared, fitted, setting


@declared
class Parent(Placed):
    max_iter: int = setting(default=3, help="Epochs.")
    is_eager: bool = setting(default=False, allowed=FLAG)


@declared
class Child(Parent):
    """A summary.

    Notes
    -----
    More.
    """

    width: int = setting(default=2, kw_only=False)
    max_iter: int | str = setting(default="auto", also=AUTO)
    weights_ = fitted(fields.floats("units", None), "They act on rows.")
    _not_offered = ("n_threads",)


def test_the_constructor():
    expected = "(width=2, *, max_iter='auto', is_eager=False, backend='auto')"
    assert str(inspect.signature(Child)) == expected
    model = clone(Child(5, is_eager=True))
    assert vars(model) == {"width": 5, "max_iter": "auto", "is_eager": True, "backend": "auto"}
    assert not hasattr(model, "weights_")
    assert not dataclasses.is_dataclass(model)


def test_the_checks():
    Child()._check_settings()
    for model in Parent(max_iter="auto"), Child(max_iter=0), Child(is_eager=1):
        with pytest.raises(ValueError, match="must be"):
            model._check_settings()


def test_the_help_text():
    text = Child.__doc__
    assert "max_iter : an integer of at least 1 or 'auto', default='auto'\n    Epochs.\n" in text
    assert "weights_ : ndarray of shape (units, any)\n    They act on rows.\n" in text
    assert text.index("summary") < text.index("Parameters") < text.index("Notes")


@pytest.mark.parametrize("name", fastnn.__all__)
def test_every_public_setting_has_help(name):
    settings = getattr(getattr(fastnn, name), "_settings", {})
    assert [key for key, own in settings.items() if not own.help] == []
