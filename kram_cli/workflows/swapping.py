"""A whole swap: the classes, the permutation, the matching, and what is proved or measured."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.criteria import DEFAULT_LIMIT, Criteria
from kram_cli.dataset import Dataset
from kram_cli.errors import GateFailed, GateUndecided, KramError
from kram_cli.measure.plain_data import plain_data
from kram_cli.measure.search import Queries, Search
from kram_cli.measure.space import VectorSpace
from kram_cli.splits import combined, factorize
from kram_cli.swapping.classes import binnings, error_bound, predicted
from kram_cli.swapping.matching import Matched, Matching
from kram_cli.swapping.permutation import class_bound, number_bound, permuted
from kram_cli.swapping.warnings import order_warnings

_FEWEST_LABELS = 20
_FEW_OWN = 0.15
_SHARES = np.arange(1001) / 1000
_TASK_VARIANCE = 0.2
_STRATA = "The preserved columns and the shards alone"
_FEWER_STRATA = "Allow more leakage, preserve less, or write one file."


@dataclass(frozen=True)
class SwappedConcept:
    name: str
    labelled: int
    bound: float | None
    """What no attacker can exceed in expectation. None where nothing is proved."""
    bins: int | None
    own_vector: dict[str, float] | None
    """For each class, the share of its rows that keep their own vector."""
    leakage: float | None = None
    """Where nothing is proved, this and the next three are measured."""
    interval: tuple[float, float] | None = None
    pooled: Any = None
    error_bound: float | None = None

    @property
    def worst(self) -> tuple[float, tuple[float, float]]:
        """The leakage to the strongest attacker, with its interval."""
        if self.bound is not None:
            return self.bound, (0.0, self.bound)
        found = self.pooled or self
        return found.leakage or 0.0, found.interval or (0.0, 1.0)


@dataclass(frozen=True)
class Swap:
    rows: int
    own_vector: float
    search: SimpleNamespace
    concepts: tuple[SwappedConcept, ...]
    tasks: dict[str, float]
    """For each task, the share of rows whose vector comes from a row with the same value."""
    warnings: tuple[str, ...]
    vectors: np.ndarray | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return plain_data(self)


@dataclass(frozen=True, eq=False)
class Swapper:
    rows: Dataset
    """The labels of every row, whose vectors are not needed. `by` has the preserved columns."""
    space: VectorSpace
    shards: Sequence[tuple[int, Callable[[], np.ndarray]]]
    """For each set of rows that is swapped apart, in order: its size, and how to load it."""
    criteria: Criteria
    key: bytes = field(repr=False)
    run: Callable[[list[Matching]], list[Matched]] = lambda jobs: [job() for job in jobs]
    max_rows: int = 20_000
    """To train a predictor on, and to measure the leakage on."""
    seed: int = 0
    device: str = "cpu"

    def swap(self, queries: Queries | None = None) -> tuple[Swap, np.ndarray]:
        """The figures, and for each row the row whose vector it gets, which is a secret."""
        rows = self.rows
        self._check()
        labels = [self._classes(concept) for concept in rows.concepts]
        if self.criteria.stated and self._exposed:
            raise GateFailed(f"{self._exposed[0]}, so nothing was written. {_FEWER_STRATA}")
        alone = self._left_alone(labels)
        search = Search(self.space, queries, ids=rows.ids, concepts=rows.concepts, seed=self.seed)
        filled, trial = zip(*map(self._filled, rows.concepts, labels), strict=True)
        sources = measured = self._sources(filled, alone, self.key)
        if not all(concept.labelled.all() for concept in rows.concepts):
            measured = self._sources(trial, alone, f"not released {self.seed}".encode())
        own, concepts = sources == np.arange(len(rows)), []
        for concept, classes, tried in zip(rows.concepts, labels, trial, strict=True):
            found = _described(concept, classes, own)
            if self._proved(concept):
                concepts.append(replace(found, bound=self._bound(concept, classes, alone)))
            else:
                concepts.append(self._measured(found, concept, tried, measured))
        result = search.of_moved(sources.argsort())
        ceiling = search.ceiling(combined(filled), self._strata) * (1 - alone) + alone
        figures = SimpleNamespace(**vars(result.raw_queries), ceiling=ceiling, **vars(result))
        tasks = {name: float((t == t[sources]).mean()) for name, t in self._tasks.items()}
        warnings = tuple(self._warnings(labels, filled, own.mean()))
        swap = Swap(len(rows), float(own.mean()), figures, tuple(concepts), tasks, warnings)
        return swap, sources

    def _check(self) -> None:
        rows = self.rows
        self.criteria.check(rows.concepts, rows.groups is not None)
        if self.criteria.stated and rows.blocking_warnings:
            raise GateUndecided(f"Nothing was written. {rows.blocking_warnings[0]}")
        swapped = {column for concept in rows.concepts for column in concept.columns}
        for kept in (*rows.by, *rows.tasks):
            if swapped.intersection(kept.columns):
                raise KramError(f"{kept.name!r} is both to erase and to preserve. Choose one.")

    @cached_property
    def _strata(self) -> np.ndarray:
        shard = np.repeat(np.arange(len(self.shards)), [size for size, _ in self.shards])
        return combined([shard, *(column.values for column in self.rows.by)])

    @cached_property
    def _exposed(self) -> list[str]:
        """Without a limit, the questions that an audit's default one would not allow."""
        if not self._strata.any():
            return []
        from kram_cli.swapping.strata import exposed_question  # scipy is slow to import

        criteria = self.criteria if self.criteria.stated else Criteria()
        parts = (part for concept in self.rows.concepts for part in criteria.with_parts(concept))
        found = (exposed_question(concept, self._strata, limit) for concept, limit in parts)
        return [f"{_STRATA} {clause}" for clause in found if clause]

    @cached_property
    def _groups(self) -> np.ndarray | None:
        """Where rows are known to be one person's. An id that repeats shows that too."""
        groups, ids = self.rows.groups, self.rows.ids
        if groups is None and ids is not None and len({*ids} - {""}) < (ids != "").sum():
            groups = np.where(ids == "", -1 - np.arange(len(ids)), factorize(ids))
        if groups is None or len(np.unique(groups)) == len(groups):
            return None
        return factorize(groups)

    @cached_property
    def _tasks(self) -> dict[str, np.ndarray]:
        return {task.name: next(_binnings(task, _TASK_VARIANCE)) for task in self.rows.tasks}

    def _proved(self, concept: Concept) -> bool:
        return (
            not (self.rows.blocking_warnings or (~concept.labelled).any()) and self._groups is None
        )

    def _classes(self, concept: Concept) -> np.ndarray:
        """(n,) -1 for a row without a label. Numbers get the fewest bins that meet the limit."""
        limit = self.criteria.limit_of(concept.name) if self.criteria.stated else DEFAULT_LIMIT
        if not self._proved(concept):
            return next(_binnings(concept, max(limit, DEFAULT_LIMIT)))
        for classes in _binnings(concept, limit):
            if not (over := self.criteria.stated and self._over_limit(concept, classes, 0)):
                return classes
        raise GateFailed(f"{_STRATA} give {over}, so nothing was written. {_FEWER_STRATA}")

    def _bound(self, concept: Concept, classes: np.ndarray, alone: float) -> float:
        if concept.categorical:
            return class_bound(concept.values, self._strata, alone)
        return number_bound(concept.values, classes, self._strata, alone)

    def _over_limit(self, concept: Concept, classes: np.ndarray, alone: float) -> str | None:
        for each, limit in self.criteria.with_parts(concept):
            if (bound := self._bound(each, classes, alone)) > limit:
                return f"{each.name!r} a leakage of {bound:.3f}, over the limit of {limit:g}"
        return None

    def _left_alone(self, labels: list[np.ndarray]) -> float:
        """The largest share of the rows that the limits allow to be left out."""
        pairs = list(zip(self.rows.concepts, labels, strict=True))
        if not (self.criteria.stated and all(map(self._proved, self.rows.concepts))):
            return 0.0

        def too_many(alone: float) -> bool:
            return any(self._over_limit(concept, classes, alone) for concept, classes in pairs)

        return float(_SHARES[bisect_right(_SHARES, False, key=too_many) - 1])

    def _sample(self, concept: Concept) -> np.ndarray:
        """The indexes of some labelled rows, in whole groups."""
        draws = np.random.default_rng(self.seed).random(len(self.rows))
        order = (draws if self._groups is None else draws[self._groups]).argsort(kind="stable")
        return np.sort(order[concept.labelled[order]][: self.max_rows])

    def _dataset(self, concept: Concept, rows: np.ndarray, sources: np.ndarray) -> Dataset:
        groups = None if self._groups is None else self._groups[rows]
        return Dataset(self.space.gather(sources), (concept.take(rows),), groups=groups)

    def _filled(self, concept: Concept, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every row's class. Then the same, with a sample's labels treated as missing too."""
        if concept.labelled.all():
            return classes, classes
        sample = self._sample(concept)
        data = self._dataset(concept, sample, sample)
        pairs = np.unique(np.column_stack([classes[sample], data.units]), axis=0)
        if len(pairs) < _FEWEST_LABELS or (np.bincount(pairs[:, 0]) >= 3).sum() < 2:
            raise KramError(
                f"Predicting the missing labels of {concept.name!r} needs {_FEWEST_LABELS} "
                "independent labelled rows, with several of each class. Label more rows."
            )
        every, out_of_fold = predicted(data, classes[sample], self.space.batches())
        filled = np.where(concept.labelled, classes, every)
        trial = filled.copy()
        trial[sample] = out_of_fold
        return filled, trial

    def _sources(self, labels: Sequence[np.ndarray], alone: float, key: bytes) -> np.ndarray:
        cells = combined([self._strata, *labels])
        assigned = permuted(cells, self._strata, alone, key)
        task = combined([*self._tasks.values()]) if self._tasks else None
        starts, jobs = np.cumsum([0, *(size for size, _ in self.shards)]), []
        for (_, load), (start, stop) in zip(self.shards, pairwise(starts), strict=True):
            part = slice(start, stop)
            jobs.append(
                Matching(load, cells[part], assigned[part], None if task is None else task[part])
            )
        found = zip(starts, self.run(jobs), strict=False)
        return np.concatenate([start + matched.sources for start, matched in found])

    def _measured(
        self,
        described: SwappedConcept,
        concept: Concept,
        tried: np.ndarray,
        sources: np.ndarray,
    ) -> SwappedConcept:
        from kram_cli.workflows.gate import reached
        from kram_cli.workflows.judging import judge

        sample, grouped = self._sample(concept), self._groups is not None
        data, gated = self._dataset(concept, sample, sources[sample]), self.criteria.stated
        criteria = replace(self.criteria, pooled=grouped)
        how: dict[str, Any] = {"seed": self.seed, "device": self.device, "quick": not gated}
        found = judge(data.vectors, data, data.concepts[0], criteria, every_class=True, **how)
        if gated and found.verdict != "pass":
            said = f"After swapping, {reached(found)}, so nothing was written."
            if found.rows_needed:
                said += f" About {found.rows_needed:,} labelled rows would decide it."
            fix = "release one row for each person" if grouped else "label every row"
            error = GateFailed if found.verdict == "fail" else GateUndecided
            raise error(f"{said} For a proof, {fix}.")
        bound = None
        if concept.categorical and not (grouped or self.rows.blocking_warnings):
            swapped = class_bound(tried, self._strata, 0) if np.ptp(tried) else 1
            bound = error_bound(concept.values[sample], tried[sample], swapped)
        leakage = found.leakage if found.tested_rows else None
        return replace(
            described,
            leakage=leakage,
            interval=found.interval,
            pooled=found.pooled,
            error_bound=bound,
        )

    def _warnings(
        self, labels: list[np.ndarray], filled: Sequence[np.ndarray], own: float
    ) -> Iterator[str]:
        for concept, classes in zip(self.rows.concepts, labels, strict=True):
            ids = self.rows.ids
            yield from order_warnings(concept.name, classes, self._strata, ids, self._groups)
        for sentence in self._exposed:
            yield f"{sentence}. No swap hides that: preserve less, or write one file."
        if self._groups is not None:
            yield (
                "Some rows share a group or an id. A person's rows, seen together, show which of "
                "them kept its own vector, so nothing is proved."
            )
        if own < _FEW_OWN:
            yield (
                f"There are {combined(filled).max() + 1:,} combinations of classes and bins, so "
                f"only {own:.1%} of the rows keep their own vector. Name fewer concepts, merge "
                "classes, allow some leakage, or erase with kram fit."
            )


def _binnings(concept: Concept, within: float) -> Iterator[np.ndarray]:
    if concept.categorical:
        yield concept.values
        return
    for bins in binnings(concept.values[concept.labelled], within):
        classes = np.full(len(concept), -1)
        classes[concept.labelled] = bins
        yield classes


def _described(concept: Concept, classes: np.ndarray, own: np.ndarray) -> SwappedConcept:
    labelled, shares = concept.labelled, None
    if concept.categorical:
        kept = np.bincount(classes[labelled], own[labelled]) / np.bincount(classes[labelled])
        shares = dict(zip(concept.levels, kept.tolist(), strict=True))
    bins = None if concept.categorical else int(classes.max() + 1)
    return SwappedConcept(concept.name, int(labelled.sum()), None, bins, shares)
