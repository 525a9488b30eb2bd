"""Every method on one split of one data set, each audited alike, and the one to use."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from kram_cli.api.fitting.certification import Certifier
from kram_cli.api.fitting.held_out import HeldOutCheck
from kram_cli.api.fitting.trainer import Trainer
from kram_cli.core.criteria import Criteria
from kram_cli.core.errors import KramError
from kram_cli.core.runtime import Progress, no_progress
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import METHODS, resolve_settings
from kram_cli.measure.fairness import GAPS
from kram_cli.measure.geometry import rank
from kram_cli.measure.neighbours import align
from kram_cli.measure.results import Leakage, Point
from kram_cli.measure.retrieval import Retrieval, check_matches
from kram_cli.measure.search import Queries, Search, SearchResult
from kram_cli.measure.space import VectorSpace
from kram_cli.measure.tasks import measure_task

ORIGINAL = "original"
STRENGTHS = (0.25, 0.5, 0.75, 1.0)
HOLDOUT = 0.5
_FEWEST_ROWS = 100
FIGURES = ("recall", "best_hit", "bound", "ndcg", "hit", "a10", "a_half", "rank", "task", *GAPS)


@dataclass(frozen=True)
class Entry:
    """One setting's figures, averaged over the seeds. With several concepts, the leakiest's."""

    method: str
    strength: float | None = None
    leakage: float | None = None
    interval: tuple[float, float] | None = None
    projected: Point | None = None
    figures: dict[str, float] = field(default_factory=dict, repr=False)
    """Those of FIGURES that apply."""
    search: SearchResult | None = None
    retrieval: Retrieval | None = None
    """These two are for the first seed."""
    cells: int | None = None
    seconds: float | None = None
    spread: dict[str, float] = field(default_factory=dict)
    """Standard deviations over the seeds, where there are several."""
    under_limit: bool = False
    """Whether the top of every interval is under its limit, and no finding withholds a pass."""
    unbeaten: bool = False
    error: str | None = None
    eraser: Eraser | None = field(default=None, repr=False)

    @property
    def kept(self) -> float:
        """Retrieval where matches are known, or else the old neighbours."""
        return self.figures.get("ndcg", self.figures.get("a10", 0))

    @property
    def usefulness(self) -> float:
        """nDCG with the user's judgments, or else recall."""
        found = self.search.raw_queries if self.search else None
        return self.figures.get("recall", 0) if not found or found.ndcg is None else found.ndcg


@dataclass(frozen=True)
class Comparison:
    training_rows: int
    held_out_rows: int
    criteria: Criteria
    min_recall: float | None
    entries: tuple[Entry, ...]
    """The untouched rows first."""
    seconds: float = 0

    @property
    def has_limits(self) -> bool:
        return self.criteria.stated or self.min_recall is not None

    def attacked(self, entry: Entry) -> Any:
        """The leakage and its interval for the attacker that the user named."""
        return (self.criteria.attacker_labels and entry.projected) or entry

    def keeps_enough(self, entry: Entry) -> bool:
        if not entry.search:
            return False
        found = entry.search.raw_queries
        recall = found.recall_interval[0] if entry.search.sampled else found.recall
        return recall >= (self.min_recall or 0)

    @property
    def recommended(self) -> Entry | None:
        """The most useful setting under the limit. With only a floor on recall, the least leaky."""
        usable = [entry for entry in self.entries if self.keeps_enough(entry)]
        if not self.criteria.stated:
            return min(usable, key=lambda entry: self.attacked(entry).interval[1], default=None)
        return max((e for e in usable if e.under_limit), key=lambda e: e.usefulness, default=None)

    @property
    def suggested(self) -> Entry | None:
        """The unbeaten model nearest to no leakage with the most that any keeps."""
        start = max(self.attacked(self.entries[0]).leakage, 0.05)
        most = max(entry.kept for entry in self.entries) or 1

        def distance(entry: Entry) -> float:
            return np.hypot(self.attacked(entry).leakage / start, 1 - entry.kept / most)

        return min((e for e in self.entries[1:] if e.unbeaten), key=distance, default=None)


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

    def compare(self, progress: Progress = no_progress) -> Comparison:
        started, check, entries = time.perf_counter(), self._check, []
        trainer = cache(self._trainer)  # the strengths of one seed share their preparation
        for index, (method, strength) in enumerate(self._settings):
            progress(f"Measuring {method}", index / len(self._settings))
            seeds = range(self.seed, self.seed + (1 if method == ORIGINAL else self.seeds))
            try:
                entries.append(_average([self._entry(trainer, method, strength, s) for s in seeds]))
            except Exception as error:  # one method's fault must not lose the others' results
                if method == ORIGINAL:
                    raise
                said = str(error) if isinstance(error, KramError) else repr(error)
                entries.append(Entry(method, strength, error=said))
        if all(entry.error for entry in entries[1:]) and not self.criteria.stated:
            raise KramError(f"No method could be fitted. {entries[1].method}: {entries[1].error}")
        if self.rows.matches is not None:
            entries[1:] = sorted(entries[1:], key=lambda entry: -entry.kept)
        sizes = len(check.train), len(check.held)
        result = self._confirmed(Comparison(*sizes, self.criteria, self.min_recall, tuple(entries)))
        seconds = time.perf_counter() - started
        return replace(result, entries=tuple(_mark_unbeaten(result)), seconds=seconds)

    @cached_property
    def _settings(self) -> list[tuple[str, float | None]]:
        methods = (ORIGINAL, *self.methods)
        return [(m, s) for m in methods for s in (STRENGTHS if m == "kram" else [None])]

    @cached_property
    def _held(self) -> np.ndarray:
        return self.rows.held_out(HOLDOUT, self.seed)

    @cached_property
    def _check(self) -> HeldOutCheck:
        train, held = self.rows.take(~self._held), self.rows.take(self._held)
        self.criteria.check(held.concepts, held.groups is not None)
        if min(concept.labelled.sum() for concept in held.concepts) < _FEWEST_ROWS * HOLDOUT:
            raise KramError(
                f"Comparing methods needs at least {_FEWEST_ROWS} labelled rows, in enough groups "
                "to hold some out. Label more rows."
            )
        if held.matches is not None:
            check_matches(held.matches)
        return HeldOutCheck(train, held, self.criteria, self.seed, self.device, no_progress)

    @cached_property
    def _search(self) -> Search:
        rows, raw = self.rows, VectorSpace.of(self.rows.vectors)
        return Search(raw, self.queries, ids=rows.ids, concepts=rows.concepts, seed=self.seed)

    def _trainer(self, name: str, seed: int) -> Trainer:
        train, supports = self._check.train, METHODS[name].supports
        if "preserve" not in supports:
            train = replace(train, tasks=())
        if "match" not in supports:
            train = replace(train, groups=train.together, matches=None)
        settings = resolve_settings(name, {})
        return Trainer(train, name, settings, seed=seed, device=self.device, progress=no_progress)

    def _entry(
        self, trainer: Callable[[str, int], Trainer], method: str, strength: float | None, seed: int
    ) -> Entry:
        started, check, bounds = time.perf_counter(), self._check, None
        if method == ORIGINAL:
            eraser = None
        elif METHODS[method].has_bound:
            arguments = self.rows, self._held, self.criteria, seed, self.device
            certifier = Certifier(trainer(method, seed).at_cells, *arguments)
            eraser, bounds = certifier.most()
        else:
            fitting = trainer(method, seed)
            eraser = fitting.at_strength(strength) if strength else fitting.eraser()
        entry = Entry(method, strength, eraser=eraser, seconds=time.perf_counter() - started)
        z = eraser.transform(self.rows.vectors, self.device) if eraser else self.rows.vectors
        search = self._search.of(VectorSpace.of(z), eraser.transform if eraser else None)
        entry = self._with_cost(entry, z, search)
        if not (eraser and bounds):
            how = {"quick": True, "pooling": False, "attempts": self._attempts}
            how["careful"], named = self.criteria.stated, bool(self.criteria.attacker_labels)
            return self._with_leakage(entry, check.leakages(eraser, simulate=named, **how))
        entry.figures["bound"] = max(bound.leakage for bound in bounds.values())
        entry = replace(entry, cells=eraser.info["settings"]["cells"])
        entry = self._with_leakage(entry, check.of_cells(eraser, bounds))
        return replace(entry, under_limit=entry.under_limit and not certifier.over_limit(bounds))

    @property
    def _attempts(self) -> int:
        return len(self._settings) if self.criteria.stated else 1

    def _with_leakage(self, entry: Entry, leakages: list[Leakage]) -> Entry:
        check = self._check
        if unmeasured := [found.name for found in leakages if not found.tested_rows]:
            raise KramError(
                f"Too few independent rows of {unmeasured[0]!r} are held out to measure its "
                "leakage. Label more rows or groups."
            )
        worst, further = (
            max((found.at(labels(i)) for i, found in enumerate(leakages)), key=lambda p: p.leakage)
            for labels in (check.input_labels, check.most_labels)
        )
        entry = replace(entry, leakage=worst.leakage, interval=worst.interval, projected=further)
        return replace(entry, under_limit=all(found.verdict == "pass" for found in leakages))

    def _with_cost(self, entry: Entry, z: np.ndarray, search: SearchResult) -> Entry:
        held, z = self._check.held, z[self._held]
        figures = {"recall": search.raw_queries.recall, "best_hit": search.raw_queries.best_hit}
        for key, k, count in (("a10", "10", 1000), ("a_half", "50%", 200)):
            figures[key] = (
                align(held.vectors, z, [k], queries=count, seed=self.seed).scores[0].score
            )
        figures["rank"] = rank(z)
        if found := self._check.retrieval(z, before=False):
            figures |= {"ndcg": found.ndcg, "hit": found.hit}
        if self.task:
            how = self._check.how | {"groups": held.together}
            result = measure_task(z, self.task.take(self._held), held.concepts, **how)
            figures["task"] = result.score
            for gap in GAPS:
                if known := {getattr(each, gap) for each in result.fairness} - {None}:
                    figures[gap] = max(known)
        return replace(entry, figures=figures, search=search, retrieval=found)

    def _confirmed(self, result: Comparison) -> Comparison:
        """A setting with no bound is recommended only once every probe has tried it."""
        while self.criteria.stated and (best := result.recommended):
            if best.cells:
                break
            found = self._check.leakages(best.eraser, careful=True, attempts=self._attempts)
            audited = self._with_leakage(best, found)
            result = replace(
                result, entries=tuple(audited if e is best else e for e in result.entries)
            )
            if audited.under_limit:
                break
        return result


def _average(runs: list[Any]) -> Entry:
    if len(runs) == 1:
        return runs[0]

    def covering(points: list[Any]) -> tuple[float, tuple[float, float]]:
        lows, highs = zip(*(point.interval for point in points), strict=True)
        return float(np.mean([point.leakage for point in points])), (min(lows), max(highs))

    each = [run.figures | {"leakage": run.leakage, "seconds": run.seconds} for run in runs]
    columns = {key: np.array([run.get(key, np.nan) for run in each]) for key in each[0]}
    columns = {key: values for key, values in columns.items() if np.isfinite(values).all()}
    means = {key: type(each[0][key])(values.mean()) for key, values in columns.items()}
    means |= {"bound": float(columns["bound"].max())} if "bound" in means else {}
    return replace(
        runs[0],
        leakage=means.pop("leakage"),
        interval=covering(runs)[1],
        projected=Point(runs[0].projected.labels, *covering([run.projected for run in runs])),
        seconds=means.pop("seconds"),
        figures=means,
        spread={key: float(values.std(ddof=1)) for key, values in columns.items()},
        under_limit=all(run.under_limit for run in runs),
    )


def _mark_unbeaten(result: Comparison) -> Iterator[Entry]:
    """Among the untouched rows and the models."""

    def merits(entry: Entry) -> np.ndarray:
        return np.array([-result.attacked(entry).leakage, entry.kept, entry.figures.get("task", 0)])

    rivals = [entry for entry in result.entries if not entry.error]
    every = np.array([*map(merits, rivals)])
    for entry in result.entries:
        if any(entry is each for each in rivals):
            beaten = ((every >= merits(entry)).all(1) & (every > merits(entry)).any(1)).any()
            entry = replace(entry, unbeaten=not beaten)
        yield entry
