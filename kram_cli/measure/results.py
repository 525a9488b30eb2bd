"""What an audit finds about one concept."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kram_cli.measure.verdict import Interval, Verdict

if TYPE_CHECKING:
    from kram_cli.measure.learning_curve import LearningCurve


@dataclass(frozen=True)
class Reading:
    """A leakage with its 95% interval, and the probe, class or coordinate that it belongs to."""

    name: str
    leakage: float
    interval: Interval


@dataclass(frozen=True)
class Point:
    """The leakage that an audit of so many labelled rows finds, or is expected to."""

    labels: int
    leakage: float
    interval: Interval


@dataclass(frozen=True)
class Pooled:
    """The leakage to an attacker who also knows which rows share a group."""

    groups: int
    leakage: float
    interval: Interval
    verdict: Verdict


@dataclass(frozen=True)
class Subgroup:
    """The leakage among rows with one value of a column. None where they all have one label."""

    column: str
    value: str
    rows: int
    leakage: float | None
    interval: Interval | None
    verdict: Verdict | None


@dataclass(frozen=True)
class Exposure:
    """The share of rows that the best probe's surest guesses name with this precision."""

    precision: float
    share: float
    chance: float


@dataclass(frozen=True)
class Finding:
    """Something that the figure alone would hide."""

    kind: str
    message: str
    blocks_pass: bool = False


class Blend(NamedTuple):
    """The probes' joint (rows, outputs) predictions, each from a fold that left its row out."""

    rows: np.ndarray
    predictions: np.ndarray


@dataclass(frozen=True)
class Leakage:
    """How much of one concept the probes recover: 0 at chance, 1 at perfect recovery."""

    name: str
    kind: str
    verdict: Verdict
    leakage: float
    interval: Interval
    """A 95% interval that allows for the choice among probes."""
    rows: int
    labelled_rows: int
    limit: float = 0.05
    attacker_labels: int = 0
    """The labelled rows that the verdict assumes an attacker to hold."""
    tested_rows: int = 0
    rows_needed: int | None = None
    """About how many labelled rows would decide, where too few are why it is inconclusive."""
    best_probe: str | None = None
    probes: tuple[Reading, ...] = ()
    control: Reading | None = None
    """The best of a few probes on shuffled labels."""
    worst: Reading | None = None
    """The most exposed of three or more classes, or of a vector's coordinates."""
    auc: float | None = None
    classes: dict[str, int] | None = None
    curve: tuple[Point, ...] = ()
    projected: Point | None = None
    pooled: Pooled | None = None
    by: tuple[Subgroup, ...] = ()
    bound: float | None = None
    exposure: Exposure | None = None
    findings: tuple[Finding, ...] = ()
    before: Leakage | None = None
    """The same rows before erasure, where they were given."""
    growth: LearningCurve | None = field(default=None, compare=False, repr=False)
    blend: Blend | None = field(default=None, compare=False, repr=False)

    @property
    def probed_classes(self) -> int:
        return self.blend.predictions.shape[1] if self.blend else len(self.classes or ())

    def at(self, labels: int) -> Point:
        """The leakage to an attacker with so many labels."""
        return self.growth.at(labels) if self.growth else Point(labels, self.leakage, self.interval)

    def bounded(self, bound: float) -> Leakage:
        """With a bound that was found apart, in place of this audit's own."""
        growth = self.growth
        if growth and self.kind == "categorical":
            growth = replace(growth, bound=bound)
        return replace(self, bound=bound, growth=growth)
