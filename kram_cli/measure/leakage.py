"""How much of a concept can be recovered from single rows, with an interval and a verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kram_cli.core.wording import listed
from kram_cli.data import duplicates, splits
from kram_cli.data.concepts import Concept
from kram_cli.measure import probes, verdict
from kram_cli.measure.bound import ROWS_PER_VALUE, Bound, leakage_bound
from kram_cli.measure.cross_validation import FEWEST_UNITS, CrossValidation
from kram_cli.measure.hidden_leaks import main_classes, worst_question
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.projection import LearningCurve, linear_upper_bound
from kram_cli.measure.results import Finding, Leakage, Point, Reading
from kram_cli.measure.scores import THINNINGS, Scores, Trial
from kram_cli.measure.targets import Numbers
from kram_cli.measure.verdict import FOLDS

FURTHER = 10
"""Unless the user states more, a leakage is projected to at most this many times the labels."""
_WIDE_MARGIN = 0.1
_LOOKUP_WORTH_TELLING = 0.05


@dataclass(frozen=True, eq=False)
class Setting:
    """What a measurement knows besides the rows and the concept."""

    limit: float
    options: JudgeOptions = field(default_factory=JudgeOptions)
    by_interval: bool = False
    """Whether the verdict goes by the interval at the attacker's labels, and not the estimate."""
    groups: np.ndarray | None = None
    records: np.ndarray | None = None
    """Codes that are equal for copies of one record. By default they are found in the rows."""
    side: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Other features of the rows that the attacker has, by the name of the probe to read them."""
    bound: Bound | None = None
    subgroups: int = 1
    every_fold: bool = False
    """Whether to test every row even if a part of them gives a clear verdict."""


def measure_leakage(x: np.ndarray, concept: Concept, setting: Setting) -> Leakage:
    """Probe (n, d) rows for a concept."""
    options, groups = setting.options, setting.groups
    records = duplicates.records(x) if setting.records is None else setting.records
    units = splits.units(records, groups, [concept])
    result = _unmeasured(x, concept, units, setting)
    cv = CrossValidation.of(x, concept, units, options, side=setting.side)
    if cv is None:
        return _with_too_few_rows(result, len(np.unique(units[concept.labelled])))
    lookup = _lookup_leakage(cv, records, groups)
    rare = [name for name in result.classes or () if name not in cv.target.names]
    for scores in run_probes(cv, concept.name, setting):
        curve = _learning_curve(scores, result, lookup, len(rare))
        judged = curve.at(result.attacker_labels if setting.by_interval else 0)
        if not setting.every_fold and _is_clear(judged, setting.limit):
            break

    result = _with_figures(result, scores, curve, concept)
    found = [*_about_figures(result), *_about_probes(scores), *_about_rows(rare, lookup)]
    if options.effort != "quick":
        result = replace(result, control=_control(cv))
    return _with_verdict(replace(result, findings=tuple(found)), judged)


def run_probes(cv: CrossValidation, name: str, setting: Setting) -> Iterator[Scores]:
    """Yield the scores so far after each batch of folds."""
    options = setting.options
    cheap = [*probes.QUICK, *map(probes.side_probe, cv.views.side)]
    if not cv.labelled.all():
        cheap.append(probes.SPREADING)
    thorough = options.effort != "quick"
    projecting = (options.attacker_labels or 0) > 1.1 * np.count_nonzero(cv.labelled)
    trials: list[Trial] = []
    for batch in cv.batches():
        options.progress(f"Probing for {name}", batch[0] / FOLDS)
        trial = Trial(cv, batch)
        trial.add(probes.LINEAR)
        if options.effort == "verdict" and not trials:
            thorough = Scores(cv, [trial]).best.interval[0] <= setting.limit + _WIDE_MARGIN
        options.progress(f"Probing for {name}", (batch[0] + 0.1 * len(batch)) / FOLDS)
        trial.add([*cheap, *probes.THOROUGH] if thorough else cheap)
        options.progress(f"Probing for {name}", (batch[0] + 0.9 * len(batch)) / FOLDS)
        if options.effort != "quick" or projecting:
            trial.add_curve([*cheap, *probes.LINEAR])
        trials.append(trial)
        yield Scores(cv, tuple(trials), options.attempts, setting.subgroups)


def _unmeasured(x: np.ndarray, concept: Concept, units: np.ndarray, setting: Setting) -> Leakage:
    """Return what is known before any probe is trained."""
    labels, bound, options = int(concept.labelled.sum()), setting.bound, setting.options
    cells = duplicates.identical(x)
    if bound is None and len(np.unique(cells[concept.labelled])) * ROWS_PER_VALUE <= labels:
        bound = leakage_bound(cells, concept, units, risk=verdict.RISK / options.attempts)
    classes = None
    if concept.categorical:
        counts = np.bincount(concept.values[concept.labelled], minlength=len(concept.levels))
        order = np.argsort(-counts, kind="stable")
        classes = {
            concept.levels[i]: int(counts[i]) for i in order if counts[i] or options.every_class
        }
    return Leakage(
        name=concept.name,
        kind=concept.kind,
        verdict="inconclusive",
        leakage=0.0,
        interval=(0.0, 1.0),
        rows=len(x),
        labelled_rows=labels,
        limit=setting.limit,
        attacker_labels=max(options.attacker_labels or 0, labels),
        probed_classes=len(classes or ()),
        classes=classes,
        bound=bound.leakage if bound else None,
        split_bound=bound.split if bound else None,
    )


def _with_too_few_rows(result: Leakage, units: int) -> Leakage:
    rows = verdict.ROWS_FOR_A_LIMIT / max(result.limit, 0.005) ** (2 if result.classes else 1)
    rows = max(rows, 2 * result.labelled_rows, 2 * FOLDS * result.probed_classes)
    counted = f"{result.labelled_rows:,} labelled rows"
    if units < result.labelled_rows:
        counted += f", which count as {units:,} once groups and identical vectors are joined"
    varied = f"two classes with {FOLDS} or more each" if result.classes else "values that vary"
    needs = f"A probe needs {FEWEST_UNITS} independent rows, and {varied}"
    finding = Finding("too-few-rows", f"{needs}. There are {counted}.", blocks_pass=True)
    return replace(result, rows_needed=verdict.round_up(rows), findings=(finding,))


def _lookup_leakage(cv: CrossValidation, records: np.ndarray, groups: np.ndarray | None) -> float:
    """Return what looking up the vectors that many hold gives away, where they stay in one fold."""
    rows = np.flatnonzero(cv.labelled)
    records = splits.factorize(records[cv.rows[rows]])
    holders = splits.holders(records, None if groups is None else groups[cv.rows[rows]])
    unseen = (holders >= splits.MANY_HOLDERS) & (splits.holders(records, cv.units[rows]) == 1)
    values = cv.target.values[rows]
    if not cv.target.categorical:
        return float(np.max(unseen @ values**2) / len(rows))
    shares = np.bincount(values, unseen) / np.bincount(values)
    return float((shares.sum() - shares.min()) / (len(shares) - 1))


def _learning_curve(scores: Scores, result: Leakage, lookup: float, rare: int) -> LearningCurve:
    """Raise the best probe's upper bound by what the probes could not learn from these rows."""
    target, best = scores.cv.target, scores.best
    high = max(best.interval[1], linear_upper_bound(scores))
    # Recurring vectors that stay in one fold, and rare classes, count as fully recoverable.
    high = lookup + (1 - lookup) * high
    if rare:
        high = ((len(target.names) - 1) * high + rare) / (len(target.names) - 1 + rare)
    # A number's bound is about its bins, which is another scale than its R^2.
    bound = result.bound if result.bound is not None and target.categorical else 1.0
    interval = best.interval[0], max(min(high, bound), best.leakage)
    measured = Point(result.labelled_rows, best.leakage, interval)
    return LearningCurve(measured, scores.by_size, target.leakage, bound)


def _is_clear(point: Point, limit: float) -> bool:
    """Tell whether the verdict would stand with an interval half as wide again."""
    low, high = point.leakage + 1.5 * (np.array(point.interval) - point.leakage)
    return not low <= limit <= high


def _with_figures(
    result: Leakage, scores: Scores, curve: LearningCurve, concept: Concept
) -> Leakage:
    labels, fewer = result.labelled_rows, []
    for thinning, estimate in zip(THINNINGS, scores.thinned, strict=False):
        reading = scores.reading("", estimate)
        fewer.append(Point(labels // thinning, reading.leakage, reading.interval))
    predictions = np.full((result.rows, scores.blend.shape[1]), np.nan, np.float32)
    predictions[scores.cv.rows[scores.tested.rows]] = scores.blend
    further = result.attacker_labels if result.attacker_labels > labels else FURTHER * labels
    return replace(
        result,
        leakage=curve.measured.leakage,
        interval=curve.measured.interval,
        tested_rows=len(scores.tested.rows),
        probed_classes=len(scores.cv.target.names) if concept.categorical else 0,
        best_probe=scores.best.name,
        probes=tuple(scores.reading(*each) for each in scores.by_probe.items()),
        main_classes=main_classes(scores),
        question=worst_question(scores, concept, result.limit),
        auc=scores.auc,
        curve=(*reversed(fewer), curve.measured),
        projected=curve.at(further),
        growth=curve.at,
        predictions=predictions,
    )


def _control(cv: CrossValidation) -> Reading:
    """Return what the linear probes read when the labels are shuffled."""
    cv = replace(cv, target=replace(cv.target, values=cv.rng.permutation(cv.target.values)))
    trial = Trial(cv, cv.batches()[0])
    trial.add(probes.LINEAR)
    return Scores(cv, [trial]).best


def _with_verdict(result: Leakage, judged: Point) -> Leakage:
    limit, question, main = result.limit, result.question, result.main_classes
    if question and question.exposed and question.interval[0] > question.allowed:
        return replace(result, verdict="fail")
    if main and main.interval[0] > limit:
        return replace(result, verdict="fail")
    blocked = any(finding.blocks_pass for finding in result.findings)
    result = replace(result, verdict=verdict.decide(judged.interval, limit, blocked))
    if result.verdict != "inconclusive" or blocked:
        return result
    needed = verdict.rows_to_decide(result.labelled_rows, judged.leakage, judged.interval, limit)
    return replace(result, rows_needed=needed)


def _about_figures(result: Leakage) -> Iterator[Finding]:
    """Yield the reasons to withhold a pass that the concept's own figure does not show."""
    main, limit = result.main_classes, result.limit
    if main and main.leakage > limit and main.interval[0] > 0:  # and more than luck would give
        message = (
            f"Among the main classes, {main.name}, the leakage is {main.leakage:.2f}, which the "
            "other classes dilute. If those stand for no answer, name them with --missing."
        )
        yield Finding("diluted", message, blocks_pass=True)
    if result.question and result.question.exposed:
        message = (
            f"The concept's figure is an average, which hides that {result.question.sentence}. "
            "Erase and audit that question as a concept of its own."
        )
        yield Finding("exposed-class", message, blocks_pass=True)
    projected = result.at(result.attacker_labels)
    if result.leakage <= limit < projected.leakage:
        message = (
            f"This was measured with {result.labelled_rows:,} labels. An attacker with "
            f"{projected.labels:,} is expected to reach a leakage of {projected.leakage:.2f}."
        )
        yield Finding("more-labels", message, blocks_pass=True)


def _about_probes(scores: Scores) -> Iterator[Finding]:
    if failed := sorted({name for trial in scores.trials for name in trial.failed}):
        message = (
            f"The {' and '.join(failed)} probe gave no finite answer, so what it would have read "
            "is unknown. Look for extreme values in the vectors, or try another --seed."
        )
        yield Finding("probe-failed", message, blocks_pass=True)
    if any(name.endswith("-reversed") for name in scores.by_probe):
        message = (
            "A probe is reliably wrong, as happens on the rows that an eraser was fitted on. An "
            "attacker can turn its answers round, so that counts as a leak."
        )
        yield Finding("below-chance", message)
    target = scores.cv.target
    if isinstance(target, Numbers):
        by_value = scores.reading("", scores.estimate.at((..., np.equal(target.aspects, "value"))))
        if scores.best.interval[0] > by_value.leakage:
            message = (
                f"The {target.aspects[scores.column]} of {target.names[scores.column]!r} can be "
                f"read better than its value, whose R² is {by_value.leakage:.2f}. The leakage "
                "given is that of its ranks."
            )
            yield Finding("quantile-bins", message)


def _about_rows(rare: Sequence[str], lookup: float) -> Iterator[Finding]:
    if rare:
        message = (
            f"These classes have under {FOLDS} independent rows each, which is too few to probe: "
            f"{listed(rare, most=6)}. The upper bound assumes that they can be recovered. Merge "
            "them with other classes, label more rows, or leave them out with --missing."
        )
        yield Finding("rare-classes", message)
    if lookup > _LOOKUP_WORTH_TELLING:
        message = (
            "Many rows are identical and share a label, and looking them up gives a leakage of up "
            f"to {lookup:.2f}. No eraser can part identical rows, so mend or remove them. If they "
            "are one person's or document's, say so with --group."
        )
        yield Finding("copies", message)
