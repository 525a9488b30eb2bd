"""The strength, as the amount of noise that covers what the other steps have left.

An erased row is cos(angle) of the matched row plus sin(angle) of noise, so its scale stays the
same. The angle grows with the strength, to a right angle at 2.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kram_cli.core.linalg import squared_distances
from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.kram.transport import share_in_lengths
from kram_cli.erasers.methods import STRONGEST, WHOLE_WAY
from kram_cli.erasers.stages import Blend, Scale, SmoothNoise, Stage

_STRENGTHS = (0, WHOLE_WAY, 0.5, 1, STRONGEST)
_NOISES_AT_HALF = np.geomspace(0.25, 0.08, 12).tolist()
_KEPT_AT_HALF = 0.72
"""Strength 0.5 takes the first of those noises that keeps this share of the neighbours."""
_LEAST_NOISE = 0.7
_MOST_NOISE = 0.97
"""The range of the noise at strength 1, in units of the rows' RMS scale."""
_NOISE_FROM_HALF_TO_ONE = 0.59
_STRONG_R2 = 0.6
_MANY_DIMENSIONS = 32
_HARMLESS_LENGTHS = 0.015
"""Lengths that explain less of the concept than this need no noise at gentle strengths."""
_FEWEST_FOR_ORTHOGONAL = 32
"""In fewer dimensions, noise of one length across a row has too little room to hide anything."""


def dial(z: Tensor, context: Context) -> Callable[[float], list[Stage]]:
    """Return a function that gives the eraser's last stages at any strength."""
    problem = context.problem
    width = z.shape[1]
    # Noise that is orthogonal to each row keeps more neighbours by distance, and hides no length.
    has_room = not context.sphere and width >= _FEWEST_FOR_ORTHOGONAL
    spares_lengths = has_room and share_in_lengths(z, context.predictions) < _HARMLESS_LENGTHS
    rows = problem.x[problem.permutation(len(z))[:2000]].unique(dim=0)
    at_one = _noise_at_one(rows[::2], context)
    at_half = min(_noise_at_half(rows, context), at_one - _NOISE_FROM_HALF_TO_ONE)
    angles = np.arctan([0, at_half / 5, at_half, at_one, np.inf])
    scale = z.var(0).mean().sqrt().clamp_min(1e-6)
    noise = SmoothNoise.seeded(problem.x, problem.new_seed())

    def last_stages(strength: float) -> list[Stage]:
        angle = float(np.interp(strength, _STRENGTHS, angles))
        stages: list[Stage] = [Scale(math.cos(angle) / scale)]
        if strength < WHOLE_WAY:
            stages.append(Blend(torch.tensor(strength / WHOLE_WAY)))
        orthogonal = torch.tensor(spares_lengths and strength <= 1)
        stages.append(replace(noise, scale=torch.tensor(math.sin(angle)), level=orthogonal))
        return [*stages, context.sphere] if context.sphere else stages

    return last_stages


def _noise_at_half(rows: Tensor, context: Context) -> float:
    """Return the most noise that by itself leaves a row most of its ten nearest neighbours."""
    draws = context.problem.randn(*rows.shape)

    def nearest(x: Tensor) -> Tensor:
        return squared_distances(x[:400], x).topk(min(11, len(x)), largest=False).indices

    before = nearest(rows)
    for noise in _NOISES_AT_HALF:
        same = nearest(rows + noise * draws)[:, 1:, None] == before[:, None]
        if same.any(2).float().mean() >= _KEPT_AT_HALF:
            break
    return noise


def _noise_at_one(rows: Tensor, context: Context) -> float:
    """Return the noise at strength 1, in units of the rows' RMS scale.

    Noise has to cover the other steps' errors. They grow with how strongly the concept is encoded,
    and with the number of dimensions that the rows are spread over.
    """
    products = rows @ rows.T
    dimensions = float(products.trace() ** 2 / products.square().sum())
    need = min(1, context.validation_r2 / _STRONG_R2) * min(1, dimensions / _MANY_DIMENSIONS)
    return _LEAST_NOISE + need * (_MOST_NOISE - _LEAST_NOISE)
