"""A summary of the rows fitted on: it standardises input, and notices input of another kind."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kram_cli.core.errors import KramError

_ENOUGH_ROWS = 50
SAVED_AS = {"mean": ("d",), "spread": (), "witness": ("d",), "witness_variances": ("2",)}
"""Each field's name in a model file, and its shape."""


class InputStatistics(NamedTuple):
    mean: Tensor  # (d,)
    scale: Tensor  # () root mean square of the centred values
    drift_direction: Tensor  # (d,) the direction whose variance erasure changes most; or zeros
    drift_variances: Tensor  # (2,) along it, before and after erasure

    @staticmethod
    def of(x: np.ndarray) -> InputStatistics:
        mean = x.mean(0, dtype=np.float64).astype(np.float32)
        scale = float(np.sqrt(np.square(x - mean, dtype=np.float64).mean()))
        if not scale or (x == x[0]).all():
            raise KramError("Every row holds the same vector. Check the --embedding column.")
        blank = torch.zeros(x.shape[1])
        return InputStatistics(torch.from_numpy(mean), torch.tensor(scale), blank, torch.ones(2))

    @property
    def length(self) -> float:
        """The root mean square of the rows' lengths."""
        return float((self.mean.square() + self.scale**2).sum().sqrt())

    def standardise(self, x: np.ndarray) -> Tensor:
        return (torch.tensor(x) - self.mean) / self.scale

    def with_drift_direction(self, before: np.ndarray, after: np.ndarray) -> InputStatistics:
        """Find a direction that tells erased rows from raw ones, given the same rows as both."""
        x, z = self.standardise(before), self.standardise(after)
        change = (x - z) - (x - z).mean(0)
        direction = (change.T @ change[:, change.square().sum(0).argmax()]).double()
        for _ in range(20):  # power iteration, to the direction along which rows move most
            direction = torch.nn.functional.normalize(direction, dim=0).float()
            direction = change.T @ (change @ direction)
        drift_direction = torch.nn.functional.normalize(direction, dim=0)
        variances = torch.stack([(x @ drift_direction).var(), (z @ drift_direction).var()])
        return self._replace(drift_direction=drift_direction, drift_variances=variances)

    def warnings(self, sample: np.ndarray) -> list[str]:
        if len(sample) < _ENOUGH_ROWS:
            return []
        rows = self.standardise(sample).double()
        shift = float(rows.mean(0).square().mean().sqrt())
        ratio = float(rows.var(0).mean().sqrt())
        raw, erased = self.drift_variances.tolist()
        along = float((rows @ self.drift_direction.double()).var())
        flattened = erased < raw / 2 and along < (raw + 3 * erased) / 4
        # Erasure keeps the mean, so flattened rows with another mean come from somewhere else.
        if shift > (0.25 if flattened else 0.5) or not 0.5 < ratio < 2:
            return [
                "The input has drifted far from the rows the model was fitted on: its mean is "
                f"{shift:.2g} of their RMS scale away, and its scale is {ratio:.2g} times theirs. "
                "The concept may survive. Audit the output, and fit again on rows like these."
            ]
        if flattened:
            return [
                "The input looks already erased: it barely varies along a direction that this "
                "model removes. Erasing twice costs neighbours; apply it to the original vectors."
            ]
        return []
