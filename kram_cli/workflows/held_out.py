"""The check that closes a fit, on its held-out rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import KramError
from kram_cli.measure.leakage import measure_leakage
from kram_cli.measure.metrics import METRICS
from kram_cli.measure.results import Leakage
from kram_cli.measure.tasks import measure_task
from kram_cli.runtime import Progress
from kram_cli.splits import units
from kram_cli.workflows.gate import gentlest
from kram_cli.workflows.labelled_rows import LabelledRows
from kram_cli.workflows.trainer import Trainer

_NEIGHBOURS = 10


@dataclass(frozen=True)
class HeldOutCheck:
    held: LabelledRows
    limit: float | None
    seed: int
    device: str
    progress: Progress

    def run(self, trainer: Trainer) -> tuple[Eraser, list[Leakage]]:
        """The eraser and what it leaks; with a limit, the gentlest one that passes."""
        if self.limit is not None:
            return gentlest(trainer.at_strength, self.held, self._audit, self.limit, self.seed)
        eraser = trainer.eraser()
        return eraser, self._audit(eraser, self.held)

    def figures(self, eraser: Eraser, after: list[Leakage]) -> dict[str, Any] | None:
        """As the model file records them. None where the rows are too few to measure."""
        held = self.held
        if len(held) <= _NEIGHBOURS or not any(found.tested_rows for found in after):
            return None
        erased = eraser.transform(held.x, self.device)
        concepts = [
            {
                "name": found.name,
                "before": before.leakage if before.tested_rows else None,
                "leakage": found.leakage if found.tested_rows else None,
                "interval": list(found.interval),
            }
            for before, found in zip(self._leakages(held.x, held), after, strict=True)
        ]
        tasks = [
            {"name": t.name, "before": self._score(held.x, t), "score": self._score(erased, t)}
            for t in held.tasks
        ]
        kept = {"rows": len(held), "a10": METRICS["a10"].measure(held.x, erased, self.seed)}
        return kept | {"max_leakage": self.limit, "concepts": concepts, "tasks": tasks}

    def _audit(self, eraser: Eraser, rows: LabelledRows) -> list[Leakage]:
        return self._leakages(eraser.transform(rows.x, self.device), rows)

    def _leakages(self, x: np.ndarray, rows: LabelledRows) -> list[Leakage]:
        return [
            measure_leakage(
                x,
                concept,
                groups=units(rows.x, rows.groups),
                limit=0.05 if self.limit is None else self.limit,
                seed=self.seed,
                device=self.device,
                quick=self.limit is None,
                progress=self.progress,
            )
            for concept in rows.concepts
        ]

    def _score(self, x: np.ndarray, task: Concept) -> float | None:
        how = {"groups": self.held.groups, "seed": self.seed, "device": self.device}
        try:
            return measure_task(x, task, (), **how).score
        except KramError:  # a vector, or too few labels: it was preserved but has no single score
            return None
