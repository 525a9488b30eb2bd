"""One concept's leakage and verdict, as `audit`, `fit` and `compare` all measure it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kram_cli import splits
from kram_cli.concepts import Concept
from kram_cli.criteria import Criteria
from kram_cli.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.measure import findings, side_knowledge
from kram_cli.measure.leakage import measure_leakage
from kram_cli.measure.learning_curve import FURTHER
from kram_cli.measure.results import Finding, Leakage, Point
from kram_cli.measure.simulation import Simulation
from kram_cli.measure.verdict import worst

_SIMULATION_TEST_ROWS = 3000


def judge(
    z: np.ndarray,
    rows: Dataset,
    concept: Concept,
    criteria: Criteria,
    *,
    copies: np.ndarray | None,
    pooling: bool = True,
    **probing: Any,
) -> Leakage:
    """One concept in z, against every attacker that the criteria name.

    `pooling` adds the pooled figure where it does not gate. `probing` is for `measure_leakage`.
    """
    groups, limit = rows.together, criteria.limit_of(concept.name)
    probing = {"attacker_labels": criteria.attacker_labels} | probing
    whole = criteria.pooled or bool(rows.by)
    found = measure_leakage(
        z, concept, groups=groups, copies=copies, limit=limit, every_fold=whole, **probing
    )
    how = {k: v for k, v in probing.items() if k in ("seed", "device", "attempts")}
    if rows.groups is not None and (pooling or criteria.pooled):
        found = side_knowledge.with_pooling(found, z, concept, rows.groups, criteria.pooled, **how)
    if rows.by:
        found = side_knowledge.with_subgroups(found, z, concept, rows.by, groups, copies, **how)
    more = [Finding("doubtful-input", doubt, blocks_pass=True) for doubt in rows.blocking_warnings]
    verdict = worst([found.verdict, "inconclusive"]) if more else found.verdict
    if verdict == "pass" and found.projected and not probing["attacker_labels"]:
        more += findings.more_labels(found.leakage, found.projected, limit)
    return replace(found, verdict=verdict, findings=(*found.findings, *more))


def simulated_attack(
    rows: Dataset,
    original: np.ndarray | None,
    eraser: Eraser | None,
    criteria: Criteria,
    seed: int,
    device: str,
    concept: Concept,
) -> Sequence[Point]:
    """Some rows are the test, and the attacker's extra labels are made from the others."""
    given = int(concept.labelled.sum())
    labels = criteria.attacker_labels or FURTHER * given
    if original is None or labels <= given or (eraser is None and given == len(rows)):
        return ()
    units = splits.units(original, rows.together)
    share = min(0.4, _SIMULATION_TEST_ROWS / max(given, 1))
    held = replace(rows, vectors=original, concepts=(concept,)).held_out(share, seed)
    simulation = Simulation.of(
        original[~held], concept.take(~held), concept.take(held), units[held], labels,
        mixing=eraser is not None, seed=seed, device=device,
    )  # fmt: skip
    erase = partial(eraser.transform, device=device) if eraser else None
    return (
        simulation.attack(rows.vectors[~held].__getitem__, rows.vectors[held], erase)
        if simulation
        else ()
    )
