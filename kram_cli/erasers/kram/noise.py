"""How much noise to add, in units of the rows' spread, and of which kind."""

from __future__ import annotations

from torch import Tensor

from kram_cli.erasers.kram.fold import share_in_lengths
from kram_cli.erasers.problem import Problem
from kram_cli.linalg import squared_distances

_RANGES = {0.5: (0.24, 0.28, 0.72), 1: (0.6, 0.95, 0.155)}
"""By strength: the noise for the least and the most need, and the A_10 that it alone must keep."""
_STRONG_SKILL = 0.6
_MANY_DIMENSIONS = 60
_NEIGHBOURS = 10


def levels(problem: Problem, skill: float) -> dict[float, float]:
    """The noise by strength. `skill` is the predictor's R^2 on the validation slice.

    Noise has to cover the fold's errors. They grow with how strongly the concept is encoded, and
    with the number of dimensions that the rows are spread over.
    """
    rows = problem.x[problem.permutation(len(problem.x))[:2000]].unique(dim=0)
    products = rows[:1000] @ rows[:1000].T
    dimensions = float(products.trace() ** 2 / products.square().sum())
    need = min(1, (1 + skill / _STRONG_SKILL) / 2) * min(1, dimensions / _MANY_DIMENSIONS)
    draws, before = problem.randn(*rows.shape), _nearest(rows)

    def kept(sigma: float) -> float:
        same = _nearest(rows + sigma * draws)[:, :, None] == before[:, None]
        return float(same.any(2).float().mean())

    found: dict[float, float] = {0: 0}
    for strength, (least, most, keeps) in _RANGES.items():
        sigma = least + need * (most - least)
        while sigma > least / 3 and kept(sigma) < keeps:
            sigma *= 0.96
        found[strength] = sigma
    return found


def _nearest(rows: Tensor) -> Tensor:
    count = min(_NEIGHBOURS + 1, len(rows))
    return squared_distances(rows[:500], rows).topk(count, largest=False).indices[:, 1:]


def may_level(z: Tensor, guesses: Tensor) -> bool:
    """Whether noise may leave the rows' lengths readable: they say next to nothing of the concept.

    In few dimensions levelled noise has too little room to hide anything.
    """
    return z.shape[1] >= 32 and share_in_lengths(z, guesses) < 0.015
