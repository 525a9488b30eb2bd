"""How much of a concept can be recovered from rows, with an interval and a verdict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_FIT_WIDTH
from kram_cli.core.runtime import Progress, no_progress
from kram_cli.data import duplicates, splits
from kram_cli.data.concepts import Concept
from kram_cli.measure import exposure, faiss_client, findings, probes, verdict
from kram_cli.measure.bound import ROWS_PER_VALUE, Bound, leakage_bound
from kram_cli.measure.cross_validation import BLEND, CrossValidation
from kram_cli.measure.learning_curve import FURTHER, THINNINGS, LearningCurve
from kram_cli.measure.probing import Folds, control, fold_by_fold
from kram_cli.measure.question import allowed, worst_question
from kram_cli.measure.repeats import Repeats
from kram_cli.measure.results import Blend, Leakage, Point
from kram_cli.measure.verdict import FOLDS, Estimate, Interval

_ENOUGH_TESTED = {False: 2500, True: 1300}
"""Test rows after which the full panel, or the quick one, may leave the other folds unused."""


def measure_leakage(
    x: np.ndarray,
    concept: Concept,
    *,
    groups: np.ndarray | None = None,
    records: np.ndarray | None = None,
    limit: float = 0.05,
    attacker_labels: int | None = None,
    simulated: Sequence[Point] = (),
    bound: Bound | None = None,
    attempts: int = 1,
    subgroups: int = 1,
    every_fold: bool = False,
    every_class: bool = False,
    seed: int = 0,
    device: str = "cpu",
    quick: bool = False,
    careful: bool = False,
    only: Sequence[probes.Probe] = (),
    hints: np.ndarray | None = None,
    progress: Progress = no_progress,
) -> Leakage:
    """Probe (n, d) rows for a concept.

    `records` marks copies of one record, `hints` holds other models' predictions for the rows, and
    `attempts` and `subgroups` are as in `Margins`. With `every_class`, one that has no row counts
    as too rare to probe. A caller that searched among erasers gives the `bound` of its search.

    `quick` takes a smaller panel and, unless `careful`, few test rows however near the limit is.
    `only` takes a panel of the caller's, which must hold the whitened linear probe, and skips the
    curve unless the verdict needs it. Both skip the control and the search for near-duplicates.
    """
    check_audit(x, [concept], limit)
    if thorough := not (quick or only):
        faiss_client.start()
    labels = int(concept.labelled.sum())
    records = duplicates.records(x) if records is None else records
    units = splits.units(records, groups, [concept])
    cells = duplicates.identical(x)
    if bound is None and len(np.unique(cells[concept.labelled])) * ROWS_PER_VALUE <= labels:
        bound = leakage_bound(cells, concept, units, risk=verdict.RISK / attempts)
    result = Leakage(
        concept.name, concept.kind, "inconclusive", 0.0, (0.0, 1.0), len(x), labels, limit,
        max(attacker_labels or 0, labels), classes=class_counts(concept, every_class),
    )  # fmt: skip
    if bound:
        result = replace(result, bound=bound.leakage, split_bound=bound.split)
    how: dict[str, Any] = {"groups": groups, "seed": seed, "device": device, "records": records}
    if (cv := CrossValidation.of(x, concept, task=hints, **how)) is None:
        return _unmeasured(result, units[concept.labelled])
    panel = [*(only or (probes.QUICK if quick else probes.FULL))]
    if hints is not None:
        panel.append(probes.TASK)
    if not cv.labelled.all():
        panel.append(probes.SPREADING)
    repeats = Repeats.of(cv, records[cv.rows], None if groups is None else groups[cv.rows])
    if result.bound is not None or repeats.share > 0:
        panel.append(probes.TABLE)

    curve = not only or result.attacker_labels > labels
    for done, folds in enumerate(fold_by_fold(cv, panel, curve, attempts, subgroups), 1):
        progress(f"Probing for {concept.name}", done / FOLDS)
        if done < FOLDS and (every_fold or len(folds.rows) < _ENOUGH_TESTED[quick]):
            continue
        growth = _growth(folds, result, repeats.unseen, simulated)
        if (quick and not careful) or _clear_of(growth.at(result.attacker_labels), limit):
            break

    result = _with_figures(result, folds, growth, attacker_labels or FURTHER * labels)
    found = [*findings.failed(folds.failed), *findings.rare_classes(_unprobed(result, cv))]
    result = replace(result, question=worst_question(folds.scores, folds.blend, concept, limit))
    found += [*findings.about(folds.scores), *findings.exposed(result.question)]
    found += findings.copies(repeats.share, repeats.lookup, groups is not None)
    if thorough:
        found += findings.near_duplicates(cv, grouped=groups is not None)
        result = replace(result, control=control(cv, done))
    return _with_verdict(replace(result, findings=tuple(found)))


def check_audit(x: np.ndarray, concepts: Sequence[Concept], limit: float = 0.05) -> None:
    if not 0 <= limit <= 1:
        raise KramError(f"The leakage limit is {limit}. Give a number from 0 to 1.")
    if x.shape[1] > MAX_FIT_WIDTH:
        raise KramError(
            f"The vectors have width {x.shape[1]:,} and an audit's limit is {MAX_FIT_WIDTH:,}. "
            "Reduce them to their leading principal components."
        )
    for concept in concepts:
        concept.check_rows(len(x))


def class_counts(concept: Concept, every: bool) -> dict[str, int] | None:
    """The rows of `every` class, or of those that have any, most first."""
    if not concept.categorical:
        return None
    counts = np.bincount(concept.values[concept.labelled], minlength=len(concept.levels))
    order = np.argsort(-counts, kind="stable")
    return {concept.levels[i]: int(counts[i]) for i in order if counts[i] or every}


def _unprobed(result: Leakage, cv: CrossValidation) -> list[str]:
    probed = set(cv.target.names)
    return [name for name in result.classes or () if name not in probed]


def _growth(
    folds: Folds, result: Leakage, lookup: float, simulated: Sequence[Point]
) -> LearningCurve:
    scores, target = folds.scores, folds.scores.cv.target
    rare = len(_unprobed(result, scores.cv))
    low, high = verdict.with_unprobed(
        verdict.with_lookup(scores.interval, lookup), len(target.names), rare
    )
    # A number's bound is about its bins, which is another scale than its R^2.
    bound = result.bound if result.bound is not None and target.categorical else 1.0
    interval: Interval = low, max(min(high, bound), scores.best.leakage)
    blends = Estimate(*np.stack([each.of_probe(BLEND) for each in (scores, *folds.thinned)], 1))
    measured = Point(result.labelled_rows, scores.best.leakage, interval)
    best = scores.estimate.signal.max(0)
    return LearningCurve(measured, best, blends, scores.margins, target.leakage, simulated, bound)


def _clear_of(point: Point, limit: float) -> bool:
    """Whether the verdict would stand with an interval half as wide again."""
    low, high = point.leakage + 1.5 * (np.array(point.interval) - point.leakage)
    return not low <= limit <= high


def _with_figures(result: Leakage, folds: Folds, growth: LearningCurve, labels: int) -> Leakage:
    scores = folds.scores
    fewer = [
        Point(result.labelled_rows // part, each.best.leakage, each.best.interval)
        for part, each in zip(THINNINGS, folds.thinned, strict=False)
    ]
    return replace(
        result,
        leakage=growth.measured.leakage,
        interval=growth.measured.interval,
        tested_rows=len(folds.rows),
        best_probe=scores.best.name,
        probes=scores.readings,
        worst=exposure.worst_part(scores, allowed(result.limit)),
        auc=scores.auc,
        curve=(*reversed(fewer), growth.measured),
        projected=growth.at(labels),
        exposure=exposure.surest_rows(scores),
        growth=growth.at,
        blend=Blend(scores.cv.rows[folds.rows], folds.blend),
    )


def _with_verdict(result: Leakage) -> Leakage:
    judged, limit = result.at(result.attacker_labels), result.limit
    blocked = any(finding.blocks_pass for finding in result.findings)
    result = replace(result, verdict=verdict.decide(judged.interval, limit, blocked))
    question = result.question
    if question and question.exposed and question.interval[0] > question.allowed:
        return replace(result, verdict="fail")
    if result.verdict != "inconclusive" or blocked:
        return result
    # Probes that fell below chance by luck leave an upper bound that other rows would not repeat.
    noise = max(probe.interval[1] - probe.leakage for probe in result.probes)
    margin = judged.interval[0], max(judged.interval[1], judged.leakage + 1.5 * noise)
    needed = verdict.rows_to_decide(result.labelled_rows, judged.leakage, margin, limit)
    return replace(result, rows_needed=needed)


def _unmeasured(result: Leakage, units: np.ndarray) -> Leakage:
    rows = verdict.ROWS_FOR_A_LIMIT / max(result.limit, 0.005) ** (
        2 if result.kind == "categorical" else 1
    )
    rows = max(rows, 2 * result.labelled_rows, 2 * FOLDS * len(result.classes or ()))
    finding = findings.too_few(result.labelled_rows, len(np.unique(units)), result.classes)
    return replace(result, rows_needed=verdict.round_up(rows), findings=(finding,))
