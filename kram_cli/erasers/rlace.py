"""R-LACE (Ravfogel et al., 2022): a game between a linear predictor and a rank-k removal."""

import torch
from scipy.optimize import brentq
from torch import Tensor
from torch.nn import functional

from kram_cli.core.errors import KramError
from kram_cli.erasers.binning import as_classes
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Removal, Stage

_PREDICTOR_STEPS = 5
_PENALTY = 0.03
"""The penalty on the predictor's weights, which could otherwise undo a partial removal."""


def fit(problem: Problem, *, rank: int | None, bins: int, epochs: int) -> list[Stage]:
    return [Removal.orthogonal(play(problem, problem.x, rank, bins, epochs))]


def play(problem: Problem, x: Tensor, rank: int | None, bins: int, rounds: int) -> Tensor:
    """Return an orthonormal (d, rank) basis whose removal from `x` most hurts a linear classifier.

    The removal P is relaxed to the Fantope, maximises the loss that the predictor minimises, and is
    rounded to its leading eigenvectors. `rank` defaults to the classes less one, over all concepts.
    """
    width = x.shape[1]
    labels = [torch.from_numpy(codes).to(x.device) for codes in as_classes(problem, bins)]
    sizes = [int(codes.max()) + 1 for codes in labels]
    if rank is None:
        rank = max(1, min(sum(sizes) - len(sizes), width // 2))
    if rank >= width:
        raise KramError(f"--rank {rank} would leave nothing of {width} dimensions. Lower it.")
    weights = x.new_zeros(width, sum(sizes), requires_grad=True)
    biases = x.new_zeros(sum(sizes), requires_grad=True)
    # The step is one over the loss's greatest curvature. Adam's jitter in faint directions would
    # tilt the removal, and a probe that whitens would then read nearly all that it read before.
    step_size = 1 / (torch.linalg.eigvalsh(x.T @ x / len(x))[-1] / 2 + 2 * _PENALTY)

    def loss(removal: Tensor) -> Tensor:
        logits = torch.addmm(biases, x, weights - removal @ weights).split(sizes, 1)
        pairs = zip(logits, labels, strict=True)
        errors = [functional.cross_entropy(*pair, ignore_index=-1) for pair in pairs]
        return torch.stack(errors).sum() + _PENALTY * weights.square().sum()

    removal = torch.eye(width, device=x.device) * rank / width
    for index in range(rounds):
        problem.progress("Playing the minimax game", index / rounds)
        left = 1 - index / rounds
        for _ in range(_PREDICTOR_STEPS):
            gradients = torch.autograd.grad(loss(removal), [weights, biases])
            with torch.no_grad():
                weights -= step_size * gradients[0]
                biases -= step_size * gradients[1]
        (gradient,) = torch.autograd.grad(loss(removal.requires_grad_()), removal)
        gradient = gradient + gradient.T
        step = 0.3 * left**2 * gradient / gradient.norm().clamp_min(1e-12)
        values, axes = torch.linalg.eigh(removal.detach() + step)
        removal = (axes * onto_fantope(values, rank)) @ axes.T
    return axes[:, -rank:]


def onto_fantope(values: Tensor, rank: int) -> Tensor:
    """Return the nearest eigenvalues that lie in [0, 1] and sum to `rank`."""
    given = values.double().cpu().numpy()
    shift = brentq(lambda by: (given - by).clip(0, 1).sum() - rank, given.min() - 1, given.max())
    return (values - shift).clamp(0, 1)
