"""KCE (Ravfogel et al., 2022): R-LACE's game on kernel features, then a map back to the input."""

from collections.abc import Callable

import torch
from torch import Tensor

from kram_cli.core.linalg import squared_distances
from kram_cli.erasers import rlace
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Stage
from kram_cli.erasers.training import AdamW, Network, Schedule, send

_LANDMARKS = 384
_ROUNDS = 40
_STEPS = 300
_NEUTRALITY = 100.0
"""How much more the pre-image's error counts along the removed directions than elsewhere."""


def fit(
    problem: Problem, *, rank: int | None, bins: int, epochs: int | None, batch_size: int, lr: float
) -> list[Stage]:
    x = problem.x
    curved = nystrom(problem)

    def features(rows: Tensor) -> Tensor:
        """Add a linear kernel to the RBF, as landmarks miss much of a wide row's linear part."""
        return torch.cat([rows, curved(rows) * (x.shape[1] / _LANDMARKS) ** 0.5], 1)

    phi = features(x)
    removed = rlace.play(problem, phi, rank, bins, _ROUNDS)
    wanted = phi - phi @ removed @ removed.T

    identity = torch.eye(x.shape[1], device=x.device)
    both = torch.cat([identity, -identity], 1)  # relu(x) - relu(-x) = x, so it starts as identity
    network = Network([(w, x.new_zeros(w.shape[1])) for w in (both, both.T.contiguous())])
    optimiser = AdamW(network.parameters())
    schedule = Schedule.of(problem, torch.arange(len(x)), batch_size, epochs, _STEPS)
    for batch, left in schedule.run("Learning the pre-image", optimiser):
        rows = send(batch, x.device)
        error = features(network(x[rows])) - wanted[rows]
        loss = error.square().sum() + _NEUTRALITY * (error @ removed).square().sum()
        optimiser.descend(loss / len(rows), lr * min(1, 3 * left))
    return network.stages()


def nystrom(problem: Problem) -> Callable[[Tensor], Tensor]:
    """Return a map to standardised features whose inner products approximate an RBF kernel."""
    landmarks = problem.x[problem.permutation(len(problem.x))[:_LANDMARKS]]
    bandwidth = 2 * problem.x.shape[1]  # the mean squared distance between rows

    def kernel(rows: Tensor) -> Tensor:
        return (squared_distances(rows, landmarks) / -bandwidth).exp()

    values, axes = torch.linalg.eigh(kernel(landmarks).double())
    kept = values > 1e-6 * values[-1]
    whitening = (axes[:, kept] / values[kept].sqrt()).float()
    raw = kernel(problem.x) @ whitening
    mean = raw.mean(0)
    scale = raw.var(0).mean().sqrt()
    return lambda rows: (kernel(rows) @ whitening - mean) / scale
