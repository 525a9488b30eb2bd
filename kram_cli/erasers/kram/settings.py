"""The default method's options and constants. docs/method.md shows what each part earns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

Table = tuple[tuple[float, float], ...]
"""Points of a function that is linear between them and flat beyond."""


@dataclass(frozen=True)
class Settings:
    # What the user chooses.
    kernel: str = "auto"
    bandwidth: float | None = None
    epochs: int | None = None
    batch_size: int = 256  # the terms on distances cost 5 times as much at 512, for 0.02 at most
    lr: float = 2.5e-3

    without: tuple[str, ...] = ()  # steps to leave out, by name; a weight of 0 leaves out a term
    hidden: int = 256  # units in each network: more gained nothing

    # The predictor.
    predictor_lr: float = 5e-3  # high, since its weights are averaged over the steps
    dropout: float = 0.2  # or it learns noisy labels by heart before it learns the concept
    clusters: int = 8  # routes for a number or vector: each still has rows for a covariance
    decisiveness: float = 0.96  # mean weight on the likeliest class: nearly hard, with no cliff
    truth_in_guesses: float = 0.25  # a network that sees labels alone memorises their noise

    # Optimal transport.
    axes: int = 384  # maps act on this many principal axes at most, as their cost is cubic
    transport_rank: int = 512  # over all routes, so that size does not grow with the classes
    shrinkage: float = 0.3  # toward the pooled covariance; less loses neighbours to sampling error
    telling_lengths: float = 0.1  # explain less of the concept, and they stay: neighbours need them

    # Matches.
    match_ridge: float = 100  # in rows; 1,000 retrieves worse, by up to 0.07 of nDCG@10
    match_rank: int = 1024  # over all routes; twice as many gain 0.01
    match_floor: float = 0.1  # of the mean, added to each variance so that whitening is bounded
    match_temperature: float = 0.1  # colder ones retrieve no better, and can leak more
    match_weight: float = 3.0  # more gains 0.01 at most

    # Pairing. A row takes the product of the three tables, as a share of its partner.
    partner_by_strength: Table = ((0.3, 0), (0.5, 0.42), (1, 1.1))  # about 1 merges the two
    partner_by_skill: Table = ((0.05, 0), (0.35, 1))  # a faint concept has no clusters to pair
    partner_by_width: Table = ((32, 0), (100, 0.5), (384, 1))  # in few dimensions it leaves marks
    stride: float = 0.25  # the most that a round adds: short rounds with new anchors pair better
    anchors: int = 512  # a round then costs a row about as much as one transport
    partner_temperature: float = 0.025  # in cosine: a few anchors share a row, so it cannot jump
    aversion: float = 10.0  # to an anchor of like labels: worth 0.5 of cosine between two classes
    truth_in_pairing: float = 0.6  # labels tell apart the clusters that the routes confuse

    # The residual network. Weights are against that of keeping neighbours.
    rows_to_learn: float = 20  # for each dimension; with fewer, it mostly fits their noise
    steps: Table = ((6000, 200), (12_000, 400))  # by rows: longer training gained nothing
    pressure: Table = ((0, 0.03), (0.2, 0.15), (0.35, 0.8), (0.5, 1.8), (1, 3))  # by strength
    neighbour_weight: float = 1.0
    rate_weight: float = 7.0  # times the pressure; 10 gains under 0.01
    marginal_weight: float = 200.0  # times the pressure; large, as HSIC is of the order of 0.01
    stay_weight: float = 2.5  # without it a small table loses a fifth of its neighbours
    task_weight: float = 10.0  # enough to outlast the noise at strength 1

    # Noise, by strength and in units of the rows' spread.
    least_noise: Table = ((0, 0), (0.5, 0.24), (1, 0.6))  # for a faint concept in few dimensions
    most_noise: Table = ((0, 0), (0.5, 0.28), (1, 0.95))  # for a strong one in many
    noise_keeps: Table = (
        (0, 0),
        (0.5, 0.72),
        (1, 0.155),
    )  # it is cut until it alone keeps this A_10
    quiet_lengths: float = 0.015  # explain less of the concept, and noise need not blur them
    whole_way: float = 0.2  # below this strength, rows go only part of the way


DEFAULTS = Settings()


def look_up(table: Table, at: float) -> float:
    return float(np.interp(at, *np.transpose(table)))
