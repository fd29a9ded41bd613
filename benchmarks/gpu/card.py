"""The card that the benchmarks run on, or the CPU that stands in for it in a rehearsal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fastnn._cli.bench.timing import Contender

Size = TypeVar("Size")


@dataclass(frozen=True)
class Card:
    """Everything in which a rehearsal differs from the real run."""

    is_real: bool

    @property
    def device(self) -> str:
        return "cuda" if self.is_real else "cpu"

    @property
    def backend(self) -> str:
        return "cuda" if self.is_real else "auto"

    def size(self, real: Size, rehearsed: Size) -> Size:
        return real if self.is_real else rehearsed

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def generator(self) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(0)

    def for_fastnn(self, tensor: Tensor) -> Tensor | np.ndarray:
        """Return the same memory in the form that ``backend`` takes."""
        return tensor if self.is_real else tensor.numpy()

    def from_fastnn(self, result: Any) -> Tensor:
        return torch.as_tensor(result, device=self.device)

    def contender(
        self, name: str, run: Callable[[], Any], check: Callable[[Any], str | None]
    ) -> Contender:
        """Enter work that ends when the card is idle. JAX must first wait for its own results."""

        def run_to_the_end() -> Any:
            result = run()
            if self.is_real:
                torch.cuda.synchronize()
            return result

        return Contender(name, run_to_the_end, check)


def to_host(array: Any) -> np.ndarray:
    """Copy an array of PyTorch, JAX or NumPy."""
    return np.array(array.cpu().numpy() if isinstance(array, Tensor) else array)
