"""LEACE (Belrose et al., 2023): the least change after which no linear probe beats a constant."""

import torch
from torch import Tensor

from kram_cli.erasers.problem import Problem, design_matrix
from kram_cli.erasers.stages import Removal, Stage

_ROUNDING = 1e-13
"""A variance below this share of the largest is float32 rounding, not a direction."""


def fit(problem: Problem) -> list[Stage]:
    design = torch.cat([design_matrix(concept) for concept in problem.concepts], 1)
    return [leace(problem.x, design.to(problem.x.device))]


def leace(x: Tensor, design: Tensor) -> Removal:
    """Return the map x - W^+ P W (x - mean), for an (n, k) `design` with centred columns.

    W whitens x, and P projects onto the span of W Cov(x, design).
    """
    mean = x.double().mean(0)
    centred = x.double() - mean
    scales = centred.std(0).clamp_min(1e-150)  # so that no column's unit makes another negligible
    centred /= scales
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(x))
    kept = variances > _ROUNDING * variances[-1]
    axes = axes[:, kept]
    deviations = variances[kept].sqrt()
    correlation = (axes / deviations).T @ (centred.T @ design.double()) / len(x)
    basis, strengths, _ = torch.linalg.svd(correlation, full_matrices=False)
    basis = basis[:, strengths > 1e-7]
    read = (axes / deviations) @ basis * (scales > 1e-150)[:, None] / scales[:, None]
    write = ((axes * deviations) @ basis).T * scales
    return Removal(mean, read, write)
