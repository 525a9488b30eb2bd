"""Measuring erasers on the rows that were held out from their training."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from kram_cli.core.criteria import Criteria
from kram_cli.core.errors import KramError
from kram_cli.core.runtime import Progress
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.measure import probes
from kram_cli.measure.bound import Bound
from kram_cli.measure.judging import judge
from kram_cli.measure.leakage import measure_leakage
from kram_cli.measure.learning_curve import FURTHER
from kram_cli.measure.neighbours import align
from kram_cli.measure.plain_data import plain_data
from kram_cli.measure.results import Leakage, Point
from kram_cli.measure.retrieval import Retrieval, has_partner, retrieval
from kram_cli.measure.search import Search
from kram_cli.measure.simulation import Simulation
from kram_cli.measure.space import VectorSpace
from kram_cli.measure.tasks import measure_task

_NEIGHBOURS = 10
_BEFORE = (probes.LINEAR, probes.WHITENED_LINEAR, probes.QUICK_MLP)
"""Enough for raw rows, in which a concept is easy to read."""


@dataclass(frozen=True, eq=False)
class HeldOutCheck:
    """The attacker has as many labels as the whole input, or more if the criteria say so."""

    train: Dataset
    held: Dataset
    criteria: Criteria
    seed: int
    device: str
    progress: Progress

    def input_labels(self, index: int) -> int:
        return sum(int(rows.concepts[index].labelled.sum()) for rows in (self.train, self.held))

    def most_labels(self, index: int) -> int:
        return self.criteria.attacker_labels or FURTHER * self.input_labels(index)

    @cached_property
    def how(self) -> dict[str, Any]:
        return {"seed": self.seed, "device": self.device}

    def leakages(
        self, eraser: Eraser | None, *, simulate: bool = True, attempts: int = 1, **probing: Any
    ) -> list[Leakage]:
        """Of the untouched rows, if there is no eraser. `probing` is for `judge`."""
        z = eraser.transform(self.held.vectors, self.device) if eraser else self.held.vectors
        found = []
        for index, concept in enumerate(self.held.concepts):
            labels = max(self.criteria.attacker_labels or 0, self.input_labels(index))
            points = self._simulated(eraser, z, index, attempts) if eraser and simulate else []
            more: dict = {"attacker_labels": labels, "simulated": points, "attempts": attempts}
            more |= self.how | probing | {"progress": self.progress, "every_class": True}
            found.append(judge(z, self.held, concept, self.criteria, **more))
        return found

    def of_cells(self, eraser: Eraser, bounds: dict[str, Bound]) -> list[Leakage]:
        """With few distinct rows, the table probe is the best there is."""
        only = [probes.WHITENED_LINEAR]
        return self.leakages(eraser, simulate=False, only=only, careful=True, bounds=bounds)

    @cached_property
    def _simulations(self) -> list[Simulation | None]:
        units = self.held.units
        # Mixtures take a third of a fit's time, and count only beyond the input's own labels.
        how: dict = self.how | {
            "mixing": self.criteria.stated or bool(self.criteria.attacker_labels)
        }
        return [
            Simulation.of(
                self.train.vectors, known, self.held.concepts[i], units, self.most_labels(i), **how
            )
            for i, known in enumerate(self.train.concepts)
        ]

    def _simulated(self, eraser: Eraser, z: np.ndarray, index: int, attempts: int) -> list[Point]:
        self.progress("Simulating the attacker", 0)
        if not (simulation := self._simulations[index]):
            return []
        erase, labels = partial(eraser.transform, device=self.device), self.input_labels(index)
        return simulation.attack(
            lambda rows: erase(self.train.vectors[rows]), z, erase, labels, attempts
        )

    def retrieval(self, z: np.ndarray, before: bool = True) -> Retrieval | None:
        held = self.held
        if held.matches is None or not has_partner(held.matches).any():
            return None
        raw = VectorSpace.of(held.vectors) if before else None
        return retrieval(VectorSpace.of(z), held.matches, held.concepts, before=raw, seed=self.seed)

    def figures(self, eraser: Eraser, after: list[Leakage], gated: bool) -> dict[str, Any] | None:
        """As the model file records them. None where the rows are too few to measure."""
        held = self.held
        if len(held) <= _NEIGHBOURS or not any(found.tested_rows for found in after):
            return None
        z = eraser.transform(held.vectors, self.device)
        search = Search(VectorSpace.of(held.vectors), concepts=held.concepts, seed=self.seed)
        tasks = [
            {"name": t.name, "before": self._score(held.vectors, t), "score": self._score(z, t)}
            for t in held.tasks
        ]
        return {
            "rows": len(held),
            "max_leakage": self.criteria.limit if gated else None,
            "a10": align(held.vectors, z, [_NEIGHBOURS], seed=self.seed).scores[0].score,
            "search": plain_data(search.of(VectorSpace.of(z), eraser.transform)),
            "concepts": [self._concept(i, found, gated) for i, found in enumerate(after)],
            "tasks": tasks,
            "retrieval": plain_data(self.retrieval(z)),
        }

    def _concept(self, index: int, found: Leakage, gated: bool) -> dict[str, Any]:
        held, labels = self.held, self.input_labels(index)
        how: dict = self.how | {"groups": held.together, "records": held.records, "quick": True}
        before = measure_leakage(held.vectors, held.concepts[index], only=_BEFORE, **how)
        closing = found.at(labels)
        figures: dict[str, Any] = {
            "leakage": closing.leakage if found.tested_rows else None,
            "interval": closing.interval,
            "labels": labels,
            "limit": found.limit if gated else None,
            "projected": found.at(self.most_labels(index)),
        }
        same = "name", "attacker_labels", "curve", "pooled", "by", "bound", "exposure"
        figures |= {key: getattr(found, key) for key in (*same, "split_bound", "question")}
        figures["parts"] = found.parts and [_part(part, labels) for part in found.parts]
        return plain_data(figures) | {"before": before.leakage if before.tested_rows else None}

    def _score(self, x: np.ndarray, task: Concept) -> float | None:
        try:
            how = self.how | {"groups": self.held.together, "records": self.held.records}
            return measure_task(x, task, (), **how).score
        except KramError:  # a vector, or too few labels: it was preserved but has no single score
            return None


def _part(found: Leakage, labels: int) -> dict[str, Any]:
    point = found.at(labels)
    figures = {"name": found.name, "leakage": point.leakage, "interval": point.interval}
    return figures | {"bound": found.bound, "question": found.question}
