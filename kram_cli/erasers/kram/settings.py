"""The default method's options and constants. A table is interpolated between its points."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

Table = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Settings:
    kernel: str = "auto"
    bandwidth: float | None = None
    epochs: int | None = None
    batch_size: int = 512
    lr: float = 2.5e-3
    without: tuple[str, ...] = ()  # names of steps to leave out

    hidden: int = 256  # units in each network
    predictor_lr: float = 5e-3
    dropout: float = 0.2
    clusters: int = 8  # routes for a number or a vector
    decisiveness: float = 0.96  # mean weight on the likeliest class: nearly hard, with no cliff
    truth_in_guesses: float = 0.25  # a network that sees labels alone memorises their noise

    transport_axes: int = 384  # covariances are matched along this many principal axes at most
    transport_rank: int = 512  # over all routes, so that size does not grow with the classes
    shrinkage: float = 0.3
    telling_lengths: float = 0.1  # the share of the concept from which lengths are made equal

    partner_by_strength: Table = ((0.3, 0), (0.5, 0.45), (1, 1.1))
    partner_by_skill: Table = ((0.05, 0), (0.35, 1))  # a faint concept has no clusters to pair
    partner_by_width: Table = ((32, 0), (100, 0.5), (384, 1))  # in few dimensions it leaves marks
    anchors: int = 512
    stride: float = 0.25  # the most that a round adds: short rounds with new anchors pair better
    partner_temperature: float = 0.025
    aversion: float = 10.0
    truth_in_pairing: float = 0.6

    steps: int = 200
    pressure: Table = ((0, 0.03), (0.2, 0.15), (0.35, 0.8), (0.5, 1.8), (1, 3))  # on the concept
    rate_weight: float = 4.5
    adversary_weight: float = 1.0
    marginal_weight: float = 200.0
    neighbour_weight: float = 1.0
    stay_weight: float = 1.0
    task_weight: float = 10.0

    whole_way: float = 0.2  # below this strength, rows go only part of the way
    # Strength, the noise for the least and the most need, and the A_10 that it alone must keep.
    noise: tuple[tuple[float, ...], ...] = ((0.5, 0.24, 0.28, 0.72), (1, 0.6, 0.95, 0.155))


DEFAULTS = Settings()


def look_up(table: Table, at: float) -> float:
    return float(np.interp(at, *np.transpose(table)))
