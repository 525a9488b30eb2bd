"""Everything that an audit finds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kram_cli.measure.verdict import Verdict, worst

if TYPE_CHECKING:
    from kram_cli.core.criteria import Criteria
    from kram_cli.data.dataset import Dataset
    from kram_cli.measure.neighbours import Alignment
    from kram_cli.measure.results import Leakage
    from kram_cli.measure.retrieval import Retrieval
    from kram_cli.measure.risks.assessment import Risk
    from kram_cli.measure.search import SearchResult
    from kram_cli.measure.tasks import TaskResult


@dataclass(frozen=True, eq=False, repr=False)
class AuditResult:
    rows: Dataset
    criteria: Criteria
    on_training_rows: bool
    """Whether the eraser was fitted on these rows, so that the verdict is about them alone."""
    concepts: tuple[Leakage, ...]
    risks: tuple[Risk, ...]
    tasks: tuple[TaskResult, ...]
    search: SearchResult | None
    retrieval: Retrieval | None
    alignment: Alignment | None
    rank: dict[str, int] | None
    """In how many directions the rows vary, `before` and `after` erasure."""

    @property
    def verdict(self) -> Verdict:
        """The worst verdict among the concepts and the risks that count."""
        verdicts = [risk.verdict for risk in self.risks if risk.verdict]
        return worst([concept.verdict for concept in self.concepts] + verdicts)
