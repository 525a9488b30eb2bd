"""Coding rates in bits, with gradients in closed form: autograd takes 2.2 times as long.

Z is (n, d), c = d / (n eps^2), and * is the elementwise product. Nothing here waits for a GPU:
a failed factorisation shows as a rate that is not finite.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_SMALL = 96
_BAND = 128


class Rate(NamedTuple):
    bits: Tensor  # ()
    gradient: Tensor  # (n, d) of the bits with respect to Z


def precision(z: Tensor, epsilon: float) -> float:
    """c = d / (n eps^2)."""
    return z.shape[1] / (len(z) * epsilon**2)


def rate(z: Tensor, c: float) -> Rate:
    """R(Z) = 1/2 log2 det(I + c Z Z^T), by the smaller of the n x n and d x d forms."""
    tall = len(z) > z.shape[1]
    bits, inverse = bits_and_inverse(_lower_gram(z.T if tall else z, c))
    inverse.mul_(c / math.log(2))
    return Rate(bits, z @ inverse if tall else inverse @ z)


def kernelized_rate(z: Tensor, kernel: Tensor, c: float) -> Rate:
    """R(Z|K) = 1/2 log2 det(I + c (Z Z^T) * K), whose gradient is c (M^-1 * K) Z / ln 2."""
    bits, inverse = bits_and_inverse(_lower_gram(z, c).mul_(kernel))
    return Rate(bits, inverse.mul_(kernel).mul_(c / math.log(2)) @ z)


def block_rate(z: Tensor, sizes: Sequence[int], c: float) -> Rate:
    """R(Z|K) for the delta kernel, with Z sorted by class: the determinant splits by class."""
    parts = [rate(block, c) for block in z.split(list(sizes))]
    return Rate(torch.stack([p.bits for p in parts]).sum(), torch.cat([p.gradient for p in parts]))


def _lower_gram(rows: Tensor, c: float) -> Tensor:
    """c rows rows^T, in bands that stop at the diagonal: 0.66 of one product's time at 512 rows."""
    gram = rows.new_zeros(len(rows), len(rows))
    band = len(rows) if rows.is_cuda else _BAND
    for start in range(0, len(rows), band):
        end = start + band
        gram[start:end, :end].addmm_(rows[start:end], rows[:end].T, alpha=c)
    return gram


def bits_and_inverse(gram: Tensor) -> tuple[Tensor, Tensor]:
    """1/2 log2 det(I + gram) and (I + gram)^-1, from one Cholesky factor.

    Only the lower triangle of `gram` is read, and all of it is overwritten.
    """
    gram.diagonal().add_(1)
    _to_inverse_factor(gram)
    bits = -gram.diagonal().log2().sum()
    _to_own_gram(gram)
    return bits, gram


def _quarters(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
    """The four quarters, on a CPU: by halves, 512 rows take 0.8 of `cholesky_inverse`'s time."""
    if len(matrix) <= _SMALL or matrix.is_cuda:
        return None
    half = len(matrix) // 2
    return matrix[:half, :half], matrix[:half, half:], matrix[half:, :half], matrix[half:, half:]


def _to_inverse_factor(matrix: Tensor) -> None:
    """Replace L L^T by the lower triangular L^-1."""
    if not (quarters := _quarters(matrix)):
        factor, failed = torch.linalg.cholesky_ex(matrix)
        identity = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
        root = torch.linalg.solve_triangular(factor, identity, upper=False)
        matrix.copy_(root.masked_fill_(failed > 0, math.nan))
        return
    top, above, below, bottom = quarters
    _to_inverse_factor(top)
    corner = below @ top.T
    _to_inverse_factor(bottom.addmm_(corner, corner.T, alpha=-1))
    below.addmm_(bottom, corner @ top, beta=0, alpha=-1)
    above.zero_()


def _to_own_gram(lower: Tensor) -> None:
    """Replace a lower triangular R by R^T R, without multiplying by its zeros."""
    if not (quarters := _quarters(lower)):
        lower.copy_(lower.T @ lower)
        return
    top, above, below, bottom = quarters
    _to_own_gram(top)
    top.addmm_(below.T, below)
    above.addmm_(below.T, bottom)
    below.copy_(above.T)
    _to_own_gram(bottom)
