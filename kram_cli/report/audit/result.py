"""What an audit found, as JSON, for the terminal and as a page."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from rich.console import Console, RenderableType

from kram_cli.core.criteria import Criteria
from kram_cli.data.dataset import Dataset
from kram_cli.measure.neighbours import Alignment
from kram_cli.measure.plain_data import plain_data
from kram_cli.measure.results import Leakage
from kram_cli.measure.retrieval import Retrieval
from kram_cli.measure.risks.assessment import Risk
from kram_cli.measure.search import SearchResult
from kram_cli.measure.tasks import TaskResult
from kram_cli.measure.verdict import Verdict
from kram_cli.report.audit import details, figures, summary
from kram_cli.report.tables import headline, table
from kram_cli.report.terminal import plain, suggestion


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `kram_cli.audit` returns. A field that is kept out of `repr` is not in the JSON."""

    verdict: Verdict
    on_training_rows: bool
    """Whether the eraser was fitted on these rows, so that the verdict is about them alone."""
    concepts: tuple[Leakage, ...]
    risks: tuple[Risk, ...]
    tasks: tuple[TaskResult, ...]
    search: SearchResult | None
    retrieval: Retrieval | None
    rank: dict[str, int] | None
    alignment: Alignment | None = field(repr=False)
    rows: Dataset = field(repr=False)
    criteria: Criteria = field(repr=False)
    show_text: bool = field(repr=False)
    name: str = field(default="x", repr=False)
    command: str = field(default="", repr=False)
    notes: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Audit(verdict={self.verdict!r}, rows={len(self.rows)})"

    def to_dict(self) -> dict[str, Any]:
        """Return what `kram audit --json` prints."""
        rows = self.rows
        about = {
            "limit": Criteria(self.criteria.limit).limit_of(rows.concepts[0])
            if self.concepts
            else None,
            "rows": len(rows),
            "total_rows": rows.total_rows,
            "trained_rows": rows.skipped_rows,
            "alignment": self.alignment and self.alignment.scores,
            "provenance": rows.provenance,
            "warnings": rows.warnings,
        }
        return plain_data(self) | plain_data(about)

    def views(self, command: Sequence[str] = (), verbose: bool = False) -> Iterator[RenderableType]:
        """Yield the terminal's output. `command` holds the words of the next step."""
        yield headline(self.verdict, summary.finding(summary.deciding(self)))
        yield from map(plain, summary.explanation(self))
        yield from ("", table(*summary.overview(self)), "", plain(summary.scope(self), "dim"))
        for title, text, grids in details.sections(self, with_words=True) if verbose else ():
            yield from (plain(f"\n{title}", "bold"), plain(text))
            yield from (view for grid in grids if grid.rows for view in ("", table(*grid)))
        if self.verdict != "pass":
            yield from (
                "",
                suggestion(summary.next_step(self, bool(command)), command),
            )

    def summary(self) -> str:
        """Return the verdict, the main figures and the next step, as plain text."""
        text = io.StringIO()
        console = Console(file=text, width=100, color_system=None, force_jupyter=False)
        for view in (*self.views(), *map(plain, self.rows.warnings)):
            console.print(view)
        return text.getvalue().rstrip()

    def page(self, files: Mapping[str, str] | None = None) -> str:
        """Return a self-contained HTML page. `files` maps each input's name to its SHA-256."""
        from kram_cli.report.page import render

        helpers = {"summary": summary, "details": details, "figures": figures}
        return render("audit.html", audit=self, files=files or {}, day=date.today(), **helpers)
