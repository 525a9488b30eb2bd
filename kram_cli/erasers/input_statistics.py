"""A summary of the rows fitted on: it standardises input, and notices input of another kind.

Another topic can move the mean as far as another encoder does. But every encoder has directions in
which its vectors hardly vary whatever the topic, and another encoder's vectors do vary in them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kram_cli.core.errors import KramError

SAVED_AS = {"mean": ("d",), "spread": (), "witness": ("d",), "witness_variances": ("2",)}
"""Each field's name in a model file, and its shape."""
OPTIONAL_SAVED_AS = {"quiet": ("quiet", "d"), "quiet_variances": ("2",)}
"""The same for the fields that older models lack, as do those fitted on few rows."""

_QUIET_DIRECTIONS = 32
_QUIET_MARGIN = 0.22
"""How much more variance rows may have along the quiet directions. An average direction has 1."""
_LENGTH_RATIO = 1.75
_ENOUGH_ROWS = 50


class InputStatistics(NamedTuple):
    mean: Tensor  # (d,)
    scale: Tensor  # () the root mean square of the centred values
    erased_direction: Tensor  # (d,) the direction that best shows what erasure removes, or zeros
    erased_variances: Tensor  # (2,) along it, before and after erasure
    quiet: Tensor | None = None  # (k, d) directions of little variance, which erasure spares
    quiet_variances: Tensor | None = None  # (2,) along them: in the rows that chose them, in others

    @staticmethod
    def of(x: np.ndarray) -> InputStatistics:
        mean = x.mean(0, dtype=np.float64).astype(np.float32)
        scale = float(np.sqrt(np.square(x - mean, dtype=np.float64).mean()))
        if not scale or (x == x[0]).all():
            raise KramError("Every row holds the same vector. Check the --embedding column.")
        blank = torch.zeros(x.shape[1])
        return InputStatistics(torch.from_numpy(mean), torch.tensor(scale), blank, torch.ones(2))

    def tensors(self) -> dict[str, Tensor]:
        """Return the fields that it has, by their names in a model file."""
        named = zip(SAVED_AS | OPTIONAL_SAVED_AS, self, strict=True)
        return {name: tensor for name, tensor in named if tensor is not None}

    @property
    def length(self) -> float:
        """The root mean square of the rows' lengths."""
        return float((self.mean.square() + self.scale**2).sum().sqrt())

    def standardise(self, x: np.ndarray) -> Tensor:
        return (torch.tensor(x) - self.mean) / self.scale

    def with_drift_direction(self, before: np.ndarray, after: np.ndarray) -> InputStatistics:
        """Return it with the directions that `doubt` needs, given the same rows raw and erased.

        Two thirds of the rows choose the directions, and the others measure along them.
        """
        cut = len(before) * 2 // 3
        if cut <= before.shape[1]:
            return self
        raw, other_raw = self.standardise(before).double().tensor_split([cut])
        erased, other_erased = self.standardise(after).double().tensor_split([cut])
        covariance = raw.T.cov()

        # The direction that loses the largest share of its variance. A projection leaves none.
        spreads, axes = torch.linalg.eigh(erased.T.cov())
        whitening = axes / (spreads.clamp(min=0) + 1e-4).sqrt()
        widest = torch.linalg.eigh(whitening.T @ covariance @ whitening).eigenvectors[:, -1]
        direction = torch.nn.functional.normalize(whitening @ widest, dim=0)
        variances = [(rows @ direction).square().mean() for rows in (other_raw, other_erased)]

        # A single class lies far out along the directions that erasure moves, so none is quiet.
        # Noise moves rows in every direction alike, and so does not count.
        moves, axes = torch.linalg.eigh((raw - erased).T.cov())
        movement = axes * (moves - 3 * moves.median()).clamp(min=0) @ axes.T
        values, vectors = torch.linalg.eigh(covariance + 3 * movement)
        quiet = vectors.T[values <= 1.5 * values.median().clamp(min=1e-6)][:_QUIET_DIRECTIONS]
        levels = [(rows @ quiet.T).square().mean() for rows in (raw, other_raw)]
        return self._replace(
            erased_direction=direction.float(),
            erased_variances=torch.stack(variances).float(),
            quiet=quiet.float(),
            quiet_variances=torch.stack(levels).float(),
        )

    def doubt(self, x: np.ndarray, two_classes: bool) -> str | None:
        """Return a clause that says why the model does not suit these rows, if that is clear.

        Args:
            x: Distinct rows that are not zero. The fewer they are, the more is allowed them.
            two_classes: Whether the concept has two classes, so that no class lies at the mean.
        """
        rows = self.standardise(x).double()
        if len(x) and (self._is_loud(rows) or self._is_rescaled(x, rows)):
            return "they seem to come from another encoder, or to be already erased"
        if len(x) >= _ENOUGH_ROWS and self._is_flat(rows, two_classes):
            return "they seem to be already erased"
        return None

    def _is_loud(self, rows: Tensor) -> bool:
        """Return whether rows vary too much where the training rows did not."""
        if self.quiet is None or self.quiet_variances is None:
            # Without quiet directions, only a change that is larger than any topic's will show.
            along = (rows @ self.erased_direction.double()).square()
            directions = rows.shape[1] - 1
            energy = (rows.square().sum(1) - along) / directions
            usual = max(rows.shape[1] - float(self.erased_variances[0]), 0) / directions
            allowed = 1.75 * usual + 0.02
        else:
            directions = len(self.quiet)
            energy = (rows @ self.quiet.double().T).square().mean(1)
            chosen, usual = self.quiet_variances.tolist()
            # Few training rows leave directions unexplored, which another topic then fills.
            allowed = usual + _QUIET_MARGIN + 1.5 * max(usual - chosen, 0)
        error = (usual + 0.1) * math.sqrt(2 / (min(directions, _QUIET_DIRECTIONS) * len(rows)))
        allowed += 8 * error + 2 / len(rows)  # the last is for a lone odd row
        return float(energy.clamp(max=4 * allowed).mean()) > allowed  # no one row decides

    def _is_rescaled(self, x: np.ndarray, rows: Tensor) -> bool:
        """Return whether both the lengths and the spread of rows are far from the usual ones."""
        if len(x) < _ENOUGH_ROWS:
            return False
        length = float(np.sqrt(np.square(x, dtype=np.float64).sum(1).mean())) / self.length
        spread = float(rows.var(0).mean().sqrt())
        return min(length, spread) > _LENGTH_RATIO or max(length, spread) < 1 / _LENGTH_RATIO

    def _is_flat(self, rows: Tensor, two_classes: bool) -> bool:
        """Return whether rows vary as little as erased ones do along the erased direction."""
        raw, erased = self.erased_variances.tolist()
        along = rows @ self.erased_direction.double()
        if erased < raw / 1000:
            return float(along.square().mean()) < raw / 500
        # A single class varies as little, but erased rows also keep the mean.
        is_centred = float(along.mean().square()) < raw / 200 + 4 * erased / len(rows)
        keeps_mean = float(rows.mean(0).square().mean()) < 0.02 + 4 / len(rows)
        is_narrow = erased < raw / 2 and float(along.var()) < (raw + 3 * erased) / 4
        return two_classes and is_narrow and is_centred and keeps_mean
