"""A concept as columns Y of unit total variance, so that its kernel is about Y Y^T."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kram_cli.data.concepts import Concept
from kram_cli.erasers.kernels import make_kernel
from kram_cli.erasers.problem import Problem, design_matrix

_LANDMARKS = 256
_KERNEL_SHARE = 0.3
"""Of a number's variance, the part given to K's eigenfunctions. The rest is its rank."""


@dataclass(frozen=True, eq=False)
class Target:
    values: Tensor  # (n, m) centred; 0 in rows with no label
    labelled: Tensor  # (n,) bool
    plain: int  # the leading columns that are the classes or the numbers' ranks
    codes: Tensor | None  # (n,) each row's class among the m, if categorical
    shares: Tensor | None  # (m,) of the labelled rows in each class


def make_target(problem: Problem, concept: Concept, kernel: str, bandwidth: float | None) -> Target:
    device = problem.x.device
    labelled = torch.from_numpy(concept.labelled).to(device)
    if concept.categorical:
        # Once centred, every kernel on classes is a multiple of the delta kernel.
        _, known, counts = torch.unique(
            torch.from_numpy(concept.values).to(device)[labelled],
            return_inverse=True,
            return_counts=True,
        )
        codes = torch.zeros_like(labelled, dtype=torch.long).masked_scatter_(labelled, known)
        shares = counts / len(known)
        one_hot = torch.zeros(len(codes), len(shares), device=device).scatter_(1, codes[:, None], 1)
        values = class_columns(one_hot, shares) * labelled[:, None]
        return Target(values, labelled, len(shares), codes, shares)
    ranks = concept.ranked()
    numbers = design_matrix(ranks).float().to(device)
    # The cosine kernel compares directions, which ranks would change.
    compared = concept if kernel == "cosine" else ranks
    parts = [
        numbers * ((1 - _KERNEL_SHARE) / numbers.shape[1]) ** 0.5,
        _eigenfunctions(problem, compared, kernel, bandwidth) * _KERNEL_SHARE**0.5,
    ]
    return Target(torch.cat(parts, 1), labelled, numbers.shape[1], None, None)


def class_columns(probabilities: Tensor, shares: Tensor) -> Tensor:
    """Centre class probabilities and scale them so that a rare class weighs as much as any."""
    return (probabilities - shares) / (shares * (len(shares) - 1)).sqrt()


def _eigenfunctions(
    problem: Problem, concept: Concept, name: str, bandwidth: float | None
) -> Tensor:
    """The leading components of the centred K, by Nystrom's method, of unit total variance."""
    kernel = make_kernel(concept, name, bandwidth, problem.x.device)
    known = kernel.labelled.nonzero()[:, 0]
    landmarks = known[problem.permutation(len(known))[:_LANDMARKS]]
    values, axes = torch.linalg.eigh(kernel.between(landmarks, landmarks).double())
    kept = values > 1e-4 * values[-1]
    features = kernel.between(known, landmarks) @ (axes[:, kept] / values[kept].sqrt()).float()
    features -= features.mean(0)
    count = min(16, 3 + concept.values.shape[1])
    features = features @ torch.linalg.eigh((features.T @ features).double())[1][:, -count:].float()
    columns = features.new_zeros(len(problem.x), features.shape[1])
    columns[known] = features / features.var(0).sum().sqrt().clamp_min(1e-4)
    return columns
