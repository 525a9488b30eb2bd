"""Small matrix functions that the erasers need."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

RIDGE = 0.01


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Return |a_i - b_j|^2 for every pair. The rows should be near the origin."""
    squares = torch.addmm(b.square().sum(1), a, b.T, alpha=-2)
    return squares.add_(a.square().sum(1, keepdim=True)).clamp_min_(0)


def power(matrix: Tensor, exponent: float) -> Tensor:
    """Return a power of a symmetric positive semidefinite matrix."""
    values, axes = torch.linalg.eigh(matrix)
    return (axes * values.clamp_min(1e-9 * values[-1]) ** exponent) @ axes.T


def gram(a: Tensor, b: Tensor) -> Tensor:
    """Return a^T b in float64. Summing float32 blocks is nearly as exact, and needs no copy."""
    total = a.new_zeros(a.shape[1], b.shape[1], dtype=torch.float64)
    for left, right in zip(a.split(4096), b.split(4096), strict=True):
        total += left.T @ right
    return total


def ridge(a: Tensor, b: Tensor) -> Tensor:
    """Solve a w = b by least squares, keeping w finite where a column of a is empty."""
    overlap = gram(a, a)
    overlap.diagonal().add_(RIDGE)
    return torch.linalg.solve(overlap, gram(a, b)).float()


def principal_axes(z: Tensor, count: int, randn: Callable[[int, int], Tensor]) -> Tensor:
    """Return an orthonormal (d, min(d, count)) basis near the leading axes of centred rows."""
    if z.shape[1] <= count:
        return torch.eye(z.shape[1], device=z.device)
    basis = randn(z.shape[1], count)
    for _ in range(3):
        basis = torch.linalg.qr(z.T @ (z @ basis)).Q
    return basis


def k_means(points: Tensor, count: int) -> Tensor:
    """Return centres by Lloyd's method, starting from equal slices along the leading axis."""
    from scipy.cluster.vq import kmeans2  # scikit-learn's takes ten times as long to import

    axis = torch.linalg.eigh(gram(points, points))[1][:, -1].float()
    axis = axis * axis[axis.abs().argmax()].sign()
    slices = points[(points @ axis).argsort()].tensor_split(min(count, len(points)))
    start = torch.stack([each.mean(0) for each in slices]).cpu().numpy()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # an empty cluster stays where it is
        centres = kmeans2(points.cpu().numpy(), start, 30, minit="matrix", check_finite=False)[0]
    return torch.from_numpy(centres).to(points.device)
