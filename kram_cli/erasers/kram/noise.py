"""How much noise to add, in units of the rows' spread, and of which kind."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.kram.settings import Table
from kram_cli.erasers.kram.transport import share_in_lengths
from kram_cli.erasers.stages import Blend, Noise, Stage
from kram_cli.linalg import squared_distances


def release(z: Tensor, context: Context) -> Iterator[Stage]:
    """Noise, levelled where lengths say next to nothing of the concept, then the input's sphere."""
    if context.strength < context.settings.whole_way:
        yield Blend(torch.tensor(context.strength / context.settings.whole_way))
    roomy = not context.sphere and z.shape[1] >= 32  # in fewer dimensions it would hide nothing
    level = roomy and share_in_lengths(z, context.guesses) < 0.015
    scale = context.noise * (1 / math.sqrt(1 + context.noise**2))
    yield Noise.seeded(scale, z.shape[1], context.problem.new_seed(), level)
    if context.sphere:
        yield context.sphere


def levels(context: Context) -> Table:
    """The noise by strength.

    Noise has to cover the transport's errors. They grow with how strongly the concept is encoded,
    and with the number of dimensions that the rows are spread over.
    """
    problem = context.problem
    rows = problem.x[problem.permutation(len(problem.x))[:2000]].unique(dim=0)
    products = rows[:1000] @ rows[:1000].T
    dimensions = float(products.trace() ** 2 / products.square().sum())
    need = min(1, (1 + context.skill / 0.6) / 2) * min(1, dimensions / 60)
    draws, before = problem.randn(*rows.shape), _nearest(rows)

    def kept(sigma: float) -> float:
        same = _nearest(rows + sigma * draws)[:, :, None] == before[:, None]
        return float(same.any(2).float().mean())

    found: Table = ((0, 0),)
    for strength, least, most, keeps in context.settings.noise:
        sigma = least + need * (most - least)
        while sigma > least / 3 and kept(sigma) < keeps:
            sigma *= 0.96
        found += ((strength, sigma),)
    return found


def _nearest(rows: Tensor) -> Tensor:
    return (
        squared_distances(rows[:500], rows).topk(min(11, len(rows)), largest=False).indices[:, 1:]
    )
