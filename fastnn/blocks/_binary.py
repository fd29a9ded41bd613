"""What the Boltzmann machines with binary visible units share."""

from __future__ import annotations

from typing import ClassVar

from fastnn._base.checks import AUTO, FLAG
from fastnn._base.types import Array
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn.blocks._boltzmann import BoltzmannBlock

BINARY_CONTRAST = 0.6  # of the variance that the means allow, from which rows are nearly binary


@declared
class BinaryBlock(BoltzmannBlock):
    binarize: bool | str = setting(
        default="auto",
        allowed=FLAG | AUTO,
        help='Draw a new binary row from each grey one whenever it is used. "auto" does if there '
        "are grey values; in pre-training, only if they are too faint to learn from as they are.",
    )
    input_range: str = setting(
        default="check", help="Refuse to train on data outside [0, 1], or scale it into that range."
    )

    binarize_ = fitted(f.FLAG, 'What "auto" stands for.')
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {"binarize_": None}

    def _look_at(self, rows: Array, is_layer: bool) -> None:
        """Grey rows have less variance than any binary model, which then shrinks its weights."""
        mean = rows.mean(axis=0)
        is_faint = rows.var(axis=0).sum() < BINARY_CONTRAST * mean @ (1 - mean)
        self.binarize_ = bool(is_faint if is_layer else (rows * (1 - rows)).any())

    @property
    def _binarizes(self) -> bool:
        return bool(self.binarize_ if self.binarize == "auto" else self.binarize)
