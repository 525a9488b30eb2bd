"""Fit every setting on one half of the rows, and measure them all alike on the other half."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from kram_cli.api.fitting.certification import Certifier
from kram_cli.api.fitting.trainer import Trainer
from kram_cli.core.criteria import Criteria
from kram_cli.core.errors import KramError
from kram_cli.core.runtime import Progress, no_progress
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.methods import DEFAULT_METHOD, METHODS, resolve_settings
from kram_cli.measure.bound import Bound
from kram_cli.measure.comparison import ORIGINAL, Comparison, Entry, recommended
from kram_cli.measure.fairness import GAPS
from kram_cli.measure.judging import judge
from kram_cli.measure.neighbours import align
from kram_cli.measure.options import Effort, JudgeOptions
from kram_cli.measure.retrieval import retrieval
from kram_cli.measure.search import Queries, Search
from kram_cli.measure.space import VectorSpace
from kram_cli.measure.tasks import measure_task

STRENGTHS = (0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0)
_HOLDOUT = 0.5
_FEWEST_ROWS = 100


@dataclass(frozen=True, eq=False)
class Comparer:
    """The rows' tasks and matches go to the methods that can use them. `task` is scored."""

    rows: Dataset
    methods: Sequence[str]
    criteria: Criteria
    min_recall: float | None = None
    task: Concept | None = None
    queries: Queries | None = None
    seeds: int = 1
    seed: int = 0
    device: str = "cpu"
    _trainers: dict[tuple[str, int], Trainer] = field(default_factory=dict, init=False)

    def compare(self, progress: Progress = no_progress) -> Comparison:
        started = time.perf_counter()
        self.criteria.check(self.rows.concepts, self.rows.groups is not None)
        if min(each.labelled.sum() for each in self._held.concepts) < _FEWEST_ROWS * _HOLDOUT:
            raise KramError(
                f"Comparing methods needs at least {_FEWEST_ROWS} labelled rows, in enough groups "
                "to hold some out. Label more rows."
            )
        original = Entry(ORIGINAL, figures={"seconds": 0})
        entries = [self._with_cost(self._with_leakage(original, "quick"))]
        for index, setting in enumerate(self._settings):
            progress(f"Measuring {setting.name}", index / len(self._settings))
            try:
                runs = [self._measured(setting, self.seed + step) for step in range(self.seeds)]
                entries.append(_averaged(runs))
            except Exception as error:  # One method's fault must not lose the others' results.
                said = str(error) if isinstance(error, KramError) else repr(error)
                entries.append(replace(setting, error=said))
        if all(entry.error for entry in entries[1:]):
            raise KramError(f"No method could be fitted. {entries[1].method}: {entries[1].error}")
        # The cheap probes must not grant a pass, so all of them try the winner. A bound needs none.
        while self.criteria.stated and (best := recommended(entries, self.min_recall)):
            if best.cells:
                break
            progress(f"Confirming {best.name}", 1)
            checked = self._with_leakage(best, "verdict")
            entries = [checked if entry is best else entry for entry in entries]
            if checked.under_limit:
                break
        held = len(self._held)
        seconds = time.perf_counter() - started
        return Comparison(entries, self.min_recall, len(self.rows) - held, held, seconds)

    @cached_property
    def _settings(self) -> list[Entry]:
        return [
            Entry(method, strength)
            for method in self.methods
            for strength in (STRENGTHS if method == DEFAULT_METHOD else [None])
        ]

    @cached_property
    def _is_held(self) -> np.ndarray:
        return self.rows.held_out(_HOLDOUT, self.seed)

    @cached_property
    def _held(self) -> Dataset:
        return self.rows.take(self._is_held)

    @cached_property
    def _search(self) -> Search:
        raw = VectorSpace.of(self.rows.vectors)
        concepts = self.rows.concepts
        return Search(raw, self.queries, ids=self.rows.ids, concepts=concepts, seed=self.seed)

    def _trainer(self, method: str, seed: int) -> Trainer:
        """Return one trainer for each method and seed, whose strengths share most of their work."""
        if (method, seed) not in self._trainers:
            train = self.rows.take(~self._is_held)
            if "preserve" not in METHODS[method].supports:
                train = replace(train, tasks=())
            if "match" not in METHODS[method].supports:
                train = replace(train, groups=train.together, matches=None)
            settings = resolve_settings(method, {})
            self._trainers[method, seed] = Trainer(
                train, method, settings, seed=seed, device=self.device, progress=no_progress
            )
        return self._trainers[method, seed]

    def _measured(self, entry: Entry, seed: int) -> Entry:
        started = time.perf_counter()
        trainer = self._trainer(entry.method, seed)
        figures = {}
        bounds = None
        if METHODS[entry.method].has_bound:
            certifier = Certifier(
                trainer.at_cells, self.rows, self._is_held, self.criteria, seed, self.device
            )
            eraser, bounds = certifier.most()
            figures["bound"] = max(each.leakage for each in bounds.values())
            entry = replace(entry, cells=eraser.info["settings"]["cells"])
        else:
            eraser = trainer.at_strength(entry.strength) if entry.strength else trainer.eraser()
        figures["seconds"] = time.perf_counter() - started
        entry = replace(entry, erase=partial(eraser.transform, device=self.device), figures=figures)
        entry = self._with_cost(self._with_leakage(entry, "quick", bounds))
        return (
            replace(entry, under_limit=False) if bounds and certifier.over_limit(bounds) else entry
        )

    def _with_leakage(
        self, entry: Entry, effort: Effort, bounds: dict[str, Bound] | None = None
    ) -> Entry:
        """As in `fit`, a stated limit needs a pass, and the default limit an estimate under it."""
        z = entry.erase(self._held.vectors) if entry.erase else self._held.vectors
        # `apply` leaves the groups out, but whoever has the untouched file can pool them.
        criteria = replace(self.criteria, pooled=self.rows.groups_are_visible and not entry.erase)
        attempts = 1 + len(self._settings) if criteria.stated else 1
        under_limit = True
        readings = []
        for whole, concept in zip(self.rows.concepts, self._held.concepts, strict=True):
            labels = int(whole.labelled.sum())
            options = JudgeOptions(
                seed=self.seed,
                device=self.device,
                effort=effort,
                attempts=attempts,
                attacker_labels=criteria.attacker_labels or labels,
                every_class=True,
            )
            found = judge(z, self._held, concept, criteria, options, bounds=bounds)
            if not found.tested_rows:
                raise KramError(
                    f"Too few independent rows of {concept.name!r} are held out to measure its "
                    "leakage. Label more rows or groups."
                )
            point = found.at(criteria.attacker_labels or labels)
            expected = point.leakage <= found.limit and not self.rows.blocking_warnings
            under_limit &= found.verdict == "pass" if criteria.stated else expected
            readings.append((point, found.at(criteria.attacker_labels or 10 * labels), whole))
        point, projected, leakiest = max(readings, key=lambda reading: reading[0].leakage)
        return replace(
            entry,
            concept=leakiest,
            interval=point.interval,
            projected=projected,
            under_limit=under_limit,
            figures=entry.figures | {"leakage": point.leakage},
        )

    def _with_cost(self, entry: Entry) -> Entry:
        held = self._held
        z = entry.erase(self.rows.vectors) if entry.erase else self.rows.vectors
        search = self._search.of(VectorSpace.of(z), entry.erase)
        z = z[self._is_held]
        figures = {
            "recall": search.raw_queries.recall,
            "best_hit": search.raw_queries.best_hit,
            "a10": align(held.vectors, z, queries=1000, seed=self.seed).scores[0].score,
        }
        if search.raw_queries.ndcg is not None:
            figures["judged_ndcg"] = search.raw_queries.ndcg
        if held.matches is not None:
            found = retrieval(VectorSpace.of(z), held.matches, held.concepts, seed=self.seed)
            figures |= {"ndcg": found.ndcg, "hit": found.hit}
            entry = replace(entry, retrieval=found)
        if self.task:
            task = self.task.take(self._is_held)
            result = measure_task(
                z, task, held.concepts, groups=held.together, seed=self.seed, device=self.device
            )
            figures["task"] = result.score
            for gap in GAPS:
                if known := {getattr(each, gap) for each in result.fairness} - {None}:
                    figures[gap] = max(known)
        return replace(entry, figures=entry.figures | figures, search=search)


def _averaged(runs: list[Entry]) -> Entry:
    """Return the mean over the seeds, with an interval and a bound that cover every seed."""
    if len(runs) == 1:
        return runs[0]
    shared = [key for key in runs[0].figures if all(key in run.figures for run in runs)]
    values = {key: np.array([run.figures[key] for run in runs]) for key in shared}
    ends = [end for run in runs for end in run.interval or ()]
    return replace(
        runs[0],
        interval=(min(ends), max(ends)),
        figures={
            key: each.max() if key == "bound" else each.mean() for key, each in values.items()
        },
        spread={key: each.std(ddof=1) for key, each in values.items()},
        under_limit=all(run.under_limit for run in runs),
    )
