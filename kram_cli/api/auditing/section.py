"""What a check is given, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from kram_cli.core.criteria import Criteria
from kram_cli.core.runtime import Progress, no_progress
from kram_cli.data.dataset import Dataset
from kram_cli.measure.search import Queries
from kram_cli.report.charts import Chart
from kram_cli.report.tables import Grid

if TYPE_CHECKING:
    from kram_cli.erasers.eraser import Eraser


@dataclass(frozen=True, eq=False)
class Subject:
    """The rows to audit, and the user's options."""

    rows: Dataset
    criteria: Criteria
    risk_limits: Mapping[str | None, float] = field(default_factory=dict)
    """By name, with None for all the others."""
    known: int | None = None
    watch: Sequence[str] = ()
    show_text: bool = False
    queries: Queries | None = None
    eraser: Eraser | None = None
    """The model that made the rows' vectors from their `original`."""
    seed: int = 0
    device: str = "cpu"
    progress: Progress = no_progress
    shared: dict[str, Any] = field(default_factory=dict)
    """What a check leaves for those after it."""


class Figure(NamedTuple):
    charts: dict[str, Chart]
    """Side by side, each under its title."""
    legend: dict[str, str]
    """What each colour means."""
    caption: str


@dataclass(frozen=True)
class Section:
    title: str
    data: dict[str, Any] = field(default_factory=dict)
    """For the JSON. Sections' lists under one key are joined."""
    test: str = ""
    """The question that it answers, for the opening table. A section about cost has none."""
    outcome: str = ""
    """The answer, or the option that would test it."""
    verdict: str | None = None
    """None without a limit."""
    gated: bool = False
    """Whether the verdict decides the exit code."""
    claim: str = ""
    """The verdict as a sentence, with its limit and its attacker."""
    summary: Sequence[str] = ()
    next_step: str = ""
    sentences: Sequence[str] = ()
    findings: Sequence[str] = ()
    warnings: Sequence[str] = ()
    """Those of the findings that go to stderr too."""
    tables: Sequence[Grid] = ()
    page_tables: Sequence[Grid] | None = None
    """In their place on the page, where they hold words from the rows' text."""
    figures: Callable[[], Iterable[Figure]] = tuple


def not_tested(test: str, option: str) -> Section:
    return Section("", test=test, outcome=f"Add {option} to test it.")
