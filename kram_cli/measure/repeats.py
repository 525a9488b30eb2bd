"""What vectors that many rows hold give away to an attacker who looks them up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kram_cli.data import splits
from kram_cli.measure.cross_validation import CrossValidation

_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Repeats:
    share: float
    """The share of the labelled rows whose vector many hold."""
    lookup: float
    """The leakage to an attacker who looks those vectors up."""
    unseen: float
    """The same leakage for the vectors that stay in one fold, where no probe can learn them."""

    @staticmethod
    def of(cv: CrossValidation, records: np.ndarray, groups: np.ndarray | None) -> Repeats:
        rows = np.flatnonzero(cv.labelled)
        records = splits.factorize(records[rows])
        many = (
            splits.holders(records, None if groups is None else groups[rows]) >= splits.MANY_HOLDERS
        )
        together = splits.holders(records, cv.units[rows]) == 1
        # Among a few distinct vectors, recurring is the design and the table probe reads it.
        every, unseen = (
            float(np.clip(cv.target.table_fit((records + 1) * each, rows), 0, 1))
            if each.any()
            else 0.0
            for each in (many, many & together)
        )
        return Repeats(float(many.mean()), unseen if many.mean() > _NEARLY_ALL else every, unseen)
