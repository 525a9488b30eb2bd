"""Fit every setting on one half of the rows, and measure them all alike on the other half."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from kram_cli.api.fitting.certification import Certifier
from kram_cli.api.fitting.held_out import HeldOutCheck
from kram_cli.api.fitting.options import GATE_HOLDOUT, FitOptions
from kram_cli.api.fitting.trainer import Trainer
from kram_cli.core.criteria import Criteria
from kram_cli.core.errors import KramError
from kram_cli.core.runtime import Progress
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import DEFAULT_METHOD, METHODS, resolve_settings
from kram_cli.measure.bound import Bound
from kram_cli.measure.fairness import GAPS
from kram_cli.measure.neighbours import align
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.results import plain_data
from kram_cli.measure.search import Queries, Search
from kram_cli.measure.space import VectorSpace
from kram_cli.measure.tasks import measure_task

STRENGTHS = (0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0)
_FEWEST_ROWS = 100
_AVERAGED = ("leakage", "recall", "best_hit", "a10", "ndcg", "hit", "task", "seconds", *GAPS)
_OTHERS = ("strength", "cells", "bound", "interval", "projected", "search", "retrieval", "error")
Result = dict[str, Any]
"""One setting's figures, as the JSON has them. Those that do not apply are None."""


@dataclass(eq=False)
class Comparer:
    """The rows' tasks and matches go to the methods that can use them. `task` is scored."""

    rows: Dataset
    criteria: Criteria
    min_recall: float | None
    task: Concept | None
    queries: Queries | None
    seed: int
    device: str

    def __post_init__(self) -> None:
        self.criteria.check(self.rows.concepts, self.rows.groups is not None)
        rows = self.rows = self.rows.with_records(always_together=True)
        self._is_held = rows.held_out(GATE_HOLDOUT, self.seed)
        train, held = rows.take(~self._is_held), rows.take(self._is_held)
        if min(each.labelled.sum() for each in held.concepts) < _FEWEST_ROWS * GATE_HOLDOUT:
            raise KramError(
                f"Comparing methods needs at least {_FEWEST_ROWS} labelled rows, in enough groups "
                "to hold some out. Label more rows."
            )
        self._options = FitOptions("", {}, 0, self.criteria, seed=self.seed, device=self.device)
        self._check = HeldOutCheck(train, held, self._options)
        raw = VectorSpace.of(rows.vectors)
        self._search = Search(
            raw, self.queries, ids=rows.ids, concepts=rows.concepts, seed=self.seed
        )
        self._trainer = cache(self._new_trainer)  # The strengths of one seed share their training.

    def compare(self, methods: Sequence[str], seeds: int, progress: Progress) -> dict[str, Any]:
        """Recommend the most useful setting that is under the limit and has enough recall."""
        started = time.perf_counter()
        settings = [(m, s) for m in methods for s in (STRENGTHS if m == DEFAULT_METHOD else [None])]
        attempts = 1 + len(settings) if self.criteria.stated else 1
        results = [_blank("original") | self._leakage(None, attempts) | self._cost(None)]
        for index, (method, strength) in enumerate(settings):
            progress(f"Measuring {method}", index / len(settings))
            result = _blank(method) | {"strength": strength}
            try:
                runs = [self._run(method, strength, self.seed + n, attempts) for n in range(seeds)]
                results.append(result | _averaged(runs))
            except Exception as error:  # One method's fault must not lose the others' results.
                said = str(error) if isinstance(error, KramError) else repr(error)
                results.append(result | {"error": said})
        if all(each["error"] for each in results[1:]):
            raise KramError(f"No method could be fitted. {methods[0]}: {results[1]['error']}")
        usable = [each for each in results if each["under_limit"] and each["enough_recall"]]
        return {
            "training_rows": len(self._check.train),
            "held_out_rows": len(self._check.held),
            "seconds": time.perf_counter() - started,
            "results": results,
            "recommended": max(usable, key=_usefulness, default=None),
        }

    def _new_trainer(self, method: str, seed: int) -> Trainer:
        train = self._check.train
        if "preserve" not in METHODS[method].supports:
            train = replace(train, tasks=())
        if "match" not in METHODS[method].supports:
            train = replace(train, groups=train.together, matches=None)
        settings = resolve_settings(method, {})
        return Trainer(train, replace(self._options, method=method, settings=settings, seed=seed))

    def _run(self, method: str, strength: float | None, seed: int, attempts: int) -> Result:
        started = time.perf_counter()
        trainer = self._trainer(method, seed)
        if not METHODS[method].has_bound:
            eraser = trainer.at(strength) if strength else trainer.eraser()
            result: Result = {"seconds": time.perf_counter() - started}
            return result | self._leakage(eraser, attempts) | self._cost(eraser)
        certifier = Certifier(trainer.at, self.rows, self._is_held, self._options)
        eraser, bounds = certifier.most()
        result = {"seconds": time.perf_counter() - started} | self._leakage(eraser, 1, bounds)
        result["cells"] = eraser.info["settings"]["cells"]
        result["bound"] = max(each.leakage for each in bounds.values())
        result["under_limit"] &= not certifier.over_limit(bounds)
        return result | self._cost(eraser)

    def _leakage(
        self, eraser: Eraser | None, attempts: int, bounds: dict[str, Bound] | None = None
    ) -> Result:
        """As in `fit`, a stated limit needs a pass, and the default limit an estimate under it."""
        stated = self.criteria.stated
        # `apply` leaves the groups out, but whoever has the untouched file can pool them.
        criteria = replace(self.criteria, pooled=self.rows.groups_are_visible and not eraser)
        check = replace(self._check, options=replace(self._options, criteria=criteria))
        judged = check.leakages(eraser, "verdict" if stated else "quick", attempts, bounds)
        if not all(found.tested_rows for found in judged):
            raise KramError("Too few independent rows are held out. Label more rows or groups.")
        points = []
        for index, found in enumerate(judged):
            labels = found.labelled_rows if stated else check.input_labels(index)
            points.append(found.at(criteria.attacker_labels or labels))
        passed = all(found.verdict == "pass" for found in judged)
        expected = all(p.leakage <= found.limit for p, found in zip(points, judged, strict=True))
        # A part, one question or pooled rows may fail, although the estimate is low.
        doubted = self.rows.blocking_warnings or any(found.verdict == "fail" for found in judged)
        worst = int(np.argmax([point.leakage for point in points]))
        concept = self.rows.concepts[worst]
        return {
            "concept": concept.name,
            "classes": len(concept.levels) if concept.categorical else None,
            "leakage": points[worst].leakage,
            "interval": points[worst].interval,
            "projected": plain_data(judged[worst].at(check.most_labels(worst))),
            "under_limit": passed if stated else expected and not doubted,
        }

    def _cost(self, eraser: Eraser | None) -> Result:
        held = self._check.held
        z = eraser.transform(self.rows.vectors, self.device) if eraser else self.rows.vectors
        search = self._search.of(VectorSpace.of(z), eraser.transform if eraser else None)
        found = search.raw_queries
        least_recall = found.recall_interval[0] if search.sampled else found.recall
        z = z[self._is_held]
        result: Result = {
            "search": search,
            "recall": found.recall,
            "enough_recall": least_recall >= (self.min_recall or 0),
            "best_hit": found.best_hit,
            "judged_ndcg": found.ndcg,
            "a10": align(held.vectors, z, queries=1000, seed=self.seed).scores[0].score,
        }
        if matches := self._check.retrieval(z, before=False):
            result |= {"retrieval": matches, "ndcg": matches.ndcg, "hit": matches.hit}
        if self.task:
            task = self.task.take(self._is_held)
            scored = measure_task(z, held, task, JudgeOptions(self.seed))
            result["task"] = scored.score
            for gap in GAPS:
                gaps = {getattr(each, gap) for each in scored.fairness} - {None}
                result[gap] = max(gaps, default=None)
        return plain_data(result)


def _blank(method: str) -> Result:
    about = {"method": method, "gives_model": method in METHODS, "under_limit": False, "spread": {}}
    return about | dict.fromkeys((*_AVERAGED, *_OTHERS))


def _usefulness(result: Result) -> float:
    return result["recall"] if result["judged_ndcg"] is None else result["judged_ndcg"]


def _averaged(runs: list[Result]) -> Result:
    """Return the mean over the seeds, with an interval and a bound that cover every seed."""
    result: Result = runs[0] | {"spread": {}}
    for key in _AVERAGED if len(runs) > 1 else ():
        values: list[Any] = [run.get(key) for run in runs]
        if None not in values:
            result[key] = float(np.mean(values))
            result["spread"][key] = float(np.std(values, ddof=1))
    ends = [end for run in runs for end in run["interval"]]
    result["interval"] = min(ends), max(ends)
    result["bound"] = max((run["bound"] for run in runs if "bound" in run), default=None)
    return result | {key: all(run[key] for run in runs) for key in ("under_limit", "enough_recall")}
