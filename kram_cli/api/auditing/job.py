"""An audit as a job: what is measured on the rows, and which of it counts in the verdict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kram_cli.api.auditing import erasing
from kram_cli.core.criteria import Criteria
from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_KNOWN, MAX_WATCHED
from kram_cli.core.runtime import Progress, no_progress
from kram_cli.data.dataset import Dataset
from kram_cli.measure.audit_result import AuditResult
from kram_cli.measure.geometry import rank
from kram_cli.measure.judging import judge
from kram_cli.measure.leakage import check_audit
from kram_cli.measure.neighbours import align
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.plain_data import plain_data
from kram_cli.measure.results import Leakage
from kram_cli.measure.retrieval import Retrieval, check_matches, retrieval
from kram_cli.measure.risks.assessment import measure_risks, testable_risks
from kram_cli.measure.risks.scoring import AttackOptions
from kram_cli.measure.search import DEPTH, Queries, Search, SearchResult
from kram_cli.measure.side_knowledge import check_subgroups
from kram_cli.measure.space import VectorSpace
from kram_cli.measure.tasks import TaskResult, learn_task

if TYPE_CHECKING:
    from kram_cli.erasers.eraser import Eraser

RISK_LIMIT = 0.1
_NEIGHBOURS = (1, 3, 10, 30, 100, 300, 1000)


@dataclass(frozen=True, eq=False)
class AuditRequest:
    """The user's options. `name`, `notes` and `command` are only written on the page."""

    criteria: Criteria
    risk_limits: Mapping[str | None, float]
    """The limits that the user gave by name, with None as the name of all the others."""
    attack: AttackOptions
    queries: Queries
    eraser: Eraser | None = None
    """A model to erase the rows with before they are audited."""
    detail: Literal["summary", "figures", "probes"] = "figures"
    """`summary` leaves out what the terminal's summary does not show. `probes` runs every probe."""
    seed: int = 0
    device: str = "cpu"
    progress: Progress = no_progress
    name: str = "x"
    notes: Mapping[str, str] = field(default_factory=dict)
    command: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Audit(AuditResult):
    """What `kram_cli.audit` returns."""

    request: AuditRequest

    def __repr__(self) -> str:
        return f"Audit(verdict={self.verdict!r}, rows={len(self.rows)})"

    def to_dict(self) -> dict[str, Any]:
        """Return what `kram audit --json` prints."""
        rows = self.rows
        common = Criteria(self.criteria.limit)
        data = {
            "verdict": self.verdict,
            "limit": common.limit_of(rows.concepts[0]) if rows.concepts else None,
            "rows": len(rows),
            "total_rows": rows.total_rows,
            "trained_rows": rows.skipped_rows if self.request.eraser else None,
            "on_training_rows": self.on_training_rows,
            "concepts": self.concepts,
            "risks": self.risks,
            "tasks": self.tasks,
            "search": self.search,
            "retrieval": self.retrieval,
            "alignment": self.alignment and self.alignment.scores,
            "rank": self.rank,
            "provenance": rows.provenance,
            "warnings": rows.warnings,
            "notes": dict(self.request.notes),
        }
        return plain_data(data)

    def summary(self) -> str:
        """Return the verdict, the main figures and the next step, as plain text."""
        from kram_cli.report.audit.views import summary_text

        return summary_text(self)

    def page(self, files: Mapping[str, str] | None = None) -> str:
        """Return a self-contained HTML page. `files` maps each input's name to its SHA-256."""
        from kram_cli.report.audit.views import page

        return page(self, request=self.request, files=files or {})


def run_audit(rows: Dataset, request: AuditRequest) -> Audit:
    """Measure everything that the rows have columns for."""
    if request.eraser:
        rows = erasing.erased(rows, request.eraser, request.device)
    _check(rows, request)
    rows = rows.with_records()
    criteria = replace(request.criteria, pooled=request.criteria.pooled or rows.groups_are_visible)
    search = _search(rows, request)
    tasks, hints = _tasks(rows, request)
    concepts = tuple(_leakages(rows, criteria, request, hints))
    limits = _risk_limits(rows, request.risk_limits)
    detailed = request.detail != "summary"
    risks = measure_risks(rows, limits, request.attack, request.progress)
    alignment = ranks = None
    if detailed and rows.original is not None and len(rows) > 1:
        counts = [k for k in _NEIGHBOURS if k <= len(rows) / 2]
        alignment = align(rows.original, rows.vectors, counts, seed=request.seed)
        ranks = {"before": rank(rows.original), "after": rank(rows.vectors)}
    return Audit(
        rows=rows,
        criteria=criteria,
        on_training_rows=erasing.is_on_training_rows(rows),
        concepts=concepts,
        risks=tuple(risks) if limits or detailed else (),
        tasks=tasks,
        search=search,
        retrieval=_retrieval(rows, request.seed),
        alignment=alignment,
        rank=ranks,
        request=request,
    )


def _check(rows: Dataset, request: AuditRequest) -> None:
    """Refuse, before any work, an option that would test nothing and so pass anything."""
    criteria, attack, risks = request.criteria, request.attack, testable_risks(rows)
    if not (rows.concepts or risks):
        raise KramError("There is nothing to audit. Add --concept, --text, --original or --group.")
    if not rows.concepts and (criteria.stated or rows.by or criteria.pooled):
        raise KramError("--max-leakage, --by and --pooled are about a concept. Add --concept.")
    for name in request.risk_limits:
        if not risks or name not in (None, *risks):
            raise KramError(
                f"--max-risk names {'a risk' if name is None else repr(name)} that is not tested. "
                "The risks are words, with --text, rows, with --original, and people, with --group."
            )
    if attack.watch and rows.texts is None:
        raise KramError("--watch looks for words in the rows' text. Add --text COLUMN.")
    if len(attack.watch) > MAX_WATCHED:
        raise KramError(f"--watch has over {MAX_WATCHED:,} words. Give a shorter list.")
    known, most = attack.known, min(MAX_KNOWN, len(rows) - 1)
    if known is not None and not (isinstance(known, Integral) and 1 <= known <= most):
        raise KramError(f"--known must be a whole number from 1 to {most:,}, not {known!r}.")
    criteria.check(rows.concepts, rows.groups is not None)
    check_subgroups(rows.by, rows.concepts)
    if rows.concepts and rows.original is not None:
        check_audit(rows.original, rows.concepts)
    if rows.matches is not None:
        check_matches(rows.matches)


def _risk_limits(rows: Dataset, given: Mapping[str | None, float]) -> dict[str, float]:
    """Return the limit of each risk that counts in the verdict.

    Erasing a concept is not meant to stop rows from being matched or linked, so beside a concept
    those two risks count only when the user sets a limit on them.
    """
    limits = {}
    for name in testable_risks(rows):
        if name == "words" or not rows.concepts or name in given or None in given:
            limits[name] = given.get(name, given.get(None, RISK_LIMIT))
    return limits


def _tasks(
    rows: Dataset, request: AuditRequest
) -> tuple[tuple[TaskResult, ...], np.ndarray | None]:
    """Return each task's scores, and the task models' predictions, which are one more probe."""

    def learn(x: np.ndarray, task: Any, fed: np.ndarray | None) -> tuple[TaskResult, np.ndarray]:
        return learn_task(
            x,
            task,
            rows.concepts,
            groups=rows.together,
            records=rows.records,
            fed=fed,
            seed=request.seed,
            device=request.device,
            progress=request.progress,
        )

    results, predictions = [], []
    for task in rows.tasks:
        result, predicted = learn(rows.vectors, task, None)
        if rows.original is not None:
            same_width = rows.vectors.shape == rows.original.shape
            before, _ = learn(rows.original, task, rows.vectors if same_width else None)
            result = replace(
                result, before=replace(before, deployed=None), deployed=before.deployed
            )
        results.append(result)
        predictions.append(predicted)
    return tuple(results), np.hstack(predictions) if predictions else None


def _leakages(
    rows: Dataset, criteria: Criteria, request: AuditRequest, hints: np.ndarray | None
) -> Iterator[Leakage]:
    every_probe = request.detail == "probes"
    options = JudgeOptions(
        seed=request.seed,
        device=request.device,
        progress=request.progress,
        effort="full" if every_probe else "verdict",
        attempts=erasing.attempts(rows, request.eraser),
    )
    for concept in rows.concepts:
        found = judge(rows.vectors, rows, concept, criteria, options, hints=hints)
        if rows.original is not None:
            reading = replace(options, effort="full" if every_probe else "quick")
            before = judge(rows.original, replace(rows, by=()), concept, criteria, reading)
            found = replace(found, before=before)
        yield found


def _search(rows: Dataset, request: AuditRequest) -> SearchResult | None:
    queries, eraser = request.queries, request.eraser
    if rows.original is None or rows.original.shape != rows.vectors.shape or len(rows) <= DEPTH:
        if queries.vectors is not None or queries.qrels is not None:
            raise KramError("--query-file and --qrels need --model, or --original at this width.")
        return None
    request.progress("Searching", 0)
    raw = VectorSpace.of(rows.original)
    search = Search(raw, queries, ids=rows.ids, concepts=rows.concepts, seed=request.seed)
    return search.of(VectorSpace.of(rows.vectors), eraser.transform if eraser else None)


def _retrieval(rows: Dataset, seed: int) -> Retrieval | None:
    if rows.matches is None:
        return None
    raw = None if rows.original is None else VectorSpace.of(rows.original)
    erased = VectorSpace.of(rows.vectors)
    return retrieval(erased, rows.matches, rows.concepts, before=raw, seed=seed)
