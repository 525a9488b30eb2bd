"""What the attacks share: the rows that they know and attack, their regression and their score."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from kram_cli.data import splits
from kram_cli.data.dataset import Dataset
from kram_cli.measure.verdict import TAIL, Interval, unit_interval
from kram_cli.measure.views import covariance

_DEFAULT_KNOWN = 1000
_MOST_ATTACKED = 3000
_WIDEST_WHITENED = 2048

Evidence = dict[str, list[dict[str, Any]]]
"""Tables by their titles, each as a list of rows."""


@dataclass(frozen=True)
class AttackOptions:
    known: int | None = None
    """How many rows the attacker knows the text, original or person of."""
    watch: Sequence[str] = ()
    show_text: bool = False
    seed: int = 0


class Scores(NamedTuple):
    """One guess's result on each attacked row. `control` holds the hits without the vectors."""

    hits: np.ndarray
    control: np.ndarray
    possible: np.ndarray
    detail: Any = None
    paired: bool = False
    """Whether the guess shows that the rows stand beside their own originals."""

    @property
    def risk(self) -> float:
        return float((self.hits - self.control).sum() / (self.possible - self.control).sum())

    def interval(self, units: np.ndarray, tries: int) -> Interval:
        """Return a 95% interval whose lower bound allows for a choice among `tries` guesses."""
        room = self.possible - self.control
        errors = np.bincount(splits.factorize(units), self.hits - self.control - self.risk * room)
        freedom = max(len(errors) - 1, 1)
        error = np.sqrt(np.square(errors).sum() * len(errors) / freedom) / room.sum()
        below, above = -stdtrit(freedom, [TAIL / tries, TAIL]) * error
        # With few hits the sample's variance is too low. No hit in n tries bounds a rate by 3.7/n.
        return unit_interval(self.risk - below, self.risk + max(above, 3.7 / len(errors)))


@dataclass(frozen=True, eq=False)
class Features:
    """The vectors as an attacker would prepare them, from all the rows."""

    x: np.ndarray

    @cached_property
    def centred(self) -> np.ndarray:
        """The centred rows, scaled to a mean squared length of 1."""
        centred = self.x - self.x.mean(0, dtype=np.float64).astype(np.float32)
        return centred / np.float32(np.sqrt(centred.var(0, dtype=np.float64).sum()) or 1)

    @cached_property
    def whitened(self) -> np.ndarray:
        """Unit rows, half whitened. Full whitening gives noisy directions too much weight."""
        z = self.centred / self.centred.std(0).clip(1e-20)
        if z.shape[1] <= _WIDEST_WHITENED:
            variances, axes = np.linalg.eigh(covariance(z[:: 1 + len(z) // 10_000], np.zeros(1)))
            z = z @ (axes / (variances.clip(0) + 0.1) ** 0.25).astype(np.float32)
        return unit(z)


class Attack(ABC):
    """An attacker who learns from the `known` rows, and is scored on the `attacked` ones."""

    def __init__(self, rows: Dataset, options: AttackOptions, eligible: Any = True) -> None:
        self.rows = rows
        self.options = options
        copies = np.where(eligible, _copies(rows), -1)
        count = options.known or min(_DEFAULT_KNOWN, int((copies >= 0).sum()) // 2)
        self.known, self.attacked = known_and_attacked(copies, count, options.seed)

    @abstractmethod
    def tries(self, vectors: Features, known: np.ndarray) -> Iterator[Scores]:
        """Yield the scores of each way of guessing. The best one counts."""

    @abstractmethod
    def evidence(self, best: Scores) -> Evidence:
        """Return examples of what the best way of guessing found."""

    def row_name(self, row: int) -> str:
        if self.rows.ids is not None:
            return self.rows.ids[row]
        return f"row {row if self.rows.positions is None else self.rows.positions[row]}"


def _copies(rows: Dataset) -> np.ndarray:
    """Return (n,) codes that are equal for rows with one text or one raw vector."""
    codes = np.arange(len(rows)) if rows.original is None else rows.records
    if rows.texts is None:
        return codes
    first_rows: dict[object, int] = {}
    same_text = [
        first_rows.setdefault(" ".join(text.casefold().split()) if text else row, row)
        for row, text in enumerate(rows.texts)
    ]
    return splits.link(codes, np.array(same_text))


def known_and_attacked(copies: np.ndarray, known: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return random rows, and one row of each other record. A code of -1 leaves a row out."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(copies >= 0))
    others = order[~np.isin(copies[order], copies[order[:known]])]
    first = np.sort(np.unique(copies[others], return_index=True)[1])
    return order[:known], others[first][:_MOST_ATTACKED]


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-20)


def kernel_ridge(kernel: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Predict the targets of the kernel's rows after the known ones, which are also its columns.

    The penalty is the one with the least leave-one-out error, on a random sketch of the targets.
    """
    known = len(targets)
    mean = targets.mean(0)
    values, axes = np.linalg.eigh(kernel[:known])
    values = values.clip(0)
    rotated = axes.T @ (targets - mean)
    sketch = rotated @ np.random.default_rng(0).standard_normal((len(mean), 64), np.float32)

    def error(penalty: float) -> float:
        weights = 1 / (values + penalty)
        return np.square(axes @ (sketch * weights[:, None]) / (axes**2 @ weights)[:, None]).sum()

    penalties = np.float32(values.mean() or 1) * np.geomspace(1e-4, 100, 13, dtype=np.float32)
    coefficients = axes @ (rotated / (values + min(penalties, key=error))[:, None])
    return kernel[known:] @ coefficients + mean
