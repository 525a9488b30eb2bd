"""The last steps: noise, which covers what the others left in faint directions."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.kram.settings import Table, look_up
from kram_cli.erasers.kram.transport import share_in_lengths
from kram_cli.erasers.stages import Blend, SmoothNoise, Stage
from kram_cli.linalg import squared_distances

_STRONG_SKILL = 0.6
_MANY_DIMENSIONS = 60
_ROOM_TO_LEVEL = 32
"""In fewer dimensions, noise of one length across a row has too little room to hide anything."""


def blend(z: Tensor, context: Context) -> Iterator[Stage]:
    if context.strength < context.settings.whole_way:
        yield Blend(torch.tensor(context.strength / context.settings.whole_way))


def add_noise(z: Tensor, context: Context) -> Iterator[Stage]:
    """It is levelled, so that lengths keep their order, where they say nothing of the concept."""
    problem, width = context.problem, z.shape[1]
    level = not context.sphere and width >= _ROOM_TO_LEVEL
    level = level and share_in_lengths(z, context.guesses) < context.settings.quiet_lengths
    scale = context.noise / math.sqrt(1 + context.noise**2)
    yield SmoothNoise.seeded(scale, width, problem.new_seed(), level, problem.x)


def restore_length(z: Tensor, context: Context) -> Iterator[Stage]:
    if context.sphere:
        yield context.sphere


def levels(context: Context) -> Table:
    """The noise by strength, in units of the rows' spread.

    Noise has to cover the transport's errors. They grow with how strongly the concept is encoded,
    and with the number of dimensions that the rows are spread over.
    """
    problem, s = context.problem, context.settings
    rows = problem.x[problem.permutation(len(problem.x))[:2000]].unique(dim=0)
    products = rows[:1000] @ rows[:1000].T
    dimensions = float(products.trace() ** 2 / products.square().sum())
    need = min(1, (1 + context.skill / _STRONG_SKILL) / 2) * min(1, dimensions / _MANY_DIMENSIONS)
    draws, before = problem.randn(*rows.shape), _ten_nearest(rows)

    def kept(sigma: float) -> float:
        same = _ten_nearest(rows + sigma * draws)[:, :, None] == before[:, None]
        return float(same.any(2).float().mean())

    found: Table = ()
    for strength, least in s.least_noise:
        sigma = least + need * (look_up(s.most_noise, strength) - least)
        while sigma > least / 3 and kept(sigma) < look_up(s.noise_keeps, strength):
            sigma *= 0.96
        found += ((strength, sigma),)
    return found


def _ten_nearest(rows: Tensor) -> Tensor:
    distances = squared_distances(rows[:500], rows)
    return distances.topk(min(11, len(rows)), largest=False).indices[:, 1:]
