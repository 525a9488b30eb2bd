"""What every method is given, and its labels in the forms that the methods learn from."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kram_cli.core.errors import KramError
from kram_cli.core.linalg import k_means, squared_distances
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
    spares_tasks: bool = field(default=False, kw_only=True)
    """Whether to erase only the part of each concept that the preserved tasks do not explain."""
    notes: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """What the method did, which it adds here for the model file's `training`."""

    @property
    def units(self) -> np.ndarray:
        return splits.units(self.records, self.groups)

    def distinct_rows(self) -> Tensor:
        """Return the index of one row of each record."""
        first = np.unique(self.records, return_index=True)[1]
        return torch.from_numpy(np.sort(first)).to(self.x.device)

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator).to(self.x.device)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.generator).to(self.x.device)

    def validation_slice(self, fraction: float) -> np.ndarray:
        """Return True for rows to choose settings on, apart from their duplicates and groups."""
        return splits.holdout(self.units, fraction, strata_of(self.concepts), self.new_seed())

    def device_generator(self) -> torch.Generator:
        """Return a generator for a training step's draws, which must not cross from the CPU."""
        return torch.Generator(self.x.device).manual_seed(self.new_seed())

    def new_seed(self) -> int:
        return int(torch.randint(2**31, (), generator=self.generator))


def design_matrix(concept: Concept) -> Tensor:
    """Return one-hot classes or numbers as standardised float64, and 0 in rows with no label."""
    labelled = concept.labelled
    if concept.categorical:
        values = concept.values[labelled, None] == np.unique(concept.values[labelled])
    else:
        values = concept.values[labelled]
    values = values[:, (values != values[:1]).any(0)].astype(np.float64)
    design = np.zeros((len(concept), values.shape[1]))
    design[labelled] = (values - values.mean(0)) / values.std(0)
    return torch.from_numpy(design)


def without_lone_labels(concept: Concept, records: np.ndarray) -> Concept:
    """Take the label from each record whose vector a model would otherwise store.

    The mean of a class of one or two records shows their vectors. So does the rows' covariance
    with a number, when one record holds most of the number's variance.
    """
    values = concept.values.copy()
    if concept.categorical:
        values[_in_lone_class(values, records)] = -1
    else:
        while len(outliers := _outliers(values, records)):
            values[np.isin(records, outliers)] = np.nan
    result = replace(concept, values=values)
    if len(np.unique(values[result.labelled], axis=0)) < 2:
        raise KramError(
            f"{concept.name!r} is constant on the training rows, or nearly so. Label at least "
            f"{FEWEST_IN_A_CLASS} distinct rows with each of two values, or lower --holdout."
        )
    return result


def _in_lone_class(codes: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Return True for the rows of each class that has too few records."""
    pairs = np.unique([codes, records], axis=1)
    classes, sizes = np.unique(pairs[0], return_counts=True)
    return np.isin(codes, classes[sizes < FEWEST_IN_A_CLASS])


def _outliers(values: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Return the records that hold over half of the variance of some coordinate."""
    labelled = ~np.isnan(values).any(1)
    names, first = np.unique(records[labelled], return_index=True)
    distinct = values[labelled][first]
    squares = np.square(distinct - distinct.sum(0) / max(len(distinct), 1))
    return names[(squares > 0.5 * squares.sum(0)).any(1)]


def as_classes(problem: Problem, bins: int) -> list[np.ndarray]:
    """Return each concept as (n,) codes from 0 with none unused, and -1 for rows with no label.

    A number is cut into quantile bins, as in the paper's _Q variants, and a vector into clusters.
    """
    result = []
    for concept in problem.concepts:
        values = concept.values[concept.labelled]
        codes = np.full(len(concept), -1)
        codes[concept.labelled] = values if concept.categorical else _binned(values, bins)
        codes[_in_lone_class(codes, problem.records)] = -1
        codes[codes >= 0] = np.unique(codes[codes >= 0], return_inverse=True)[1]
        result.append(codes)
    return result


def _binned(values: np.ndarray, bins: int) -> np.ndarray:
    distinct, index = np.unique(values, axis=0, return_inverse=True)
    if len(distinct) <= bins:
        return index.ravel()
    if values.shape[1] == 1:
        edges = np.quantile(values, np.linspace(0, 1, bins + 1)[1:-1])
        # A value that many rows share is an edge and joins the bin below, unless it is the top.
        return np.searchsorted(edges.clip(max=distinct[-2, 0]), values[:, 0])
    deviations = values.std(0)
    standard = torch.from_numpy((values - values.mean(0)) / np.where(deviations, deviations, 1))
    return squared_distances(standard.float(), k_means(standard.float(), bins)).argmin(1).numpy()
