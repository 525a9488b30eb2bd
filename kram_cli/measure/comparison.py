"""What `compare` finds about each setting, and the rule that chooses among them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kram_cli.data.concepts import Concept
from kram_cli.measure.results import Point
from kram_cli.measure.retrieval import Retrieval
from kram_cli.measure.search import SearchResult

ORIGINAL = "original"


@dataclass(frozen=True)
class Entry:
    """One setting's figures, averaged over the seeds. One that failed has only an `error`."""

    method: str
    strength: float | None = None
    cells: int | None = None
    error: str | None = None
    erase: Callable[[np.ndarray], np.ndarray] | None = field(default=None, repr=False)
    concept: Concept | None = field(default=None, repr=False)  # the leakiest, to which these refer
    interval: tuple[float, float] | None = None
    projected: Point | None = None
    under_limit: bool = False
    figures: dict[str, float] = field(default_factory=dict, repr=False)
    spread: dict[str, float] = field(default_factory=dict)  # standard deviations over the seeds
    search: SearchResult | None = None  # for the first seed, as is `retrieval`
    retrieval: Retrieval | None = None

    @property
    def name(self) -> str:
        return f"{self.method} {self.strength:g}" if self.strength else self.method

    @property
    def usefulness(self) -> float:
        """The nDCG of the user's relevance judgments if there are any, or else the recall."""
        return self.figures.get("judged_ndcg", self.figures["recall"])

    def has_recall(self, floor: float | None) -> bool:
        if not self.search:
            return False
        found = self.search.raw_queries
        return (found.recall_interval[0] if self.search.sampled else found.recall) >= (floor or 0)


@dataclass(frozen=True)
class Comparison:
    entries: list[Entry]  # the untouched rows first
    min_recall: float | None
    training_rows: int
    held_out_rows: int
    seconds: float


def recommended(entries: list[Entry], min_recall: float | None) -> Entry | None:
    """Return the most useful setting that is under the leakage limit and has enough recall."""
    usable = [entry for entry in entries if entry.under_limit and entry.has_recall(min_recall)]
    return max(usable, key=lambda entry: entry.usefulness, default=None)
