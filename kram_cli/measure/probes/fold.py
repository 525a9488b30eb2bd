"""What a probe is given."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Fold:
    """One split of the rows, without the test rows' labels."""

    train: np.ndarray
    y: np.ndarray
    """(train, outputs): one output for each class or coordinate."""
    weights: np.ndarray
    """(train,), of mean 1; they balance the classes."""
    held: np.ndarray
    """The validation rows, then the test rows."""
    validation_y: np.ndarray
    validation_weights: np.ndarray
    categorical: bool
    emphasis: np.ndarray
    """(outputs,) how much each matters to a probe that must share its effort among them."""
    rng: np.random.Generator
    device: torch.device
    own: int | None = None
    """The leading held rows that are like the training rows, if not all are."""

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def sample(self, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows, outputs and weights of at most `limit` training rows, rare classes first."""
        if len(self.train) <= limit:
            return self.train, self.y, self.weights
        kept = np.argsort(self.rng.exponential(size=len(self.train)) / self.weights)[:limit]
        weights = np.ones(limit)
        if self.categorical:
            codes = self.y[kept].argmax(1)
            weights = 1 / np.bincount(codes)[codes]
        return self.train[kept], self.y[kept], (weights / weights.mean()).astype(np.float32)

    def agreement(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The correlation with the validation labels, and the slope of the labels on predictions.

        Each output has its own, except that classes compete and so share one.
        """
        shares = self.validation_weights / self.validation_weights.sum()
        a = self.validation_y - shares @ self.validation_y
        b = predictions[: len(a)] - shares @ predictions[: len(a)]
        moments = np.array([shares @ (a * b), shares @ (a * a), shares @ (b * b)], np.float64)
        ab, aa, bb = moments.sum(1, keepdims=True) if self.categorical else moments
        r = ab / np.sqrt(aa * bb + 1e-60)
        # A probe that seems useless keeps a little slope, so that test rows can show its sign.
        return r, np.maximum(r, 0.02) * np.sqrt(aa / (bb + 1e-30))
