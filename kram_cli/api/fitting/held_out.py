"""Measuring erasers on the rows that were held out from their training."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kram_cli.api.fitting.options import FitOptions
from kram_cli.core.errors import KramError
from kram_cli.core.runtime import Progress, no_progress
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.measure.bound import Bound
from kram_cli.measure.judging import estimate_leakage, judge
from kram_cli.measure.leakage import FURTHER
from kram_cli.measure.neighbours import align
from kram_cli.measure.options import Effort, JudgeOptions
from kram_cli.measure.results import Leakage, plain_data
from kram_cli.measure.search import Retrieval, has_partner, retrieval
from kram_cli.measure.space import VectorSpace
from kram_cli.measure.tasks import measure_task
from kram_cli.measure.verdict import worst

_NEIGHBOURS = 10
_RAW_ROWS = (3000, 10_000)
"""The raw rows' leakage is measured on more rows if the first figure is not far above chance."""
_COPIED = (
    "name", "verdict", "attacker_labels", "rows_needed", "curve", "pooled", "by", "bound",
    "split_bound", "question", "findings",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class HeldOutCheck:
    """The attacker has as many labels as the whole input, or more if the criteria say so."""

    train: Dataset
    held: Dataset
    options: FitOptions
    progress: Progress = no_progress

    def input_labels(self, index: int) -> int:
        return sum(int(rows.concepts[index].labelled.sum()) for rows in (self.train, self.held))

    def most_labels(self, index: int) -> int:
        return self.options.criteria.attacker_labels or FURTHER * self.input_labels(index)

    def leakages(
        self,
        eraser: Eraser | None,
        effort: Effort = "verdict",
        attempts: int = 1,
        bounds: dict[str, Bound] | None = None,
    ) -> list[Leakage]:
        """Judge each concept in the erased rows, or in the raw ones if there is no eraser."""
        held = self.held
        z = eraser.transform(held.vectors, self.options.device) if eraser else held.vectors
        found = []
        for index, concept in enumerate(held.concepts):
            options = JudgeOptions(
                seed=self.options.seed,
                progress=self.progress,
                effort=effort,
                attempts=attempts,
                attacker_labels=self.input_labels(index),
                every_class=True,
            )
            found.append(judge(z, held, concept, self.options.criteria, options, bounds=bounds))
        return found

    def retrieval(self, z: np.ndarray, before: bool = True) -> Retrieval | None:
        held = self.held
        if held.matches is None or not has_partner(held.matches).any():
            return None
        raw = VectorSpace.of(held.vectors) if before else None
        return retrieval(
            VectorSpace.of(z), held.matches, held.concepts, before=raw, seed=self.options.seed
        )

    def figures(self, eraser: Eraser, after: list[Leakage]) -> dict[str, Any] | None:
        """Return the figures as the model file has them, or None if the rows are too few."""
        held = self.held
        if len(held) <= _NEIGHBOURS or not any(found.tested_rows for found in after):
            return None
        z = eraser.transform(held.vectors, self.options.device)
        tasks = [
            {"name": t.name, "before": self._score(held.vectors, t), "score": self._score(z, t)}
            for t in held.tasks
        ]
        return {
            "rows": len(held),
            "verdict": worst([found.verdict for found in after]),
            "max_leakage": max(found.limit for found in after) if self.options.gated else None,
            "a10": align(held.vectors, z, [_NEIGHBOURS], seed=self.options.seed).scores[0].score,
            "concepts": [self._concept(index, found) for index, found in enumerate(after)],
            "tasks": tasks,
            "retrieval": plain_data(self.retrieval(z)),
        }

    def _concept(self, index: int, found: Leakage) -> dict[str, Any]:
        labels = self.input_labels(index)
        options = JudgeOptions(self.options.seed, attacker_labels=labels)
        for count in _RAW_ROWS:
            raw = self.train.sample(count, self.options.seed)  # Raw rows need not be held out.
            before = estimate_leakage(raw.vectors, raw, raw.concepts[index], options)
            if count >= len(self.train) or (before and before.leakage > 4 * before.error):
                break
        closing = found.at(labels)
        figures = {
            "before": before and max(before.leakage, 0),
            "leakage": closing.leakage if found.tested_rows else None,
            "interval": closing.interval,
            "labels": labels,
            "limit": found.limit,
            "projected": found.at(self.most_labels(index)),
            "parts": found.parts and [_part(part, labels) for part in found.parts],
        }
        return plain_data(figures | {key: getattr(found, key) for key in _COPIED})

    def _score(self, x: np.ndarray, task: Concept) -> float | None:
        held = replace(self.held, concepts=())  # so that no fairness is measured
        try:
            result = measure_task(x, held, task, JudgeOptions(self.options.seed))
        except KramError:  # A vector has no single score, and too few labels give none.
            return None
        return result.score


def _part(found: Leakage, labels: int) -> dict[str, Any]:
    point = found.at(labels)
    figures = {"name": found.name, "leakage": point.leakage, "interval": point.interval}
    return figures | {"bound": found.bound, "question": found.question}
