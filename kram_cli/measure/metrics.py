"""What erasure kept of the rows. A row of METRICS appears in `audit` and `compare`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kram_cli.measure.geometry import rank
from kram_cli.measure.neighbours import align


class Metric(NamedTuple):
    title: str
    measure: Callable[[np.ndarray, np.ndarray, int], float]
    """Of the original rows, the rows to score and a seed."""
    in_audit: bool = True
    """False for points of the A_k curve, which an audit gives whole."""


def _kept(k: str, queries: int | None = None) -> Callable[[np.ndarray, np.ndarray, int], float]:
    return lambda x, z, seed: align(x, z, [k], queries=queries, seed=seed).scores[0].score


METRICS = {
    "a10": Metric("A_10", _kept("10"), in_audit=False),
    "a_half": Metric("A_n/2", _kept("50%", queries=300), in_audit=False),
    "rank": Metric("Rank", lambda x, z, seed: rank(z)),
}
