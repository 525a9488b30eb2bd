"""One concept's leakage and verdict, as `audit`, `fit` and `compare` all measure it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from kram_cli.core.criteria import Criteria
from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.measure.bound import Bound
from kram_cli.measure.cross_validation import CrossValidation
from kram_cli.measure.leakage import FURTHER, Setting, measure_leakage, run_probes
from kram_cli.measure.learning_curve import LearningCurve
from kram_cli.measure.main_classes import main_classes
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.results import Finding, Leakage, Point, Pooled, Subgroup
from kram_cli.measure.side_knowledge import pooled_leakage, subgroups
from kram_cli.measure.verdict import worst

_ROWS_PER_CODE = 20
_MOST_CODES = 250


@dataclass(frozen=True)
class QuickEstimate:
    """A leakage with its standard error, at the labels at hand and projected to more."""

    leakage: float
    error: float
    projected: float
    projected_error: float


def estimate_leakage(
    z: np.ndarray, rows: Dataset, concept: Concept, options: JudgeOptions
) -> QuickEstimate | None:
    """Estimate what `judge` would find. Return None if the labelled rows are too few.

    This scores the blend of the cheap probes, so no lucky probe raises it, and it may be negative.
    """
    units = splits.units(rows.records, rows.together, [concept])
    cv = CrossValidation.of(z, concept, units, options)
    if cv is None:
        return None
    scores = next(run_probes(cv, concept.name, Setting(1, replace(options, effort="quick"))))
    labels = int(concept.labelled.sum())
    curve = LearningCurve(Point(labels, 0, (0, 1)), scores.by_size, cv.target.leakage)
    signal, error = map(float, scores.by_size.at(0))
    main = main_classes(scores, by_size_only=True)
    if main and main.leakage > max(signal, 0):
        signal, error = main.leakage, (main.interval[1] - main.leakage) / 1.645
    figures = []
    for count in (labels, options.attacker_labels or labels):
        low, middle, high = (curve.expected(signal + each, count) for each in (-error, 0, error))
        figures += [middle, (high - low) / 2]
    return QuickEstimate(*figures)


def judge(
    z: np.ndarray,
    rows: Dataset,
    concept: Concept,
    criteria: Criteria,
    options: JudgeOptions,
    *,
    bounds: Mapping[str, Bound] | None = None,
    hints: np.ndarray | None = None,
) -> Leakage:
    """Judge one concept in z, and each of its parts, against every attacker that counts.

    `bounds` holds those that a search among erasers has proved, by concept. `hints` holds other
    models' predictions for the rows.
    """

    def judged(each: Concept, limit: float, options: JudgeOptions) -> Leakage:
        labels = max(criteria.attacker_labels or 0, options.attacker_labels or 0)
        usual = min(max(rows.total_rows, len(rows)), FURTHER * int(each.labelled.sum()))
        setting = Setting(
            limit=limit,
            options=replace(options, attacker_labels=labels or usual),
            by_interval=criteria.attacker_labels is not None,
            groups=rows.together,
            records=rows.records,
            side={} if hints is None else {"task": hints},
            bound=bounds[each.name] if bounds else None,
            every_fold=criteria.pooled or bool(rows.by),
        )
        return _with_side_knowledge(z, rows, each, setting, criteria.pooled)

    whole, *parts = (judged(each, limit, options) for each, limit in criteria.with_parts(concept))
    if whole.verdict != "fail" and not bounds and (codes := _as_classes(concept)):
        limit = criteria.limit_of(replace(codes, name=concept.name))
        as_classes = judged(codes, limit, replace(options, effort="quick"))
        if worst([whole.verdict, as_classes.verdict]) != whole.verdict:
            parts.append(as_classes)
    for part in parts:
        whole = _counting(whole, "part", repr(part.name), part)
    doubts = [Finding("doubtful-input", text, blocks_pass=True) for text in rows.blocking_warnings]
    verdict = worst([whole.verdict, "inconclusive"]) if doubts else whole.verdict
    findings = (*whole.findings, *doubts)
    return replace(whole, verdict=verdict, findings=findings, parts=tuple(parts) or None)


def _with_side_knowledge(
    z: np.ndarray, rows: Dataset, concept: Concept, setting: Setting, pooling: bool
) -> Leakage:
    """Measure single rows, and then groups and subgroups. `pooling` makes groups count."""
    found = measure_leakage(z, concept, setting)
    if not found.blend:
        return found
    if rows.groups is not None and (pooling or setting.options.effort != "quick"):
        options = setting.options if pooling else replace(setting.options, effort="quick")
        pooled = pooled_leakage(found, z, concept, rows.groups, replace(setting, options=options))
        found = replace(found, pooled=pooled)
        if pooling:
            found = _counting(found, "pooled", "an attacker who pools each group's rows", pooled)
    found = replace(found, by=tuple(subgroups(found, z, concept, rows.by, setting)))
    for each in found.by:
        found = _counting(found, "subgroup", f"the rows whose {each.column} is {each.value}", each)
    return found


def _as_classes(concept: Concept) -> Concept | None:
    """Return the whole numbers that repeat as classes, since they may be codes."""
    if concept.kind != "continuous" or (concept.values % 1 > 0).any():
        return None
    values, codes, counts = np.unique(concept.values[:, 0], return_inverse=True, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_MOST_CODES]
    common = common[(counts[common] >= _ROWS_PER_CODE) & ~np.isnan(values[common])]
    if len(common) < 2 or counts[common].sum() < concept.labelled.sum() / 2:
        return None
    position = np.full(len(values), -1)
    position[common] = np.arange(len(common))
    levels = tuple(f"{value:.0f}" for value in values[common])
    name = f"{concept.name} as classes"
    return Concept(name, "categorical", position[codes], levels, concept.columns)


def _counting(found: Leakage, kind: str, who: str, other: Leakage | Pooled | Subgroup) -> Leakage:
    """Take the other's verdict if it is worse, with a finding that says why."""
    verdict = worst([found.verdict, other.verdict or "pass"])
    if verdict == found.verdict or not other.interval:
        return found
    low, high = other.interval
    outcome = "is too high" if verdict == "fail" else "may be too high"
    message = f"For {who}, the leakage {outcome}: it is from {low:.2f} to {high:.2f}."
    reason = Finding(kind, message, blocks_pass=True)
    return replace(found, verdict=verdict, findings=(*found.findings, reason))
