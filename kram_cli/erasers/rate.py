"""Coding rates in bits, each with its gradient in closed form.

Z is (n, d), c = d / (n eps^2), and * is the elementwise product. Nothing here waits for a GPU:
a failed factorisation shows as a rate that is not finite.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Rate(NamedTuple):
    bits: Tensor  # ()
    gradient: Tensor  # (n, d) of the bits with respect to Z


def precision(z: Tensor, epsilon: float) -> float:
    """c = d / (n eps^2)."""
    return z.shape[1] / (len(z) * epsilon**2)


def rate(z: Tensor, c: float) -> Rate:
    """R(Z) = 1/2 log2 det(I + c Z Z^T), by the smaller of the n x n and d x d forms."""
    tall = len(z) > z.shape[1]
    bits, inverse = bits_and_inverse((z.T @ z if tall else z @ z.T).mul_(c))
    inverse.mul_(c / math.log(2))
    return Rate(bits, z @ inverse if tall else inverse @ z)


def kernelized_rate(z: Tensor, kernel: Tensor, c: float) -> Rate:
    """R(Z|K) = 1/2 log2 det(I + c (Z Z^T) * K), whose gradient is c (M^-1 * K) Z / ln 2."""
    bits, inverse = bits_and_inverse((z @ z.T).mul_(kernel).mul_(c))
    return Rate(bits, inverse.mul_(kernel).mul_(c / math.log(2)) @ z)


def block_rate(z: Tensor, sizes: Sequence[int], c: float) -> Rate:
    """R(Z|K) for the delta kernel, with Z sorted by class: the determinant splits by class."""
    parts = [rate(block, c) for block in z.split(list(sizes))]
    return Rate(torch.stack([p.bits for p in parts]).sum(), torch.cat([p.gradient for p in parts]))


def bits_and_inverse(gram: Tensor) -> tuple[Tensor, Tensor]:
    """1/2 log2 det(I + gram) and (I + gram)^-1, from one Cholesky factor. Overwrites `gram`."""
    gram.diagonal().add_(1)
    factor, failed = torch.linalg.cholesky_ex(gram)
    bits = factor.diagonal().log2().sum().masked_fill(failed > 0, math.nan)
    root = _triangular_inverse(factor)
    return bits, root.T @ root


def _triangular_inverse(lower: Tensor) -> Tensor:
    """By halves on a CPU, where matrix products run several times faster than a solve."""
    size = len(lower)
    if size <= 128 or lower.is_cuda:
        identity = torch.eye(size, dtype=lower.dtype, device=lower.device)
        return torch.linalg.solve_triangular(lower, identity, upper=False)
    half = size // 2
    inverse = torch.zeros_like(lower)
    inverse[:half, :half] = top = _triangular_inverse(lower[:half, :half])
    inverse[half:, half:] = bottom = _triangular_inverse(lower[half:, half:])
    inverse[half:, :half] = (bottom @ (lower[half:, :half] @ top)).neg_()
    return inverse
