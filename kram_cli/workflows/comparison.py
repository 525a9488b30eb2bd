"""Every method on one split of one data set, each audited alike."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.criteria import Criteria
from kram_cli.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import METHODS, resolve_settings
from kram_cli.errors import KramError
from kram_cli.measure.bound import Bound
from kram_cli.measure.fairness import GAPS
from kram_cli.measure.metrics import METRICS
from kram_cli.measure.results import Point
from kram_cli.measure.retrieval import Retrieval, check_matches
from kram_cli.measure.tasks import measure_task
from kram_cli.runtime import Progress, no_progress
from kram_cli.workflows.certification import Certifier
from kram_cli.workflows.fit_options import BOUND_LIMIT
from kram_cli.workflows.held_out import HeldOutCheck
from kram_cli.workflows.trainer import Trainer

ORIGINAL = "original"
STRENGTHS = (0.25, 0.5, 0.75, 1.0)
HOLDOUT = 0.5
_FEWEST_ROWS = 100
FIGURES = {"bound": "Bound", "ndcg": "nDCG", "hit": "Hit"}
FIGURES |= {key: each.title for key, each in METRICS.items()} | {"task": "Task"}
FIGURES |= {key: gap.title for key, gap in GAPS.items()}


@dataclass(frozen=True)
class Entry:
    """One method's figures, averaged over the seeds. With several concepts, the leakiest's."""

    method: str
    strength: float | None = None
    leakage: float | None = None
    interval: tuple[float, float] | None = None
    projected: Point | None = None
    figures: dict[str, float] = field(default_factory=dict)
    """Those of FIGURES that apply."""
    retrieval: Retrieval | None = None
    """In full, for the first seed."""
    cells: int | None = None
    seconds: float | None = None
    spread: dict[str, float] = field(default_factory=dict)
    """Standard deviations over the seeds, where there are several."""
    unbeaten: bool = False
    error: str | None = None

    @property
    def kept(self) -> float:
        """What the user is after: retrieval where matches are known, or else the old neighbours."""
        return self.figures.get("ndcg", self.figures.get("a10", 0))


@dataclass(frozen=True)
class Comparison:
    training_rows: int
    held_out_rows: int
    attacker_labels: int | None
    entries: tuple[Entry, ...]
    """The untouched rows first."""

    def risk(self, entry: Entry) -> float:
        """The leakage to the attacker that the user named."""
        named = entry.projected if self.attacker_labels else None
        return named.leakage if named else entry.leakage or 0

    @property
    def suggested(self) -> Entry | None:
        """The unbeaten method nearest to no leakage with the most that any keeps."""
        start, most = max(self.risk(self.entries[0]), 0.05), max(e.kept for e in self.entries)

        def distance(entry: Entry) -> float:
            return np.hypot(2 * self.risk(entry) / start, 1 - entry.kept / (most or 1))

        return min((e for e in self.entries[1:] if e.unbeaten), key=distance, default=None)


def compare(
    rows: Dataset,
    methods: Sequence[str],
    *,
    task: Concept | None = None,
    attacker_labels: int | None = None,
    seeds: int = 1,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = no_progress,
) -> Comparison:
    """The rows' tasks and matches go to the methods that can use them. `task` is scored."""
    rows = rows.with_records()
    held = rows.held_out(HOLDOUT, seed)
    if min(concept.labelled[held].sum() for concept in rows.concepts) < _FEWEST_ROWS * HOLDOUT:
        raise KramError(
            f"Comparing methods needs at least {_FEWEST_ROWS} labelled rows, in enough groups to "
            "hold some out. Label more rows."
        )
    if rows.matches is not None:
        check_matches(rows.matches[held])
    criteria = Criteria.of(None, attacker_labels, default=BOUND_LIMIT)
    check = HeldOutCheck(rows.take(~held), rows.take(held), criteria, seed, device, no_progress)
    task = task and task.take(held)
    choices = [(m, s) for m in methods for s in (STRENGTHS if METHODS[m].has_strength else [None])]
    entries = [Entry(ORIGINAL, **_average([_measure(None, check, task) | {"seconds": 0.0}]))]
    for index, (method, strength) in enumerate(choices):
        runs, done = [], index / len(choices)
        try:
            for offset in range(seeds):
                progress(f"{method}: Fitting", done + offset / seeds / len(choices))
                started = time.perf_counter()
                eraser, bounds = _fit(check, rows, held, method, strength, seed + offset)
                seconds = time.perf_counter() - started
                runs.append(_measure(eraser, check, task, bounds) | {"seconds": seconds})
            entries.append(Entry(method, strength, **_average(runs)))
        except Exception as error:  # one method's fault must not lose the others' results
            said = str(error) if isinstance(error, KramError) else repr(error)
            entries.append(Entry(method, strength, error=said))
    if all(entry.error for entry in entries[1:]):
        raise KramError(f"No method could be fitted. {entries[1].method}: {entries[1].error}")
    if rows.matches is not None:
        entries[1:] = sorted(entries[1:], key=lambda entry: -entry.kept)
    result = Comparison(len(check.train), len(check.held), attacker_labels, tuple(entries))
    return replace(result, entries=tuple(_mark_unbeaten(result)))


def _fit(
    check: HeldOutCheck,
    rows: Dataset,
    held: np.ndarray,
    name: str,
    strength: float | None,
    seed: int,
) -> tuple[Eraser, dict[str, Bound] | None]:
    train, method = check.train, METHODS[name]
    if "preserve" not in method.supports:
        train = replace(train, tasks=())
    if "match" not in method.supports:
        train = replace(train, groups=train.together, matches=None)
    settings = resolve_settings(name, {"strength": strength})
    trainer = Trainer(train, name, settings, seed=seed, device=check.device, progress=no_progress)
    if not method.has_bound:
        return trainer.eraser(), None
    found = Certifier(trainer.at_cells, rows, held, check.criteria, seed, check.device).most()
    return found.eraser, found.bounds


def _measure(
    eraser: Eraser | None,
    check: HeldOutCheck,
    task: Concept | None,
    bounds: dict[str, Bound] | None = None,
) -> dict[str, Any]:
    held, z = (
        check.held,
        eraser.transform(check.held.vectors, check.device) if eraser else check.held.vectors,
    )
    if eraser and bounds:
        leakages = check.of_cells(eraser, bounds)
    else:
        leakages = check.leakages(eraser, quick=True, pooling=False)
    if unmeasured := [found.name for found in leakages if not found.tested_rows]:
        raise KramError(
            f"Too few independent rows of {unmeasured[0]!r} are held out to measure its leakage. "
            "Label more rows or groups."
        )
    closing = [found.at(check.input_labels(i)) for i, found in enumerate(leakages)]
    worst = max(closing, key=lambda point: point.leakage)
    further = [found.at(check.most_labels(i)) for i, found in enumerate(leakages)]
    figures: dict[str, Any] = {"leakage": worst.leakage, "interval": worst.interval}
    figures["projected"] = max(further, key=lambda point: point.leakage)
    figures |= {key: metric.measure(held.vectors, z, check.seed) for key, metric in METRICS.items()}
    if eraser and bounds:
        figures |= {
            "bound": max(b.leakage for b in bounds.values()),
            "cells": eraser.info["settings"]["cells"],
        }
    if found := check.retrieval(z, before=False):
        figures |= {"retrieval": found, "ndcg": found.ndcg, "hit": found.hit}
    if task:
        result = measure_task(z, task, held.concepts, groups=held.together, **check.how)
        figures["task"] = result.score
        for gap in GAPS:
            if known := [v for each in result.fairness if (v := getattr(each, gap)) is not None]:
                figures[gap] = max(known)
    return figures


def _average(runs: list[dict[str, Any]]) -> dict[str, Any]:
    def cover(intervals: list[tuple[float, float]]) -> tuple[float, float]:
        return min(low for low, _ in intervals), max(high for _, high in intervals)

    numbers = [key for key in ("leakage", "seconds", *FIGURES) if all(key in run for run in runs)]
    columns = {key: np.array([run[key] for run in runs], float) for key in numbers}
    means = {key: type(runs[0][key])(values.mean()) for key, values in columns.items()}
    means |= {"bound": float(columns["bound"].max())} if "bound" in means else {}
    points = [run["projected"] for run in runs]
    further = (
        float(np.mean([point.leakage for point in points])),
        cover([p.interval for p in points]),
    )
    return {
        "leakage": means.pop("leakage"),
        "interval": cover([run["interval"] for run in runs]),
        "projected": Point(points[0].labels, *further),
        "seconds": means.pop("seconds"),
        "figures": means,
        "spread": {k: float(values.std(ddof=1)) for k, values in columns.items() if len(runs) > 1},
    } | {key: runs[0].get(key) for key in ("retrieval", "cells")}


def _mark_unbeaten(result: Comparison) -> Iterator[Entry]:
    def merits(entry: Entry) -> np.ndarray:
        return np.array([-result.risk(entry), entry.kept, entry.figures.get("task", 0)])

    every = np.array([merits(entry) for entry in result.entries if not entry.error])
    for entry in result.entries:
        beaten = ((every >= merits(entry)).all(1) & (every > merits(entry)).any(1)).any()
        yield replace(entry, unbeaten=not (beaten or entry.error))
