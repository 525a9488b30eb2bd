"""Every method on one split of one data set, each audited alike."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kram_cli.erasers.methods import METHODS, resolve_settings
from kram_cli.errors import KramError
from kram_cli.measure.fairness import GAPS
from kram_cli.measure.leakage import measure_leakage
from kram_cli.measure.metrics import METRICS
from kram_cli.measure.tasks import measure_task
from kram_cli.runtime import Progress, no_progress
from kram_cli.splits import units
from kram_cli.workflows.labelled_rows import LabelledRows
from kram_cli.workflows.trainer import Trainer

ORIGINAL = "original"
STRENGTHS = (0.25, 0.5, 0.75, 1.0)
HOLDOUT = 0.4
_FEWEST_ROWS = 100
FIGURES = {key: each.title for key, each in METRICS.items()} | {"task": "Task"}
FIGURES |= {key: gap.title for key, gap in GAPS.items() if key != "tpr_gap"}


@dataclass(frozen=True)
class Entry:
    """One method's figures, averaged over the seeds. With several concepts, the leakiest's."""

    method: str
    strength: float | None = None
    leakage: float | None = None
    interval: tuple[float, float] | None = None
    figures: dict[str, float] = field(default_factory=dict)
    """Those of FIGURES that apply."""
    seconds: float | None = None
    spread: dict[str, float] = field(default_factory=dict)
    """Standard deviations over the seeds, where there are several."""
    unbeaten: bool = False
    error: str | None = None

    @property
    def merits(self) -> np.ndarray:
        """Higher is better in each."""
        return np.array([-(self.leakage or 0), *(self.figures.get(k, 0) for k in ("a10", "task"))])


@dataclass(frozen=True)
class Comparison:
    training_rows: int
    held_out_rows: int
    entries: tuple[Entry, ...]
    """The untouched rows first."""

    @property
    def suggested(self) -> Entry | None:
        """The unbeaten method nearest to no leakage with every neighbour kept."""
        start = max(self.entries[0].leakage or 0, 0.05)

        def distance(entry: Entry) -> float:
            return np.hypot(2 * max(entry.leakage or 0, 0) / start, 1 - entry.figures["a10"])

        return min((e for e in self.entries[1:] if e.unbeaten), key=distance, default=None)


def compare(
    sample: LabelledRows,
    methods: Sequence[str],
    *,
    seeds: int = 1,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = no_progress,
) -> Comparison:
    """`sample` has at most one task, which is scored and not preserved."""
    train, held = sample.split(HOLDOUT, seed)
    if min(concept.labelled.sum() for concept in held.concepts) < _FEWEST_ROWS * HOLDOUT:
        raise KramError(
            f"Comparing methods needs at least {_FEWEST_ROWS} labelled rows, in enough groups to "
            "hold some out. Label more rows."
        )
    train = replace(train, tasks=())
    choices = [(m, s) for m in methods for s in (STRENGTHS if METHODS[m].has_strength else [None])]
    entries = [Entry(ORIGINAL, **_average([_measure(held.x, held, seed, device) | {"seconds": 0}]))]
    for index, (method, strength) in enumerate(choices):

        def run(offset: int, index: int = index) -> dict[str, Any]:
            method, strength = choices[index]
            done = (index + offset / seeds) / len(choices)
            started = time.perf_counter()
            eraser = Trainer(
                train,
                method,
                resolve_settings(method, {"strength": strength}),
                seed=seed + offset,
                device=device,
                progress=lambda step, _: progress(f"{method}: {step}", done),
            ).eraser()
            seconds = time.perf_counter() - started
            progress(f"{method}: Auditing", done)
            erased = eraser.transform(held.x, device)
            return _measure(erased, held, seed, device) | {"seconds": seconds}

        try:
            entries.append(Entry(method, strength, **_average(list(map(run, range(seeds))))))
        except Exception as error:  # one method's fault must not lose the others' results
            said = str(error) if isinstance(error, KramError) else repr(error)
            entries.append(Entry(method, strength, error=said))
    if all(entry.error for entry in entries[1:]):
        raise KramError(f"No method could be fitted. {entries[1].method}: {entries[1].error}")
    return Comparison(len(train), len(held), tuple(_mark_unbeaten(entries)))


def _measure(z: np.ndarray, held: LabelledRows, seed: int, device: str) -> dict[str, Any]:
    shared: dict[str, Any] = {"groups": units(held.x, held.groups), "seed": seed, "device": device}
    leakages = [measure_leakage(z, concept, quick=True, **shared) for concept in held.concepts]
    if unmeasured := [found.name for found in leakages if not found.tested_rows]:
        raise KramError(
            f"Too few independent rows of {unmeasured[0]!r} are held out to measure its leakage. "
            "Label more rows or groups."
        )
    worst = max(leakages, key=lambda found: found.leakage)
    figures: dict[str, Any] = {"leakage": worst.leakage, "interval": worst.interval}
    figures |= {key: metric.measure(held.x, z, seed) for key, metric in METRICS.items()}
    for task in held.tasks:
        result = measure_task(z, task, held.concepts, **shared)
        figures["task"] = result.score
        for gap in GAPS.keys() & FIGURES:
            if known := [v for each in result.fairness if (v := getattr(each, gap)) is not None]:
                figures[gap] = max(known)
    return figures


def _average(runs: list[dict[str, Any]]) -> dict[str, Any]:
    columns = {name: np.array([run[name] for run in runs], float) for name in runs[0]}
    intervals = columns.pop("interval")
    means = {name: type(runs[0][name])(values.mean()) for name, values in columns.items()}
    return {
        "leakage": means.pop("leakage"),
        "interval": (float(intervals[:, 0].min()), float(intervals[:, 1].max())),
        "seconds": means.pop("seconds"),
        "figures": means,
        "spread": {k: float(values.std(ddof=1)) for k, values in columns.items() if len(runs) > 1},
    }


def _mark_unbeaten(entries: list[Entry]) -> Iterator[Entry]:
    merits = np.array([entry.merits for entry in entries if not entry.error])
    for entry in entries:
        beaten = ((merits >= entry.merits).all(1) & (merits > entry.merits).any(1)).any()
        yield replace(entry, unbeaten=not (beaten or entry.error))
