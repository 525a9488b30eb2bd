"""Probes made of inner products and distances."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from kram_cli.core.linalg import squared_distances
from kram_cli.measure import faiss_client
from kram_cli.measure.probes.fold import Fold

_NEIGHBOURS = (1, 5, 15, 40, 100)
_NEIGHBOUR_ROWS = 12_000
_HUB_SAMPLE = 1000
_HUB_DISCOUNT = 0.8
_STOPS = (2, 4, 7, 12, 20, 32)
"""Iterations of the kernel solver. Stopping early regularises, as a larger penalty would."""
_KERNEL_ENTRIES = 10**8


def linear(
    x: np.ndarray, fold: Fold, penalties: Sequence[float] = (1e-3, 0.03, 0.3, 3)
) -> Iterator[np.ndarray]:
    """Ridge regression."""
    rows, held = fold.tensor(x[fold.train]), fold.tensor(x[fold.held])
    shares = fold.tensor(fold.weights / len(fold.weights))
    roots = shares.sqrt()[:, None]
    rows = rows.sub_(shares @ rows).mul_(roots)
    gram, cross = (rows.T @ rows).double(), (rows.T @ (fold.tensor(fold.y) * roots)).double()
    for penalty in penalties:
        system = gram.clone()
        system.diagonal().add_(penalty + 1e-6 * gram.trace())
        factor, failed = torch.linalg.cholesky_ex(system)
        weights = torch.cholesky_solve(cross, factor).masked_fill_(failed > 0, torch.nan)
        yield (held @ weights.float()).cpu().numpy()


def knn(x: np.ndarray, fold: Fold) -> Iterator[np.ndarray]:
    """The weighted mean label of the nearest training rows, as they lie and with hubs penalised."""
    rows, y, weights = fold.sample(_NEIGHBOUR_ROWS)
    train, held, table = x[rows], x[fold.held], torch.from_numpy(y * weights[:, None])
    queries = np.pad(held, ((0, 0), (0, 1)))
    for extra in (np.zeros(len(train), np.float32), _hub_offsets(train, fold.rng)):
        found = _nearest(queries, np.column_stack([train, extra]), _NEIGHBOURS[-1])[1]
        for k in _NEIGHBOURS:
            votes = torch.nn.functional.embedding_bag(
                torch.from_numpy(found[:, :k]), table, mode="sum"
            )
            yield votes.numpy() / weights[found[:, :k]].sum(1, keepdims=True)


def _hub_offsets(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One more coordinate, which moves a row away from all queries by how near it is to everything.

    In many dimensions a few such hubs are the neighbours of most rows and outvote the true ones,
    so that a concept in local clusters seems to be gone.
    """
    others = rows[rng.permutation(len(rows))[:_HUB_SAMPLE]]
    remoteness = _nearest(rows, others, 9)[0][:, 1:].mean(1)  # the first may be the row itself
    return np.sqrt(_HUB_DISCOUNT * (remoteness.max() - remoteness))


def _nearest(queries: np.ndarray, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    blocks = [(rows, np.arange(len(rows)))]
    return faiss_client.nearest(queries, blocks, min(k, len(rows)), threads=torch.get_num_threads())


def rbf(
    x: np.ndarray, fold: Fold, sharpness: Sequence[float], rows: int = 6000
) -> Iterator[np.ndarray]:
    """Kernel ridge regression on exp(-s * squared distance / its median), for each rising s."""
    affordable = int((12 * _KERNEL_ENTRIES / fold.y.shape[1]) ** 0.5)
    chosen, y, weights = fold.sample(min(rows, affordable, _KERNEL_ENTRIES // len(fold.held)))
    train, roots = fold.tensor(x[chosen]), fold.tensor(np.sqrt(weights))[:, None]
    kernel, across = (squared_distances(a, train) for a in (train, fold.tensor(x[fold.held])))
    some = kernel[:: 1 + len(train) // 300, :: 1 + len(train) // 300]
    median = float(torch.maximum(some.median(), some.mean() / 10)) + 1e-30
    for previous, each in pairwise([0, *sharpness]):
        for matrix in (kernel, across):  # in place, since these are the audit's largest arrays
            exponent = (
                matrix.log_().mul_(each / previous) if previous else matrix.mul_(-each / median)
            )
            exponent.clamp_min_(-30).exp_()
        best = np.full(1, -np.inf)
        for coefficients in _kernel_ridge(kernel, fold.tensor(y), roots):
            yield (predictions := (coefficients.T @ across.T).T.cpu().numpy())
            r = fold.agreement(predictions)[0]
            if (r < best + 0.002).all():
                break
            best = np.maximum(best, r)


def _kernel_ridge(kernel: Tensor, y: Tensor, roots: Tensor) -> Iterator[Tensor]:
    """Conjugate residuals on (W K W + I/10) a = W y, with the constant function projected out."""
    unit = roots / roots.norm()

    def centred(v: Tensor) -> Tensor:
        return v - unit * (unit.T @ v)

    residual = centred(roots * y)
    solution, direction, image = (torch.zeros_like(y) for _ in range(3))
    energy = torch.ones_like(y[0])
    for step in range(1, _STOPS[-1] + 1):
        mapped = centred(roots * ((roots * residual).T @ kernel).T) + 0.1 * residual
        previous, energy = energy, (residual * mapped).sum(0).clamp_min(1e-20)
        direction = residual + energy / previous * direction
        image = mapped + energy / previous * image
        length = energy / image.square().sum(0).clamp_min(1e-20)
        solution, residual = solution + length * direction, residual - length * image
        if step in _STOPS:
            yield roots * solution


def leading(x: np.ndarray, fold: Fold) -> Iterator[np.ndarray]:
    """Narrow kernels on the first few features alone."""
    for count in (2, 6):
        yield from rbf(x[:, :count], fold, sharpness=(3, 30), rows=1500)


def quadratic(x: np.ndarray, fold: Fold) -> Iterator[np.ndarray]:
    """Find the few directions whose variance depends on the label, and look closely at those.

    These are the principal Hessian directions: the eigenvectors of E[y x x'] for whitened x. They
    expose a product, a ring or a change of spread that hundreds of other directions would hide.
    """
    rows, y, weights = fold.sample(_NEIGHBOUR_ROWS * 2)
    train = fold.tensor(x[rows])
    signed = fold.tensor((y - weights @ y / len(y)) * weights[:, None] / len(y))
    if fold.categorical and y.shape[1] == 2:
        signed = signed[:, :1]
    affordable = int(np.clip(2048 // x.shape[1], 1, 8))
    if signed.shape[1] > affordable:
        mixing = fold.rng.standard_normal((y.shape[1], affordable)) * fold.emphasis[:, None]
        signed = signed @ fold.tensor(mixing)
    hessians = [train.T @ (train * column[:, None]) for column in signed.T]
    axes = fold.tensor(fold.rng.standard_normal((x.shape[1], min(x.shape[1], 32))))
    for _ in range(15):  # orthogonal iteration, which puts the largest eigenvalues first
        axes = torch.linalg.qr(torch.stack([h @ (h @ axes) for h in hessians]).sum(0)).Q
    needed = np.concatenate([fold.train, fold.held])
    places = np.arange(len(needed))
    fold = replace(fold, train=places[: len(fold.train)], held=places[len(fold.train) :])
    whole = fold.tensor(x[needed])
    z = (whole @ axes).cpu().numpy()
    radius = whole.norm(dim=1, keepdim=True).cpu().numpy()
    radius = (radius - radius.mean()) / (radius.std() + 1e-6)
    for count in (0, 2, 8, 32):
        yield from linear(np.hstack([radius, radius**2, z[:, :count] ** 2]), fold, (1e-3,))
    for count in (2, 5):
        yield from rbf(z[:, :count], fold, sharpness=(3,), rows=1500)
