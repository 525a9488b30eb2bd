"""What every method is given: standardised rows, their concepts, and a source of randomness."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kram_cli.core.runtime import Progress, no_progress
from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import strata_of

FEWEST_IN_A_CLASS = 3
"""A model holds each class's mean, so a class with fewer distinct rows would show its vectors."""


@dataclass(frozen=True, eq=False)
class Problem:
    x: Tensor  # (n, d) centred and of unit RMS scale, on the device to train on
    zero: Tensor  # (d,) where the input's origin lies in those coordinates
    concepts: tuple[Concept, ...]
    generator: torch.Generator  # on the CPU, so that every device starts from the same weights
    records: np.ndarray  # (n,) codes, equal for copies of one record
    preserve: tuple[Concept, ...] = ()
    groups: np.ndarray | None = None  # (n,) rows with one code stay on one side of a split
    progress: Progress = no_progress
    scale: float = field(default=1.0, kw_only=True)  # the RMS scale that the input had
    matches: np.ndarray | None = field(default=None, kw_only=True)
    """(n,) int64 codes, -1 for none. Rows with one code belong together, as translations do."""
    notes: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """What the method did, which it adds here for the model file's `training`."""

    @property
    def units(self) -> np.ndarray:
        return splits.units(self.records, self.groups)

    def distinct_rows(self) -> Tensor:
        """The index of one row of each record."""
        first = np.unique(self.records, return_index=True)[1]
        return torch.from_numpy(np.sort(first)).to(self.x.device)

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator).to(self.x.device)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.generator).to(self.x.device)

    def labelled_rows(self) -> Tensor:
        """The indexes, on the CPU, of rows with a label for any concept."""
        labelled = np.any([concept.labelled for concept in self.concepts], axis=0)
        return torch.from_numpy(np.flatnonzero(labelled))

    def validation_slice(self, fraction: float) -> np.ndarray:
        """(n,) True for rows to choose settings on, apart from their duplicates and groups."""
        return splits.holdout(self.units, fraction, strata_of(self.concepts), self.new_seed())

    def device_generator(self) -> torch.Generator:
        """For draws that a training step makes, which must not cross from the CPU."""
        return torch.Generator(self.x.device).manual_seed(self.new_seed())

    def new_seed(self) -> int:
        return int(torch.randint(2**31, (), generator=self.generator))


def design_matrix(concept: Concept) -> Tensor:
    """(n, k) float64: one-hot classes or numbers, standardised, and 0 in rows with no label."""
    labelled = concept.labelled
    if concept.categorical:
        values = concept.values[labelled, None] == np.unique(concept.values[labelled])
    else:
        values = concept.values[labelled]
    values = values[:, (values != values[:1]).any(0)].astype(np.float64)
    design = np.zeros((len(concept), values.shape[1]))
    design[labelled] = (values - values.mean(0)) / values.std(0)
    return torch.from_numpy(design)
