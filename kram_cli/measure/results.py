"""What an audit finds about one concept, and any result as JSON holds it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np

from kram_cli.measure.verdict import Interval, Verdict


@dataclass(frozen=True)
class Reading:
    """A leakage with its interval, and the probe or the classes that it belongs to."""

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
class Question:
    """The yes-or-no question that is answered best, with its leakage as two classes."""

    text: str
    leakage: float
    interval: Interval
    allowed: float
    """The most leakage that the concept's limit allows such a question."""
    exposed: bool = False

    @property
    def sentence(self) -> str:
        return (
            f'the question "{self.text}" is answered rightly {(1 + self.leakage) / 2:.0%} of the '
            f"time (leakage {self.leakage:.2f}, where the limit allows {self.allowed:.2f})"
        )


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
class Finding:
    """Something that the figure alone would hide."""

    kind: str
    message: str
    blocks_pass: bool = False


@dataclass(frozen=True)
class Leakage:
    """How much of one concept the probes recover: 0 at chance, 1 at perfect recovery."""

    name: str
    kind: str
    verdict: Verdict
    leakage: float
    interval: Interval
    rows: int
    labelled_rows: int
    limit: float = 0.05
    attacker_labels: int = 0
    """The labelled rows that the verdict assumes an attacker to hold."""
    probed_classes: int = 0
    """The classes with enough rows to probe. Chance is one in so many."""
    tested_rows: int = 0
    rows_needed: int | None = None
    """About how many labelled rows would decide, where too few are why it is inconclusive."""
    best_probe: str | None = None
    probes: tuple[Reading, ...] = ()
    control: Reading | None = None
    """The best linear probe on shuffled labels."""
    main_classes: Reading | None = None
    """The leakage among the main classes alone, where the others could dilute it."""
    question: Question | None = None
    parts: tuple[Leakage, ...] | None = None
    """For `a+b`, the audit of each part. For whole numbers, that as classes, if it is worse."""
    auc: float | None = None
    classes: dict[str, int] | None = None
    curve: tuple[Point, ...] = ()
    projected: Point | None = None
    pooled: Pooled | None = None
    by: tuple[Subgroup, ...] = ()
    bound: float | None = None
    split_bound: float | None = None
    """The bound on the two-class leakage of every split of the classes in two."""
    findings: tuple[Finding, ...] = ()
    before: Leakage | None = None
    """The same rows before erasure, where they were given."""
    growth: Callable[[int], Point] | None = field(default=None, compare=False, repr=False)
    predictions: np.ndarray = field(default_factory=lambda: np.empty(0), compare=False, repr=False)
    """The blend's prediction for each row, by a fold that left it out. An untested row has NaN."""

    def at(self, labels: int) -> Point:
        """Return the leakage to an attacker with so many labels."""
        return self.growth(labels) if self.growth else Point(labels, self.leakage, self.interval)

    @property
    def is_exposed(self) -> bool:
        return bool(self.question and self.question.exposed)


def plain_data(value: Any) -> Any:
    """Return a result as JSON, without fields kept out of `repr` or a `before` that is None."""
    if is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value) if each.repr}
    if isinstance(value, dict):
        return {k: plain_data(v) for k, v in value.items() if k != "before" or v is not None}
    if isinstance(value, (tuple, list)):
        return list(map(plain_data, value))
    return value.item() if isinstance(value, np.generic) else value
