"""One concept's leakage and verdict, as `audit`, `fit` and `compare` all measure it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kram_cli.core.criteria import Criteria
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.measure import findings, probes, side_knowledge
from kram_cli.measure.bound import Bound
from kram_cli.measure.leakage import measure_leakage
from kram_cli.measure.learning_curve import FURTHER
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.results import Finding, Leakage, Point
from kram_cli.measure.simulation import Simulation
from kram_cli.measure.verdict import worst

_SIMULATION_TEST_ROWS = 3000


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
    """Estimate what `judge` would find. Return None if the labelled rows are too few."""
    found = measure_leakage(
        z,
        concept,
        groups=rows.together,
        records=rows.records,
        attacker_labels=options.attacker_labels,
        every_fold=True,
        seed=options.seed,
        device=options.device,
        only=probes.CONTROL,
    )
    if not found.probes:
        return None
    blend = next(probe for probe in found.probes if probe.name == "blend")
    error = (blend.interval[1] - blend.interval[0]) / 4
    gain = found.at(found.attacker_labels).leakage - found.leakage
    return QuickEstimate(blend.leakage, error, blend.leakage + gain, 1.5 * error)


def judge(
    z: np.ndarray,
    rows: Dataset,
    concept: Concept,
    criteria: Criteria,
    options: JudgeOptions | None = None,
    *,
    bounds: Mapping[str, Bound] | None = None,
    simulated: Sequence[Point] = (),
    **probing: Any,
) -> Leakage:
    """Judge one concept in z, and each of its parts, against every attacker that counts."""
    if options:
        probing |= {
            "seed": options.seed,
            "device": options.device,
            "progress": options.progress,
            "attempts": options.attempts,
            "attacker_labels": options.attacker_labels or criteria.attacker_labels,
            "quick": options.effort == "quick",
            "every_class": options.every_class,
        }
    results = []
    for each, limit in criteria.with_parts(concept):
        probing["bound"] = bounds[each.name] if bounds else None
        probing["simulated"] = simulated if each is concept else ()
        results.append(_judge_one(z, rows, each, limit, criteria, **probing))
    whole, *parts = results
    verdict = worst([each.verdict for each in results])
    return replace(whole, parts=tuple(parts) or None, verdict=verdict)


def _judge_one(
    z: np.ndarray,
    rows: Dataset,
    concept: Concept,
    limit: float,
    criteria: Criteria,
    *,
    pooling: bool = True,
    **probing: Any,
) -> Leakage:
    groups, records = rows.together, rows.records
    probing = {"attacker_labels": criteria.attacker_labels} | probing
    whole = criteria.pooled or bool(rows.by)
    found = measure_leakage(
        z, concept, groups=groups, records=records, limit=limit, every_fold=whole, **probing
    )
    how = {k: v for k, v in probing.items() if k in ("seed", "device", "attempts")}
    if rows.groups is not None and (pooling or criteria.pooled):
        found = side_knowledge.with_pooling(found, z, concept, rows.groups, criteria.pooled, **how)
    if rows.by:
        found = side_knowledge.with_subgroups(found, z, concept, rows.by, groups, records, **how)
    more = [Finding("doubtful-input", text, blocks_pass=True) for text in rows.blocking_warnings]
    verdict = worst([found.verdict, "inconclusive"]) if more else found.verdict
    if verdict == "pass" and found.projected and not probing["attacker_labels"]:
        more += findings.more_labels(found.leakage, found.projected, limit)
    return replace(found, verdict=verdict, findings=(*found.findings, *more))


def simulated_attack(
    rows: Dataset,
    concept: Concept,
    eraser: Any,
    criteria: Criteria,
    seed: int,
    device: str,
) -> Sequence[Point]:
    """Some rows are the test, and the attacker's extra labels are made from the others."""
    given, original = int(concept.labelled.sum()), rows.original
    labels = criteria.attacker_labels or FURTHER * given
    if original is None or labels <= given or (eraser is None and given == len(rows)):
        return ()
    share = min(0.4, _SIMULATION_TEST_ROWS / max(given, 1))
    held = replace(rows, concepts=(concept,)).held_out(share, seed)
    simulation = Simulation.of(
        original[~held], concept.take(~held), concept.take(held), rows.units[held], labels,
        mixing=eraser is not None, seed=seed, device=device,
    )  # fmt: skip
    if not simulation:
        return ()
    erase = partial(eraser.transform, device=device) if eraser else None
    return simulation.attack(rows.vectors[~held].__getitem__, rows.vectors[held], erase)
