"""The last steps: noise, which covers what the others left in faint directions."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from kram_cli.core.linalg import squared_distances
from kram_cli.erasers.kram.context import Context, Table, look_up
from kram_cli.erasers.kram.transport import share_in_lengths
from kram_cli.erasers.stages import Blend, SmoothNoise, Stage

# By strength, and in units of the rows' RMS scale.
_LEAST_NOISE = ((0, 0), (0.5, 0.24), (1, 0.6))  # for a weak concept in few dimensions
_MOST_NOISE = ((0, 0), (0.5, 0.28), (1, 0.95))  # for a strong one in many
_KEPT_A10 = ((0, 0), (0.5, 0.72), (1, 0.155))  # noise is cut until it alone keeps this much
_HARMLESS_LENGTHS = 0.015  # lengths that explain less of the concept need no noise
_WHOLE_WAY = 0.2  # below this strength, rows go only part of the way
_STRONG_R2 = 0.6
_MANY_DIMENSIONS = 60
_FEWEST_FOR_ORTHOGONAL = 32
"""In fewer dimensions, noise of one length across a row has too little room to hide anything."""


def blend(z: Tensor, context: Context) -> Iterator[Stage]:
    if context.strength < _WHOLE_WAY:
        yield Blend(torch.tensor(context.strength / _WHOLE_WAY))


def add_noise(z: Tensor, context: Context) -> Iterator[Stage]:
    """It is orthogonal to each row where lengths say nothing of the concept."""
    problem, width = context.problem, z.shape[1]
    level = not context.sphere and width >= _FEWEST_FOR_ORTHOGONAL
    level = level and share_in_lengths(z, context.predictions) < _HARMLESS_LENGTHS
    scale = context.noise / math.sqrt(1 + context.noise**2)
    yield SmoothNoise.seeded(scale, width, problem.new_seed(), level, problem.x)


def restore_length(z: Tensor, context: Context) -> Iterator[Stage]:
    if context.sphere:
        yield context.sphere


def levels(context: Context) -> Table:
    """The noise by strength, in units of the rows' RMS scale.

    Noise has to cover the transport's errors. They grow with how strongly the concept is encoded,
    and with the number of dimensions that the rows are spread over.
    """
    problem = context.problem
    rows = problem.x[problem.permutation(len(problem.x))[:2000]].unique(dim=0)
    products = rows[:1000] @ rows[:1000].T
    dimensions = float(products.trace() ** 2 / products.square().sum())
    need = min(1, (1 + context.validation_r2 / _STRONG_R2) / 2) * min(
        1, dimensions / _MANY_DIMENSIONS
    )
    draws, before = problem.randn(*rows.shape), _ten_nearest(rows)

    def kept(sigma: float) -> float:
        same = _ten_nearest(rows + sigma * draws)[:, :, None] == before[:, None]
        return float(same.any(2).float().mean())

    found: Table = ()
    for strength, least in _LEAST_NOISE:
        sigma = least + need * (look_up(_MOST_NOISE, strength) - least)
        while sigma > least / 3 and kept(sigma) < look_up(_KEPT_A10, strength):
            sigma *= 0.96
        found += ((strength, sigma),)
    return found


def _ten_nearest(rows: Tensor) -> Tensor:
    distances = squared_distances(rows[:500], rows)
    return distances.topk(min(11, len(rows)), largest=False).indices[:, 1:]
