"""Choosing the cosine waves of `SmoothNoise`.

An attacker who holds labelled rows whose waves are nearly in step with a target's can match their
noise, and so their label. The waves must therefore be fast beside the gaps between rows, and slow
beside an encoder's rounding.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

_DIRECTIONS = 32
_SAMPLE_ROWS = 2000
_RADIANS_APART = 16.0
"""Between a row and its nearest in the sample: room for an attacker with many more rows."""
_SLOWEST, _FASTEST = 16.0, 64.0
"""Radians per RMS scale. At 64, moving a row by 0.0005 of it still leaves a cosine over 0.999."""


def draw_waves(rows: Tensor, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return (d, m) directions, the (m, 2 d) mixes of them that waves run along, and phases."""
    generator = torch.Generator().manual_seed(seed)
    width = rows.shape[1]
    sample = rows.cpu()[torch.randperm(len(rows), generator=generator)[:_SAMPLE_ROWS]]
    sample = torch.cat([sample, rows.mean(0, keepdim=True).cpu()]).unique(dim=0)  # two or more
    sample -= sample.median(0).values
    # In the span of the rows, since in any other direction a wave would follow only rounding.
    weights = torch.randn(len(sample), _DIRECTIONS, generator=generator)
    read = functional.normalize(functional.normalize(sample).T @ weights, dim=0)
    mixes = torch.randn(_DIRECTIONS, 2 * width, generator=generator)
    mixes /= torch.linalg.vector_norm(read @ mixes, dim=0)
    # Waves of one length would come back into step at a distance.
    mixes *= torch.linspace(0.25, 1.5, 2 * width)
    # A few far-out rows can make up most of the RMS scale, and leave the rest close together.
    bulk = min(1.0, float(sample.square().mean(1).quantile(0.9).sqrt()))
    wanted = _RADIANS_APART / _typical_gap(sample @ read @ mixes)
    phases = 2 * math.pi * torch.rand(2 * width, generator=generator)
    return read, wanted.clamp(_SLOWEST, _FASTEST / bulk) * mixes, phases


def _typical_gap(angles: Tensor) -> Tensor:
    """Return the median, over rows, of the RMS difference from the nearest other row."""
    distances = torch.cdist(angles, angles).fill_diagonal_(math.inf)
    return distances.amin(1).median() / math.sqrt(angles.shape[1])
