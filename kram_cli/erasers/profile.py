"""A summary of the rows fitted on: it standardises input, and notices input of another kind."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kram_cli.errors import KramError

_ENOUGH_ROWS = 50


class Profile(NamedTuple):
    mean: Tensor  # (d,)
    spread: Tensor  # () root mean square of the centred values
    witness: Tensor  # (d,) the direction whose variance erasure changes most; or zeros
    witness_variances: Tensor  # (2,) along it, before and after erasure

    @staticmethod
    def of(x: np.ndarray) -> Profile:
        mean = x.mean(0, dtype=np.float64).astype(np.float32)
        spread = float(np.sqrt(np.square(x - mean, dtype=np.float64).mean()))
        if not spread or (x == x[0]).all():
            raise KramError("Every row holds the same vector. Check the --embedding column.")
        blank = torch.zeros(x.shape[1])
        return Profile(torch.from_numpy(mean), torch.tensor(spread), blank, torch.ones(2))

    @property
    def length(self) -> float:
        """The root mean square of the rows' lengths."""
        return float((self.mean.square() + self.spread**2).sum().sqrt())

    def standardise(self, x: np.ndarray) -> Tensor:
        return (torch.tensor(x) - self.mean) / self.spread

    def with_witness(self, before: np.ndarray, after: np.ndarray) -> Profile:
        """Find a direction that tells erased rows from raw ones, given the same rows as both."""
        x, z = self.standardise(before), self.standardise(after)
        change = (x - z) - (x - z).mean(0)
        direction = (change.T @ change[:, change.square().sum(0).argmax()]).double()
        for _ in range(20):  # power iteration, to the direction along which rows move most
            direction = torch.nn.functional.normalize(direction, dim=0).float()
            direction = change.T @ (change @ direction)
        witness = torch.nn.functional.normalize(direction, dim=0)
        variances = torch.stack([(x @ witness).var(), (z @ witness).var()])
        return self._replace(witness=witness, witness_variances=variances)

    def warnings(self, sample: np.ndarray) -> list[str]:
        if len(sample) < _ENOUGH_ROWS:
            return []
        rows = self.standardise(sample).double()
        shift = float(rows.mean(0).square().mean().sqrt())
        ratio = float(rows.var(0).mean().sqrt())
        raw, erased = self.witness_variances.tolist()
        along = float((rows @ self.witness.double()).var())
        flattened = erased < raw / 2 and along < (raw + 3 * erased) / 4
        # Erasure keeps the mean, so flattened rows with another mean come from somewhere else.
        if shift > (0.25 if flattened else 0.5) or not 0.5 < ratio < 2:
            return [
                "The input has drifted far from the rows the model was fitted on: its mean is "
                f"{shift:.2g} spreads away and its spread is {ratio:.2g} times theirs. The concept "
                "may survive. Audit the output, and fit again on rows like these."
            ]
        if flattened:
            return [
                "The input looks already erased: it barely varies along a direction that this "
                "model removes. Erasing twice costs neighbours; apply it to the original vectors."
            ]
        return []
