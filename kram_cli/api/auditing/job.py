"""An audit as a job: what is measured on the rows, and which of it counts in the verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from kram_cli.core.criteria import Criteria
from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_KNOWN, MAX_SUBGROUPS, MAX_WATCHED
from kram_cli.core.rowhash import beyond_chance
from kram_cli.core.runtime import resolve_device
from kram_cli.data import duplicates, splits
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.measure.judging import judge
from kram_cli.measure.neighbours import align
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.results import Leakage
from kram_cli.measure.risks.assessment import measure_risks, testable_risks
from kram_cli.measure.risks.scoring import AttackOptions
from kram_cli.measure.search import DEPTH, Queries, Search, SearchResult, check_matches, retrieval
from kram_cli.measure.space import VectorSpace
from kram_cli.measure.tasks import TaskResult, measure_task
from kram_cli.measure.verdict import worst
from kram_cli.measure.views import rank
from kram_cli.report.audit.result import Audit

if TYPE_CHECKING:
    from kram_cli.erasers.eraser import Eraser

RISK_LIMIT = 0.1
_NEIGHBOURS = (1, 3, 10, 30, 100, 300, 1000)
_SETTINGS_TRIED = 5


@dataclass(frozen=True, eq=False)
class AuditRequest:
    criteria: Criteria
    risk_limits: Mapping[str | None, float]
    """The limits that the user gave by name, with None as the name of all the others."""
    attack: AttackOptions
    queries: Queries
    options: JudgeOptions
    eraser: Eraser | None = None
    """A model to erase the rows with before they are audited."""
    device: str = "cpu"
    brief: bool = False
    """Whether to leave out the figures that neither count in the verdict nor are in the summary."""


def run_audit(rows: Dataset, request: AuditRequest) -> Audit:
    """Measure everything that the rows have columns for."""
    options = request.options
    if request.eraser:
        rows, options = _erased(rows, request.eraser, request)
    _check(rows, request)
    rows = rows.with_records()
    criteria = replace(request.criteria, pooled=request.criteria.pooled or rows.groups_are_visible)
    search = _search(rows, request)
    tasks = [_task(rows, task, options) for task in rows.tasks]
    concepts = [_leakage(rows, concept, criteria, options, tasks) for concept in rows.concepts]
    # Erasure does not stop matching or linking, so beside a concept those count only on request.
    given = request.risk_limits
    limits = {
        name: given.get(name, given.get(None, RISK_LIMIT))
        for name in testable_risks(rows)
        if name == "words" or not concepts or name in given or None in given
    }
    risks = []
    if limits or not request.brief:
        risks = list(measure_risks(rows, limits, request.attack, options.progress))
    matches = alignment = ranks = None
    if rows.matches is not None:
        raw = None if rows.original is None else VectorSpace.of(rows.original)
        erased = VectorSpace.of(rows.vectors)
        matches = retrieval(erased, rows.matches, rows.concepts, before=raw, seed=options.seed)
    if not request.brief and rows.original is not None and len(rows) > 1:
        ks = [k for k in _NEIGHBOURS if k <= len(rows) / 2]
        alignment = align(rows.original, rows.vectors, ks, seed=options.seed)
        ranks = {"before": rank(rows.original), "after": rank(rows.vectors)}
    counts = [(each.get("training_rows") or 0, each.get("rows") or 0) for each in rows.provenance]
    return Audit(
        verdict=worst([c.verdict for c in concepts] + [r.verdict for r in risks if r.verdict]),
        on_training_rows=rows.on_training_rows or any(beyond_chance(*each) for each in counts),
        concepts=tuple(concepts),
        risks=tuple(risks),
        tasks=tuple(tasks),
        search=search,
        retrieval=matches,
        rank=ranks,
        alignment=alignment,
        rows=rows,
        criteria=criteria,
        show_text=request.attack.show_text,
    )


def _check(rows: Dataset, request: AuditRequest) -> None:
    """Refuse, before any work, an option that would test nothing and so pass anything."""
    criteria, attack = request.criteria, request.attack
    risks = testable_risks(rows)
    if request.device not in ("auto", "cpu"):
        resolve_device(request.device)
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
    for column in rows.by:
        if len(column.levels) > MAX_SUBGROUPS:
            raise KramError(
                f"--by {column.name} has {len(column.levels):,} values and the limit is "
                f"{MAX_SUBGROUPS}. Merge them, or cut a number into bands."
            )
        if all(concept.columns == column.columns for concept in rows.concepts):
            raise KramError(f"{column.name!r} is both the concept and --by. Name another column.")
    if rows.matches is not None:
        check_matches(rows.matches)


def _task(rows: Dataset, task: Concept, options: JudgeOptions) -> TaskResult:
    options.progress(f"Learning {task.name}", 0)
    result = measure_task(rows.vectors, rows, task, options)
    if rows.original is None:
        return result
    same_width = rows.vectors.shape == rows.original.shape
    before = measure_task(rows.original, rows, task, options, deployed=same_width)
    return replace(result, before=replace(before, deployed=None), deployed=before.deployed)


def _leakage(
    rows: Dataset,
    concept: Concept,
    criteria: Criteria,
    options: JudgeOptions,
    tasks: list[TaskResult],
) -> Leakage:
    """Judge a concept with the tasks' predictions as one more probe, and read the raw rows."""
    hints = np.hstack([task.predictions for task in tasks]) if tasks else None
    found = judge(rows.vectors, rows, concept, criteria, options, hints=hints)
    if rows.original is None:
        return found
    if options.effort != "full":
        options, criteria = replace(options, effort="quick"), replace(criteria, pooled=False)
    before = judge(rows.original, replace(rows, by=()), concept, criteria, options)
    return replace(found, before=before)


def _search(rows: Dataset, request: AuditRequest) -> SearchResult | None:
    queries, eraser = request.queries, request.eraser
    if rows.original is None or rows.original.shape != rows.vectors.shape or len(rows) <= DEPTH:
        if queries.vectors is not None or queries.qrels is not None:
            raise KramError("--query-file and --qrels need --model, or --original at this width.")
        return None
    request.options.progress("Searching", 0)
    raw = VectorSpace.of(rows.original)
    search = Search(raw, queries, ids=rows.ids, concepts=rows.concepts, seed=request.options.seed)
    return search.of(VectorSpace.of(rows.vectors), eraser.transform if eraser else None)


def erased_concepts(
    eraser: Eraser | None, records: Sequence[dict[str, Any]], unlabelled: Sequence[str]
) -> list[str]:
    """Return the concepts of the model, or else of the file's records, as --concept spells them.

    A concept that needs one of the `unlabelled` columns is left out.
    """
    concepts = eraser.info["concepts"] if eraser else []
    for record in () if eraser else records:  # those of version 0.4 hold only names
        names = [{"name": name, "kind": None, "columns": [name]} for name in record["concepts"]]
        concepts += record["concept_details"] or names
    kinds = {c["name"]: c["kind"] for c in concepts if {*c["columns"]}.isdisjoint(unlabelled)}
    return [f"{name}:{kind}" if kind == "categorical" else name for name, kind in kinds.items()]


def with_untested(rows: Dataset, unlabelled: Sequence[str]) -> Dataset:
    """Name erased concepts that have no labels. Beside tested ones, they withhold a pass."""
    untested = [f"{name!r} was erased, but is not tested: it has no column." for name in unlabelled]
    doubts = (*rows.blocking_warnings, *(untested if rows.concepts else ()))
    return replace(rows, warnings=(*rows.warnings, *untested), blocking_warnings=doubts)


def training_rows(eraser: Eraser, name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that marks the rows which the model trained on."""

    def trained_on(x: np.ndarray) -> np.ndarray:
        eraser.check_width(x.shape[1], name)
        # A vector that recurs, such as all zeros, is in every file and is no one's training row.
        return eraser.trained_on(x) & ~splits.common(duplicates.identical(x))

    return trained_on


def _erased(rows: Dataset, eraser: Eraser, request: AuditRequest) -> tuple[Dataset, JudgeOptions]:
    """Return the rows erased by the model, and the options to judge them with."""
    if rows.original is not None:
        raise KramError(
            "--model and --original cannot go together. Use --model when the rows are not yet "
            "erased, and --original when they are."
        )
    options = request.options
    doubts: tuple[str, ...] = ()
    if beyond_chance(rows.skipped_rows, rows.total_rows):
        # What is left of the model's own file are the rows that chose among its settings.
        options = replace(options, attempts=_SETTINGS_TRIED)
        doubts = tuple(_lost_classes(rows, eraser))
    return replace(
        rows,
        vectors=eraser.transform(rows.vectors, request.device),
        original=rows.vectors,
        warnings=(*rows.warnings, *doubts, *eraser.input_warnings(rows.vectors[:4000])),
        blocking_warnings=(*rows.blocking_warnings, *doubts),
    ), options


def _lost_classes(rows: Dataset, eraser: Eraser) -> Iterator[str]:
    known = {c["name"]: c["levels"] for c in eraser.info["concepts"] if c["kind"] == "categorical"}
    for concept in rows.concepts:
        if concept.categorical and (lost := {*known.get(concept.name, ())} - {*concept.levels}):
            yield (
                f"No row of class {min(lost)!r} of {concept.name!r} is left once the model's "
                "training rows are set aside, so it cannot be audited. Add fresh rows of it."
            )
