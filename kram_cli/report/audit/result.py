"""What an audit found, and its summary for someone who must decide on a release."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

from rich.console import Console, RenderableType

from kram_cli.core.criteria import Criteria
from kram_cli.core.wording import accuracy
from kram_cli.data.dataset import Dataset
from kram_cli.measure.neighbours import Alignment
from kram_cli.measure.results import Leakage, plain_data
from kram_cli.measure.risks.assessment import Risk
from kram_cli.measure.search import Retrieval, SearchResult
from kram_cli.measure.tasks import TaskResult
from kram_cli.measure.verdict import Interval, Verdict, decide
from kram_cli.report.alignment import scores_grid
from kram_cli.report.audit import details
from kram_cli.report.search import retrieval_grid, search_grid
from kram_cli.report.terminal import Grid, figure, headline, plain, span, suggestion, table

_RISK_REMEDIES = {
    "rows": "Only kram fit --method certified stops rows from being matched",
    "words": "Remove sensitive text before it is embedded, or use kram fit --method certified",
    "people": "Release one row for each person, or use kram fit --method certified",
}


class Line(NamedTuple):
    """A row of the summary's table. One that counts in the verdict is also drawn on the page."""

    title: str
    now: float | None
    interval: Interval | None = None
    before: float | None = None
    limit: float | None = None
    verdict: str | None = None
    subject: Leakage | Risk | None = None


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
        common = Criteria(self.criteria.limit)
        about = {
            "limit": common.limit_of(rows.concepts[0]) if rows.concepts else None,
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
        yield headline(self.verdict, details.finding(self.deciding()))
        yield from map(plain, self.explanation())
        yield from ("", table(*self.overview()), "", plain(self.scope(), "dim"))
        for title, text, grids in self.sections(with_words=True) if verbose else ():
            yield from (plain(f"\n{title}", "bold"), plain(text))
            yield from (view for grid in grids if grid.rows for view in ("", table(*grid)))
        if self.verdict != "pass":
            yield from ("", suggestion(self.next_step(bool(command)), command))

    def summary(self) -> str:
        """Return the verdict, the main figures and the next step, as plain text."""
        text = io.StringIO()
        console = Console(file=text, width=100, color_system=None, force_jupyter=False)
        for view in (*self.views(), *map(plain, self.rows.warnings)):
            console.print(view)
        return text.getvalue().rstrip()

    def page(self, files: Mapping[str, str] | None = None) -> str:
        """Return a self-contained HTML page. `files` maps each input's name to its SHA-256."""
        from kram_cli.report.audit import figures
        from kram_cli.report.page import render

        helpers = {"details": details, "figures": figures}
        return render("audit.html", audit=self, files=files or {}, day=date.today(), **helpers)

    def deciding(self) -> Leakage | Risk:
        """Return what sets the verdict: the concept that is furthest over, or else a risk."""
        if concepts := [each for each in self.concepts if each.verdict == self.verdict]:
            return max(concepts, key=lambda each: each.interval[1] - each.limit)
        return next(each for each in self.risks if each.verdict == self.verdict)

    def explanation(self) -> Iterator[str]:
        """Say how the deciding figure stands against its limit, and what else the verdict needs."""
        found = self.deciding()
        reasons: Sequence[str] = ()
        if isinstance(found, Risk):
            reasons = found.findings if found.verdict != "fail" else ()
        elif found.interval[0] > found.limit:
            yield f"The limit allows {accuracy(found.limit, found.probed_classes)}."
        else:
            if found.probes:
                top = accuracy(found.interval[1], found.probed_classes)
                allowed = accuracy(found.limit, found.probed_classes)
                yield f"It may be up to {top}, and the limit allows {allowed}."
            findings = [each for part in (found, *(found.parts or ())) for each in part.findings]
            findings.sort(key=lambda each: not each.blocks_pass)
            reasons = [each.message for each in findings if found.verdict != "pass"]
        yield from [reason for reason in reasons if reason not in self.rows.warnings][:2]
        if self.on_training_rows:
            yield "The eraser was fitted on these rows, so the verdict does not speak for new rows."

    def scope(self) -> str:
        """Say which rows were audited, and what the table's figures mean."""
        rows = self.rows
        share = f" of {rows.total_rows:,}" if len(rows) < rows.total_rows else ""
        unseen = ", without those that the model may have seen" if rows.skipped_rows else ""
        counted = {"leakage": self.concepts, "risk": [each for each in self.risks if each.verdict]}
        kinds = " or ".join(kind for kind, found in counted.items() if found)
        tested = f"Tested on {len(rows):,}{share} rows{unseen}."
        return f"{tested} A {kinds} of 0 is chance, and 1 is certainty."

    def overview(self) -> Grid:
        """Return one table of what counts in the verdict, and of what erasure cost."""
        lines = [*self.verdict_lines(), *self.cost_lines()]
        columns = {
            "": [line.title for line in lines],
            "before": [figure(line.before) for line in lines],
            "now": [figure(line.now) for line in lines],
            "95% interval": [span(line.interval) if line.interval else "" for line in lines],
            "limit": ["" if line.limit is None else f"{line.limit:g}" for line in lines],
            "verdict": [line.verdict or "" for line in lines],
        }
        filled = {title: cells for title, cells in columns.items() if any(cells)}
        return Grid(list(filled), list(zip(*filled.values(), strict=True)))

    def verdict_lines(self) -> Iterator[Line]:
        for whole in self.concepts:
            for each in (whole, *(whole.parts or ())):
                now = each.leakage if each.probes else None
                before = each.before.leakage if each.before else None
                title = f"leakage of {each.name}"
                yield Line(title, now, each.interval, before, each.limit, each.verdict, each)
                yield from _stronger_attackers(each, self.criteria)
        for risk in (each for each in self.risks if each.verdict):
            before = risk.before.risk if risk.before else None
            title = f"risk to {risk.name}"
            yield Line(title, risk.risk, risk.interval, before, risk.limit, risk.verdict, risk)

    def cost_lines(self) -> Iterator[Line]:
        if self.search:
            found = self.search.raw_queries
            yield Line("search: top ten kept", found.recall, found.recall_interval)
            yield Line("  within the top 100", found.recall_in_100)
            if worst := found.worst_class:
                yield Line(f"  worst class: {worst.value}", worst.recall)
        if matches := self.retrieval:
            before = matches.before.hit if matches.before else None
            yield Line("a match comes first", matches.hit, matches.hit_interval, before)
        for task in self.tasks:
            before = task.before.score if task.before else None
            yield Line(f"task score: {task.name}", task.score, task.interval, before)
            if lowest := task.worst_class:
                earlier = task.before.by_class[lowest.concept] if task.before else {}
                before = earlier.get(lowest.value)
                yield Line(f"  worst class: {lowest.value}", lowest.score, None, before)

    def next_step(self, has_command: bool = False) -> str:
        """Say what to do if the audit did not pass, leading up to a command if there is one."""
        found, rows = self.deciding(), self.rows
        if self.verdict == "fail" and isinstance(found, Risk):
            step = _RISK_REMEDIES[found.name]
        elif self.verdict == "fail" and rows.original is None and not rows.provenance:
            step = f"Erase {found.name!r} first"
        elif self.verdict == "fail":
            step = "Fit a stronger eraser on the raw rows"
        elif rows.blocking_warnings or (isinstance(found, Risk) and found.findings):
            step = "Settle the doubt, and audit them again"
        elif has_command:
            step = "A larger sample may decide"
        elif rows.skipped_rows > len(rows):
            step = "Audit a file that the model never saw, or apply it to this one and audit that"
        elif isinstance(found, Leakage) and found.rows_needed:
            step = f"About {found.rows_needed:,} labelled rows may decide"
        else:
            step = "More rows may decide"
        return f"Do not release these vectors. {step}{':' if has_command else '.'}"

    def sections(self, *, with_words: bool) -> Iterator[details.Section]:
        """Yield the sections of details. Only `with_words` do they show any recovered word."""
        yield from map(details.concept_section, self.concepts)
        yield from (details.risk_section(risk, with_words) for risk in self.risks)
        yield from map(details.task_section, self.tasks)
        if self.search:
            text = "The results of the same queries are compared with those among the raw rows."
            yield "Search", text, [search_grid(self.search)]
        if self.retrieval:
            text = "nDCG@10 is 1 if a row's matches come first, and 0 if none is in the top ten."
            yield "Matches found", text, [retrieval_grid(self.retrieval)]
        if self.alignment and self.rank:
            before, after = self.rank["before"], self.rank["after"]
            text = f"The rows varied in {before:,} directions, and now in {after:,}."
            yield "Nearest neighbours kept", text, [scores_grid(self.alignment)]


def _stronger_attackers(concept: Leakage, criteria: Criteria) -> Iterator[Line]:
    """Yield a line for each other attacker who counts, with that attacker's own verdict."""

    def line(title: str, found: Any, verdict: str | None) -> Line:
        return Line(title, found.leakage, found.interval, None, concept.limit, verdict, concept)

    if (more := concept.projected) and (criteria.attacker_labels or 0) > concept.labelled_rows:
        yield line(f"  with {more.labels:,} labels", more, decide(more.interval, concept.limit))
    if concept.pooled and criteria.pooled:
        yield line("  with each group pooled", concept.pooled, concept.pooled.verdict)
    if measured := [each for each in concept.by if each.interval]:
        most = max(measured, key=lambda each: (each.verdict != "pass", each.leakage))
        yield line(f"  where {most.column} is {most.value}", most, most.verdict)
