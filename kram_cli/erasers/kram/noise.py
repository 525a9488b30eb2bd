"""The strength, as the amount of noise that covers what the other steps have left.

An erased row is cos(angle) of the matched row plus sin(angle) of noise, so its scale stays the
same. The angle grows with the strength, to a right angle at 2.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.kram.transport import share_in_lengths
from kram_cli.erasers.methods import NOISE_POWER, WHOLE_WAY
from kram_cli.erasers.stages import Blend, Scale, SmoothNoise, Sphere, Stage

_LEAST_NOISE = 0.6
_MOST_NOISE = 1.0
"""The range of the noise at strength 1, in units of the rows' RMS scale."""
_STRONG_R2 = 0.6
_MANY_DIMENSIONS = 60
_HARMLESS_LENGTHS = 0.015
"""Lengths that explain less of the concept than this need no noise at gentle strengths."""
_FEWEST_FOR_ORTHOGONAL = 32
"""In fewer dimensions, noise of one length across a row has too little room to hide anything."""


@dataclass(frozen=True, eq=False)
class Dial:
    """Gives the last stages of the eraser, at any strength."""

    angle_at_one: float
    scale: Tensor  # () the RMS scale of the matched rows
    noise: SmoothNoise
    spares_lengths: bool
    """Whether the noise may be orthogonal to each row, which keeps more neighbours by distance."""
    sphere: Sphere | None

    @staticmethod
    def of(z: Tensor, context: Context) -> Dial:
        problem = context.problem
        width = z.shape[1]
        has_room = not context.sphere and width >= _FEWEST_FOR_ORTHOGONAL
        harmless = share_in_lengths(z, context.predictions) < _HARMLESS_LENGTHS
        return Dial(
            angle_at_one=math.atan(_noise_at_one(context)),
            scale=z.var(0).mean().sqrt().clamp_min(1e-6),
            noise=SmoothNoise.seeded(1, width, problem.new_seed(), rows=problem.x),
            spares_lengths=has_room and harmless,
            sphere=context.sphere,
        )

    def stages(self, strength: float) -> list[Stage]:
        if strength <= 1:
            angle = self.angle_at_one * strength**NOISE_POWER
        else:
            angle = self.angle_at_one + (math.pi / 2 - self.angle_at_one) * (strength - 1)
        stages: list[Stage] = [Scale(math.cos(angle) / self.scale)]
        if strength < WHOLE_WAY:
            stages.append(Blend(torch.tensor(strength / WHOLE_WAY)))
        orthogonal = torch.tensor(self.spares_lengths and strength <= 1)
        stages.append(replace(self.noise, scale=torch.tensor(math.sin(angle)), level=orthogonal))
        return [*stages, self.sphere] if self.sphere else stages


def _noise_at_one(context: Context) -> float:
    """Return the noise at strength 1, in units of the rows' RMS scale.

    Noise has to cover the other steps' errors. They grow with how strongly the concept is encoded,
    and with the number of dimensions that the rows are spread over.
    """
    problem = context.problem
    rows = problem.x[problem.permutation(len(problem.x))[:1000]]
    products = rows @ rows.T
    dimensions = float(products.trace() ** 2 / products.square().sum())
    r2 = max(predictor.validation_r2 for predictor in context.predictors)
    need = min(1, (1 + r2 / _STRONG_R2) / 2) * min(1, dimensions / _MANY_DIMENSIONS)
    return _LEAST_NOISE + need * (_MOST_NOISE - _LEAST_NOISE)
