"""What an audit finds about one concept."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

from kram_cli.measure.verdict import Interval, Verdict


@dataclass(frozen=True)
class Reading:
    """A leakage with its 95% interval, and the probe, class or coordinate that it belongs to."""

    name: str
    leakage: float
    interval: Interval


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
    """A 95% interval that allows for the choice among probes."""
    rows: int
    labelled_rows: int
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
    findings: tuple[Finding, ...] = ()
    before: Leakage | None = None
    """The same rows before erasure, where they were given."""

    def to_dict(self) -> dict[str, Any]:
        data = json.loads(json.dumps(asdict(self)))  # lists for tuples
        del data["before"]
        return data | ({"before": self.before.to_dict()} if self.before else {})
