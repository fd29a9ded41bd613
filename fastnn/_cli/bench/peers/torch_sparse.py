"""A network on sparse rows, whose first layer is PyTorch's `EmbeddingBag`."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from fastnn._base.types import Array, Table


class BagNetwork:
    def __init__(self, n_features: int, n_hidden: int, n_classes: int) -> None:
        self.bag = nn.EmbeddingBag(n_features, n_hidden, mode="sum", include_last_offset=True)
        self.bias, self.top = nn.Parameter(torch.zeros(n_hidden)), nn.Linear(n_hidden, n_classes)

    def _logits(self, X: Table) -> Tensor:
        return self.top(
            (self.bag(*map(torch.from_numpy, (X.indices, X.indptr, X.data))) + self.bias).relu()
        )

    def fit(self, X: Table, y: Array, epochs: int, batch_size: int, rate: float) -> BagNetwork:
        """By fused Adam on every weight, which is the same method as the others'."""
        nn.init.xavier_uniform_(self.bag.weight)
        parameters = self.bag.weight, self.bias, *self.top.parameters()
        optimizer = torch.optim.Adam(parameters, rate, fused=True)
        for _ in range(epochs):
            for rows in torch.randperm(len(y)).split(batch_size):
                optimizer.zero_grad()
                logits, labels = self._logits(X[rows.numpy()]), torch.from_numpy(y[rows.numpy()])
                nn.functional.cross_entropy(logits, labels).backward()
                optimizer.step()
        return self

    def predict_proba(self, X: Table) -> Array:
        with torch.inference_mode():
            return self._logits(X).softmax(1).numpy()
