"""K: how alike two rows' concepts are. Each kernel is positive semidefinite, with unit diagonal."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import Concept
from kram_cli.erasers.problem import design_matrix

_PROFILES: dict[str, Callable[[Tensor], Tensor]] = {
    "rbf": lambda r: r.square_().mul_(-0.5).exp_(),
    "laplace": lambda r: r.neg_().exp_(),
    "cauchy": lambda r: r.square_().add_(1).reciprocal_(),
    "cosine": lambda r: r.neg_().exp_(),
    "delta": lambda r: (r == 0).to(r.dtype),
}
"""K as a function of r, the distance between two concepts in bandwidths. Each may overwrite r."""

_SAMPLE_ROWS = 1000
_FAINTEST = 1e-12
"""Smaller entries are zero: products of them would be denormal floats, which are very slow."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel bound to the labels of some rows."""

    name: str
    bandwidth: float
    points: Tensor  # (n, k) class codes, standardised numbers or, for cosine, unit vectors
    labelled: Tensor  # (n,) bool
    categorical: bool

    def distances(self, rows: Tensor, others: Tensor) -> Tensor:
        """Return 1 between two classes, 1 - cos for cosine, and otherwise standard deviations."""
        a, b = self.points[rows], self.points[others]
        if self.categorical:
            return (a != b.T).float()
        if a.shape[1] == 1:
            return (a - b.T).abs_()
        lengths = torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")
        return lengths.square() / 2 if self.name == "cosine" else lengths

    def between(self, rows: Tensor, others: Tensor) -> Tensor:
        """Return K as (len(rows), len(others)), with 0 wherever either row has no label."""
        values = _PROFILES[self.name](self.distances(rows, others).div_(self.bandwidth))
        values = functional.threshold(values, _FAINTEST, 0.0, inplace=True)
        return values.mul_(self.labelled[rows, None]).mul_(self.labelled[others])

    def matrix(self, rows: Tensor) -> Tensor:
        """Return K of a batch, in which a row with no label is like itself alone."""
        return self.between(rows, rows).fill_diagonal_(1)


def kernel_name(concept: Concept, name: str) -> str:
    if name != "auto":
        return name
    return "delta" if concept.categorical else "rbf"


def make_kernel(
    concept: Concept, name: str, bandwidth: float | None, device: torch.device
) -> Kernel:
    """Without a `bandwidth`, take one from the distances between unequal labels."""
    name = kernel_name(concept, name)
    if name == "delta" and not concept.categorical:
        known = concept.values[concept.labelled]
        if len(np.unique(known, axis=0)) > 0.8 * len(known):
            raise KramError(
                f"Nearly every value of {concept.name!r} is distinct, so the delta kernel would "
                "find no two rows alike. Use --kernel rbf."
            )
    points = torch.from_numpy(_points(concept, name)).float().to(device)
    labelled = torch.from_numpy(concept.labelled).to(device)
    kernel = Kernel(name, 1.0, points, labelled, concept.categorical)
    if name == "delta":
        return kernel
    if bandwidth is None:
        rows = labelled.nonzero()[:, 0]
        rows = rows[points[rows, 0].argsort(stable=True)]
        rows = rows[torch.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE_ROWS)).long()]
        distances = kernel.distances(rows, rows)
        apart = distances[distances > 1e-6]
        bandwidth = float(apart.square().mean() / 2) ** 0.5 if len(apart) else 1.0
    return Kernel(name, bandwidth, points, labelled, concept.categorical)


def _points(concept: Concept, kernel: str) -> np.ndarray:
    if concept.categorical:
        return concept.values[:, None]
    if kernel != "cosine":
        return design_matrix(concept).numpy()
    values = np.nan_to_num(concept.values) * concept.labelled[:, None]
    if values.shape[1] == 1:
        raise KramError(
            f"The cosine kernel sees only the sign of the number {concept.name!r}. "
            "Use --kernel rbf, or give a vector concept."
        )
    lengths = np.linalg.norm(values, axis=1, keepdims=True)
    # All-zero rows have no direction, so they get one of their own: alike, and unlike the rest.
    return np.hstack([values / np.where(lengths, lengths, 1), lengths == 0])
