"""How much of a concept can be recovered from rows, with an interval and a verdict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.errors import KramError
from kram_cli.limits import MAX_FIT_WIDTH
from kram_cli.measure import findings, probes, search, splits
from kram_cli.measure.evidence import Evidence
from kram_cli.measure.interval import decide, round_up, rows_to_decide
from kram_cli.measure.panel import FOLDS, Panel
from kram_cli.measure.results import Leakage
from kram_cli.measure.targets import Classes, Numbers, Target, shuffled
from kram_cli.measure.views import Views
from kram_cli.rowhash import row_hashes
from kram_cli.runtime import Progress, no_progress, resolve_device

FEWEST_UNITS = 20
"""With fewer independent rows than this, no probe is trained."""
_ENOUGH_TESTED = {False: 3000, True: 2000}
"""Test rows after which the full panel, or the quick one, may leave the other folds unused."""


def measure_leakage(
    x: np.ndarray,
    concept: Concept,
    *,
    groups: np.ndarray | None = None,
    limit: float = 0.05,
    seed: int = 0,
    device: str = "cpu",
    quick: bool = False,
    task_predictions: np.ndarray | None = None,
    progress: Progress = no_progress,
) -> Leakage:
    """Probe (n, d) rows for a concept. `quick` uses a smaller panel, and fewer test rows."""
    check_audit(x, [concept], limit)
    if not quick:
        search.start()
    copies = splits.numbered(row_hashes(x))
    units = splits.link(copies, groups)
    usable = usable_rows(concept, units)
    counts = class_counts(concept)
    rare = tuple(sorted(set(counts or ()) - set(class_counts(concept.take(usable)) or ())))
    result = Leakage(
        concept.name, concept.kind, "inconclusive", 0.0, (0.0, 1.0),
        rows=len(x), labelled_rows=int(concept.labelled.sum()), classes=counts,
    )  # fmt: skip
    target = make_target(concept.take(usable), units[usable])
    if target is None:
        finding = findings.too_few(result.labelled_rows, len(np.unique(units[concept.labelled])))
        # Enough to tell two balanced classes, or a number, from chance.
        needed = 20 / max(limit, 0.005) ** (2 if concept.categorical else 1)
        needed = max(needed, 2 * result.labelled_rows, 2 * FOLDS * len(counts or ()))
        return replace(result, rows_needed=round_up(needed), findings=(finding,))

    rng = np.random.default_rng(seed)
    views = Views(
        x if len(usable) == len(x) else x[usable],
        None if task_predictions is None else task_predictions[usable],
    )
    folds = splits.deal(units[usable], target.strata, FOLDS, rng)
    panel = Panel(
        views, target, copies[usable], units[usable], folds, np.ones(len(usable), bool),
        rng, resolve_device(device),
    )  # fmt: skip
    chosen = (*(probes.QUICK if quick else probes.FULL), *[probes.TASK] * (views.task is not None))
    evidence = _gather(panel, chosen, limit, quick, concept.name, progress)

    leakage, (low, high) = evidence.best.leakage, evidence.interval
    if rare:  # the top allows that the classes which could not be probed are fully recoverable
        high = ((len(target.names) - 1) * high + len(rare)) / (len(target.names) + len(rare) - 1)
    found = [*findings.rare_classes(rare), *findings.about(evidence, limit)]
    if not quick:
        found += findings.near_duplicates(panel, grouped=groups is not None)
    verdict, needed = decide((low, high), limit), None
    if any(finding.blocks_pass for finding in found):
        verdict = "fail" if verdict == "fail" else "inconclusive"
    elif verdict == "inconclusive":
        needed = rows_to_decide(result.labelled_rows, leakage, (low, high), limit)
    return replace(
        result,
        verdict=verdict,
        leakage=leakage,
        interval=(low, high),
        tested_rows=len(evidence.tested.rows),
        rows_needed=needed,
        best_probe=evidence.best.name,
        probes=evidence.readings,
        control=None if quick else _control(panel, evidence.folds).best,
        worst=evidence.worst,
        auc=evidence.auc,
        findings=tuple(found),
    )


def check_audit(x: np.ndarray, concepts: Sequence[Concept], limit: float = 0.05) -> None:
    if not 0 <= limit <= 1:
        raise KramError(f"The leakage limit is {limit}. Give a number from 0 to 1.")
    if x.shape[1] > MAX_FIT_WIDTH:
        raise KramError(
            f"The vectors have width {x.shape[1]:,} and an audit's limit is {MAX_FIT_WIDTH:,}. "
            "Reduce them to their leading principal components."
        )
    for concept in concepts:
        if len(concept) != len(x):
            raise KramError(
                f"{concept.name!r} has {len(concept):,} values for {len(x):,} rows. "
                "Give one for each row, with None or NaN where it is unknown."
            )


def class_counts(concept: Concept) -> dict[str, int] | None:
    """The rows of each class that has any, most first."""
    if not concept.categorical:
        return None
    counts = np.bincount(concept.values[concept.labelled], minlength=len(concept.levels))
    order = np.argsort(-counts, kind="stable")
    return {concept.levels[i]: int(counts[i]) for i in order if counts[i]}


def usable_rows(concept: Concept, units: np.ndarray) -> np.ndarray:
    """The labelled rows, without those of a class too rare to appear in every fold."""
    rows = np.flatnonzero(concept.labelled)
    if not concept.categorical:
        return rows
    codes, count = concept.values[rows], len(concept.levels)
    cells = np.unique(units[rows].astype(np.int64) * count + codes)
    return rows[np.bincount(cells % count, minlength=count)[codes] >= FOLDS]


def make_target(concept: Concept, units: np.ndarray, *, bins: bool = True) -> Target | None:
    """What to predict of fully labelled rows; None where there is too little to learn from."""
    if len(np.unique(units)) < FEWEST_UNITS or (concept.values == concept.values[0]).all():
        return None
    if not concept.categorical:
        return Numbers.of(concept, bins=bins)
    present, codes = np.unique(concept.values, return_inverse=True)
    return Classes(codes, tuple(concept.levels[i] for i in present))


def _gather(
    panel: Panel,
    chosen: Sequence[probes.Probe],
    limit: float,
    quick: bool,
    name: str = "",
    progress: Progress = no_progress,
    folds: int = FOLDS,
) -> Evidence:
    """Test fold after fold, until the rest could hardly change the verdict."""
    guesses, margins = defaultdict(list), defaultdict(list)
    for index in range(folds):

        def starting(probe: probes.Probe, index: int = index) -> None:
            share = (index + chosen.index(probe) / len(chosen)) / folds
            progress(f"Probing for {name}: {probe.name}", share)

        for probe, predictions in panel.predict(panel.fold(index), chosen, starting):
            guesses[probe].append(panel.target.guesses(predictions))
            if panel.target.categorical and predictions.shape[1] == 2:
                margins[probe].append(predictions[:, 1] - predictions[:, 0])
        evidence = Evidence.pool(panel, guesses, margins)
        enough = len(evidence.tested.rows) >= _ENOUGH_TESTED[quick]
        if enough and (quick or evidence.far_from(limit)):
            break
    return evidence


def _control(panel: Panel, folds: int) -> Evidence:
    control = replace(panel, target=shuffled(panel.target, panel.rng))
    return _gather(control, probes.CONTROL, 0, quick=True, folds=folds)
