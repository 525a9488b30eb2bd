"""How much of a concept can be recovered from rows, with an interval and a verdict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kram_cli import splits
from kram_cli.concepts import Concept
from kram_cli.errors import KramError
from kram_cli.limits import MAX_FIT_WIDTH
from kram_cli.measure import faiss_client, findings, probes
from kram_cli.measure.cross_validation import FOLDS, CrossValidation
from kram_cli.measure.probe_scores import ProbeScores
from kram_cli.measure.results import Leakage
from kram_cli.measure.targets import shuffled
from kram_cli.measure.verdict import decide, round_up, rows_to_decide, with_unprobed
from kram_cli.runtime import Progress, no_progress

_ENOUGH_TESTED = {False: 2500, True: 2000}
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
    only: Sequence[probes.Probe] = (),
    task_predictions: np.ndarray | None = None,
    progress: Progress = no_progress,
) -> Leakage:
    """Probe (n, d) rows for a concept.

    `quick` takes a smaller panel and fewer test rows, and `only` a panel of the caller's, which
    must hold the whitened linear probe. Both skip the control and the search for near-duplicates.
    """
    check_audit(x, [concept], limit)
    if thorough := not (quick or only):
        faiss_client.start()
    counts = class_counts(concept)
    result = Leakage(
        concept.name, concept.kind, "inconclusive", 0.0, (0.0, 1.0),
        rows=len(x), labelled_rows=int(concept.labelled.sum()), classes=counts,
    )  # fmt: skip
    cv = CrossValidation.of(
        x, concept, groups=groups, seed=seed, device=device, task=task_predictions
    )
    if cv is None:
        units = len(np.unique(splits.units(x, groups)[concept.labelled]))
        # Enough to tell two balanced classes, or a number, from chance.
        rows = 30 / max(limit, 0.005) ** (2 if concept.categorical else 1)
        rows = max(rows, 2 * result.labelled_rows, 2 * FOLDS * len(counts or ()))
        finding = findings.too_few(result.labelled_rows, units, counts)
        return replace(result, rows_needed=round_up(rows), findings=(finding,))
    chosen = [*(only or (probes.QUICK if quick else probes.FULL))]
    chosen += [] if task_predictions is None else [probes.TASK]
    scores = _gather(cv, chosen, limit, quick, concept.name, progress)

    leakage, probed = scores.best.leakage, set(cv.target.names)
    rare = [name for name in counts or () if name not in probed]
    low, high = with_unprobed(scores.interval, len(probed), len(rare))
    found = [*findings.rare_classes(rare), *findings.about(scores, limit)]
    if thorough:
        found += findings.near_duplicates(cv, grouped=groups is not None)
    blocked = any(finding.blocks_pass for finding in found)
    verdict, needed = decide((low, high), limit, blocked), None
    if verdict == "inconclusive" and not blocked:
        # Probes that fell below chance by luck leave a top that other rows would not repeat.
        noise = max(probe.interval[1] - probe.leakage for probe in scores.readings)
        reach = low, max(high, leakage + 1.5 * noise)
        needed = rows_to_decide(result.labelled_rows, leakage, reach, limit)
    return replace(
        result,
        verdict=verdict,
        leakage=leakage,
        interval=(low, high),
        tested_rows=len(scores.tested.rows),
        rows_needed=needed,
        best_probe=scores.best.name,
        probes=scores.readings,
        control=_control(cv, scores.folds).best if thorough else None,
        worst=scores.worst,
        auc=scores.auc,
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
        concept.check_rows(len(x))


def class_counts(concept: Concept) -> dict[str, int] | None:
    """The rows of each class that has any, most first."""
    if not concept.categorical:
        return None
    counts = np.bincount(concept.values[concept.labelled], minlength=len(concept.levels))
    order = np.argsort(-counts, kind="stable")
    return {concept.levels[i]: int(counts[i]) for i in order if counts[i]}


def _gather(
    cv: CrossValidation,
    chosen: Sequence[probes.Probe],
    limit: float,
    quick: bool,
    name: str = "",
    progress: Progress = no_progress,
    folds: int = FOLDS,
) -> ProbeScores:
    """Test fold after fold, until the rest could hardly change the verdict."""
    guesses, leanings = defaultdict(list), defaultdict(list)
    for index in range(folds):
        progress(f"Probing for {name}", index / folds)
        for probe, predictions in cv.predict(cv.fold(index), chosen):
            guesses[probe].append(cv.target.guesses(predictions))
            if cv.target.categorical and predictions.shape[1] == 2:
                leanings[probe].append(predictions[:, 1] - predictions[:, 0])
        scores = ProbeScores.pool(cv, guesses, leanings)
        enough = len(scores.tested.rows) >= _ENOUGH_TESTED[quick]
        if enough and (quick or scores.far_from(limit)):
            break
    return scores


def _control(cv: CrossValidation, folds: int) -> ProbeScores:
    control = replace(cv, target=shuffled(cv.target, cv.rng))
    return _gather(control, probes.CONTROL, 0, quick=True, folds=folds)
