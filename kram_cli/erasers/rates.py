"""Coding rates in bits, with their gradients.

Z is (n, d), c = d / (n eps^2), and * is the elementwise product. The gradients are in closed form,
since autograd takes twice as long. A failed factorisation shows as a rate that is not finite.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from kram_cli.erasers.training import send


class Rate(NamedTuple):
    bits: Tensor  # ()
    gradient: Tensor  # (n, d) of the bits with respect to Z

    def plus(self, other: "Rate", weight: float) -> "Rate":
        return Rate(self.bits + weight * other.bits, self.gradient + weight * other.gradient)


def precision(z: Tensor, epsilon: float) -> float:
    """Return c = d / (n eps^2)."""
    return z.shape[1] / (len(z) * epsilon**2)


def rate(z: Tensor, c: float) -> Rate:
    """Return R(Z) = 1/2 log2 det(I + c Z Z^T), by the smaller of the n x n and d x d forms."""
    tall = len(z) > z.shape[1]
    bits, inverse = bits_and_inverse(c * (z.T @ z if tall else z @ z.T))
    inverse.mul_(c / math.log(2))
    return Rate(bits, z @ inverse if tall else inverse @ z)


def kernelized_rate(z: Tensor, kernel: Tensor, c: float) -> Rate:
    """Return R(Z|K) = 1/2 log2 det(I + c (Z Z^T) * K), whose gradient is c (M^-1 * K) Z / ln 2."""
    bits, inverse = bits_and_inverse(c * (z @ z.T) * kernel)
    return Rate(bits, inverse.mul_(kernel).mul_(c / math.log(2)) @ z)


def per_class_rate(z: Tensor, codes: Tensor, epsilon: float) -> Rate:
    """Return the sum over classes of n_c / n R(Z_c). `codes` is on the CPU, and -1 is no class."""
    bits = z.new_zeros(())
    gradient = torch.zeros_like(z)
    for code in codes[codes >= 0].unique():
        rows = send((codes == code).nonzero()[:, 0], z.device)
        share = len(rows) / len(z)
        part = rate(z[rows], precision(z[rows], epsilon))
        bits += share * part.bits
        gradient.index_add_(0, rows, part.gradient, alpha=share)
    return Rate(bits, gradient)


def bits_and_inverse(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Return 1/2 log2 det(I + gram) and (I + gram)^-1, from one Cholesky factor."""
    identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    factor, failed = torch.linalg.cholesky_ex(gram + identity)
    root = torch.linalg.solve_triangular(factor, identity, upper=False)
    root.masked_fill_(failed > 0, math.nan)
    return -root.diagonal().log2().sum(), root.T @ root
