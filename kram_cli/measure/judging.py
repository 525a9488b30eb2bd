"""One concept's leakage and verdict, as `audit`, `fit` and `compare` all measure it.

Some attackers know more than one row: which rows share a group, or which subgroup a row is in. Each
is an audit of other rows or features, with the main audit's predictions as one more feature.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kram_cli.core.criteria import Criteria
from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.measure.bound import Bound
from kram_cli.measure.cross_validation import CrossValidation
from kram_cli.measure.hidden_leaks import main_classes
from kram_cli.measure.leakage import FURTHER, Setting, measure_leakage, run_probes
from kram_cli.measure.options import Effort, JudgeOptions
from kram_cli.measure.projection import LearningCurve
from kram_cli.measure.results import Finding, Leakage, Point, Pooled, Subgroup
from kram_cli.measure.verdict import decide, worst
from kram_cli.measure.views import Views

NO_VALUE = "(no value)"
_NOT_AVERAGED = ("diluted", "exposed-class", "probe-failed")
"""These findings withhold a pass from pooled rows, however few of the rows they are about."""


class Measured(NamedTuple):
    leakage: float
    error: float


def estimate_leakage(
    z: np.ndarray, rows: Dataset, concept: Concept, options: JudgeOptions, effort: Effort = "quick"
) -> Measured | None:
    """Estimate what `judge` would find with the attacker's labels, or None for too few rows.

    This scores the blend of the probes, so no lucky probe raises it, and it may be negative.
    """
    units = splits.units(rows.records, rows.together, [concept])
    cv = CrossValidation.of(z, concept, units, options)
    if cv is None:
        return None
    scores = next(run_probes(cv, concept.name, Setting(1, replace(options, effort=effort))))
    labels = int(concept.labelled.sum())
    curve = LearningCurve(Point(labels, 0, (0, 1)), scores.by_size, cv.target.leakage)
    signal, error = map(float, scores.by_size.at(0))
    main = main_classes(scores, by_size_only=True)
    if main and main.leakage > max(signal, 0):
        signal, error = main.leakage, (main.interval[1] - main.leakage) / 1.645
    count = options.attacker_labels or labels
    low, middle, high = (curve.expected(signal + each, count) for each in (-error, 0, error))
    return Measured(middle, (high - low) / 2)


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
        found = measure_leakage(z, each, setting)
        if not found.probes:
            return found
        if rows.groups is not None and criteria.pooled:
            pooled = _pooled(found, z, each, rows.groups, setting)
            who = "an attacker who pools each group's rows"
            found = _counting(replace(found, pooled=pooled), "pooled", who, pooled)
        elif rows.groups is not None and options.effort != "quick":  # It is only reported.
            quick = replace(setting, options=replace(options, effort="quick"))
            found = replace(found, pooled=_pooled(found, z, each, rows.groups, quick))
        for some in _subgroups(found, z, each, rows, setting):
            who = f"the rows whose {some.column} is {some.value}"
            found = _counting(replace(found, by=(*found.by, some)), "subgroup", who, some)
        return found

    whole, *parts = (judged(each, limit, options) for each, limit in criteria.with_parts(concept))
    if whole.verdict != "fail" and not bounds and (codes := concept.as_classes()):
        renamed = replace(codes, name=f"{concept.name} as classes")
        as_classes = judged(renamed, criteria.limit_of(codes), replace(options, effort="quick"))
        if worst([whole.verdict, as_classes.verdict]) != whole.verdict:
            parts.append(as_classes)
    for part in parts:
        whole = _counting(whole, "part", repr(part.name), part)
    doubts = [Finding("doubtful-input", text, blocks_pass=True) for text in rows.blocking_warnings]
    verdict = worst([whole.verdict, "inconclusive"]) if doubts else whole.verdict
    findings = (*whole.findings, *doubts)
    return replace(whole, verdict=verdict, findings=findings, parts=tuple(parts) or None)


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


def _pooled(
    found: Leakage, x: np.ndarray, concept: Concept, groups: np.ndarray, setting: Setting
) -> Pooled:
    """Return the leakage to an attacker who pools the rows of each group.

    A group with one label is read from its mean and from how far its rows lie apart. Any other is
    read from its rows less their mean. Lone rows leak as before.
    """
    groups = splits.factorize(groups)
    hints = np.nan_to_num(found.predictions)
    sizes, rows = np.bincount(groups), np.flatnonzero(concept.labelled)
    averaging = csr_array((np.float32(1 / sizes[groups]), (groups, np.arange(len(x)))))
    means, mean_hints = averaging @ x, averaging @ hints
    leader = np.full(len(sizes), -1)
    leader[groups[rows]] = rows
    values = concept.values.reshape(len(x), -1)
    varied = np.isin(groups, groups[rows][(values[rows] != values[leader[groups[rows]]]).any(1)])
    alike, unlike = rows[~varied[rows] & (sizes[groups[rows]] > 1)], rows[varied[rows]]
    is_averaged = max(len(alike), len(unlike)) < len(rows)
    if is_averaged and found.verdict != "fail" and setting.options.effort == "verdict":
        # A part must not stop at a clear fail, since its whole leakage goes into the average.
        setting = replace(setting, options=replace(setting.options, effort="full"))
    parts = [(len(rows) - len(alike) - len(unlike), found)]
    if len(some := np.unique(groups[alike])):
        scaled = Views(x).scaled
        variances = (averaging @ (scaled - (averaging @ scaled)[groups]) ** 2)[some]
        spreads = np.sqrt(variances * (sizes / (sizes - 1).clip(1)).astype(np.float32)[some, None])
        side = {
            "single-rows": mean_hints[some],
            "spread": np.linalg.norm(spreads, axis=1, keepdims=True),
            "spread-by-coordinate": spreads,
        }
        within = replace(_for_part(setting, found, len(some)), side=side)
        parts.append((len(alike), measure_leakage(means[some], concept.take(leader[some]), within)))
    if len(own := groups[unlike]):
        side = {"single-rows": np.hstack([hints[unlike], mean_hints[own]])}
        within = replace(_for_part(setting, found, len(unlike)), side=side, groups=own)
        residuals = x[unlike] - means[own]
        parts.append((len(unlike), measure_leakage(residuals, concept.take(unlike), within)))

    def overall(projected: bool) -> list[float]:
        """Weigh each part's figures by its rows. Pooling can only help the attacker."""
        points = [part.at(part.attacker_labels if projected else 0) for _, part in parts]
        figures = np.array([(point.leakage, *point.interval) for point in points])
        mean = np.average(figures, 0, [size for size, _ in parts])
        return list(np.maximum(mean, figures[0]).tolist())

    leakage, low, high = overall(projected=False)
    judged = overall(setting.by_interval)
    blocked = overall(projected=True)[0] > found.limit
    blocked |= any(each.kind in _NOT_AVERAGED for _, part in parts for each in part.findings)
    verdict = worst([found.verdict, decide((judged[1], judged[2]), found.limit, blocked)])
    return Pooled(int((leader >= 0).sum()), leakage, (low, high), verdict)


def _subgroups(
    found: Leakage, x: np.ndarray, concept: Concept, rows: Dataset, setting: Setting
) -> Iterator[Subgroup]:
    """Probe within each value of --by, where the concept may be written in another way."""
    for column in rows.by:
        for code in np.unique(column.values[concept.labelled]):
            own = np.flatnonzero((column.values == code) & concept.labelled)
            value = (*column.levels, NO_VALUE)[code]
            if (concept.values[own] == concept.values[own[0]]).all():
                yield Subgroup(column.name, value, len(own), None, None, None)
                continue
            within = replace(
                _for_part(setting, found, len(own)),
                groups=None if rows.together is None else rows.together[own],
                records=rows.records[own],
                side={"all-rows": np.nan_to_num(found.predictions[own])},
                subgroups=sum(len(each.levels) for each in rows.by),
            )
            each = measure_leakage(x[own], concept.take(own), within)
            yield Subgroup(column.name, value, len(own), each.leakage, each.interval, each.verdict)


def _for_part(setting: Setting, found: Leakage, rows: int) -> Setting:
    """Return the setting for so many of the labelled rows, with the attacker's share of labels."""
    labels = found.attacker_labels * rows // found.labelled_rows
    options = replace(setting.options, attacker_labels=labels, every_class=False)
    return Setting(setting.limit, options, setting.by_interval)
