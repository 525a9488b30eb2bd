"""What a user should be shown about a fit, beyond its figures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.data.splits import factorize
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import DEFAULT_METHOD

if TYPE_CHECKING:  # the probes take seconds to import, and --holdout 0 needs none
    from kram_cli.measure.results import Leakage

_RARE = 20
_ROWS_PER_DIMENSION = 50
_ENTANGLED = 0.1
_ALIKE = 0.9
_CHEAP = 0.9
"""An eraser that keeps this share of the neighbours needs no proof of its benefit."""
_LEARNT = 0.08
"""The validation R^2 under which a predictor may be fitting noise."""


def about_rows(train: Dataset) -> Iterator[str]:
    width = train.vectors.shape[1]
    for concept in train.concepts:
        values = concept.values[concept.labelled]
        if len(values) < width:
            yield (
                f"{concept.name!r} has fewer labelled training rows ({len(values):,}) than the "
                f"vectors have dimensions ({width:,}), so much of it will survive in new rows. "
                "Label more rows."
            )
        if concept.categorical:
            counts = np.bincount(values, minlength=len(concept.levels))
            if rare := int((counts < _RARE).sum()):
                yield (
                    f"{rare:,} of the classes of {concept.name!r}, such as "
                    f"{concept.levels[counts.argmin()]!r}, have under {_RARE} training rows and "
                    "may stay recoverable. Label more of them, or merge them."
                )
        if (
            train.matches is not None
            and (alike := _alike_in_matches(concept, train.matches)) > _ALIKE
        ):
            yield (
                f"Matching rows nearly always agree in {concept.name!r} ({alike:.0%}), so pulling "
                "them together protects it. Match rows that differ in it, or leave out --match."
            )
        for task in train.tasks:
            if (given := revealed(task, concept)) > _ENTANGLED:
                yield (
                    f"{task.name!r} and {concept.name!r} are too correlated to keep one and erase "
                    f"the other: the task's labels alone give leakage {given:.2f}. Expect a "
                    "compromise, with more leakage than without --preserve."
                )


def about_kernel(train: Dataset, method: str, settings: dict[str, Any]) -> Iterator[str]:
    chosen = ["--kernel"] if settings.get("kernel") not in (None, "auto", "delta") else []
    if settings.get("bandwidth"):
        chosen.append("--bandwidth")
    if chosen and method == DEFAULT_METHOD and all(c.categorical for c in train.concepts):
        yield (
            f"{' and '.join(chosen)} had no effect: this method compares classes by the delta "
            "kernel, since once centred every kernel on classes is a multiple of it."
        )


def about_benefit(info: dict[str, Any]) -> Iterator[str]:
    """Whether the eraser has learnt too little to be worth what it costs."""
    held, r2 = info["held_out"], info["training"].get("validation_r2", ())
    if not info["settings"]["strength"] or (held and held["a10"] > _CHEAP):
        return
    for index, concept in enumerate(info["concepts"]):
        if held and held["concepts"][index]["before"] is not None:
            found = held["concepts"][index]
            helped = found["before"] > found["curve"][-1]["interval"][1]
            helped |= found["leakage"] < found["before"] / 2 and r2[index] > _LEARNT
            evidence = (
                "the held-out rows do not show that its leakage fell, while a row loses "
                f"{1 - held['a10']:.0%} of its ten nearest neighbours"
            )
        else:
            helped = not r2 or r2[index] > _LEARNT
            evidence = "it can hardly predict it on validation rows, and it still moves every row"
        if not helped:
            yield (
                f"The eraser may have learnt too little of {concept['name']!r} to be worth its "
                f"cost: {evidence}. Label more rows, or audit the untouched vectors to see "
                "whether they need erasing."
            )


def about_held_out(train: Dataset, held: Dataset) -> Iterator[str]:
    for known, concept in zip(train.concepts, held.concepts, strict=True):
        if concept.kind == "vector" and known.labelled.any() and concept.labelled.any():
            varies, tested = (np.ptp(c.values[c.labelled], axis=0) > 0 for c in (known, concept))
            for index in np.flatnonzero(varies & ~tested)[:1]:
                yield (
                    f"{concept.levels[index]!r} is constant on the held-out rows, so they say "
                    "nothing of it. Label more rows or groups in which it varies, or leave it out."
                )


def _alike_in_matches(concept: Concept, matches: np.ndarray) -> float:
    """1 less how much matching rows differ in the concept, as a share of how much any two do."""
    rows = np.flatnonzero(concept.labelled & (matches >= 0))
    rows = np.random.default_rng(0).permutation(rows)
    values = concept.values[rows].astype(float).reshape(len(rows), concept.values[:1].size)
    order = matches[rows].argsort(kind="stable")
    if not (paired := np.diff(matches[rows][order]) == 0).any():
        return 0.0
    gaps = np.diff(values[order], axis=0)[paired], np.diff(values, axis=0)
    within, overall = ((g != 0 if concept.categorical else g**2).mean(0) for g in gaps)
    return float(1 - (within[overall > 0] / overall[overall > 0]).mean()) if overall.any() else 1.0


def revealed(task: Concept, concept: Concept) -> float:
    """The concept's leakage through a lookup table on the task, scored on every other row."""
    rows = task.labelled & concept.labelled
    if rows.sum() < 2 * _RARE:
        return 0.0
    values = concept.values[rows]
    if concept.categorical:
        values = factorize(values)
        values = np.eye(values.max() + 1, dtype=np.float32)[values]
    values = values[:, values[::2].std(0) * values[1::2].std(0) > 0]
    if not values.shape[1]:
        return 0.0
    learn, test, found = values[::2], values[1::2], []
    for cells in _cells(task, rows):
        table = np.zeros((cells.max() + 1, values.shape[1]))
        np.add.at(table, cells[::2], learn)
        table = (table + learn.mean(0)) / (np.bincount(cells[::2], None, len(table))[:, None] + 1)
        predicted = table[cells[1::2]]
        if concept.categorical and values.shape[1] > 1:
            recall = (
                test.T @ test[range(len(test)), (predicted / learn.mean(0)).argmax(1)]
            ) / test.sum(0)
            found.append((recall.sum() - 1) / (len(recall) - 1))
        else:
            found.append((1 - np.square(predicted - test).mean(0) / test.var(0)).max())
    return float(max(found))


def _cells(task: Concept, rows: np.ndarray) -> Sequence[np.ndarray]:
    values = task.values[rows]
    if task.categorical:
        return [values]
    return [np.searchsorted(np.quantile(v, np.arange(1, 10) / 10), v) for v in values.T]


def about_collapse(eraser: Eraser, x: np.ndarray) -> Iterator[str]:
    rows = x[:: max(1, len(x) // 1000)]
    (variance, dimensions), (left, kept) = _extent(rows), _extent(eraser.transform(rows))
    if left < 0.01 * variance or kept < 0.15 * dimensions:
        yield (
            f"The erased rows have collapsed: they have {left / variance:.0%} of the input's "
            f"variance, over about {kept:.0f} dimensions where it had {dimensions:.0f}. They will "
            "be of little use. Try the default method or, if training, a lower --lr."
        )


def _extent(rows: np.ndarray) -> tuple[float, float]:
    """The total variance, and the number of dimensions it is spread over (participation ratio)."""
    centred = rows - rows.mean(0, dtype=np.float64)
    gram = centred.T @ centred if len(rows) > rows.shape[1] else centred @ centred.T
    total = float(gram.trace())
    return total / len(rows) or 1e-300, total**2 / (float(np.square(gram).sum()) or 1)


def about_cells(eraser: Eraser) -> Iterator[str]:
    yield (
        f"Every row becomes one of {eraser.info['cells']['count']:,} vectors, so fine neighbours "
        "are lost: rows in a cell are identical. This suits coarse tasks and clusters, not search."
    )
    if not eraser.info["held_out"]:
        yield "Without held-out rows nothing is proved. To get a bound, audit other rows."


def about_findings(after: Sequence[Leakage]) -> Iterator[str]:
    for found in after:
        if len(found.curve) == 1 and found.bound is None:
            yield (
                f"{found.name!r} has too few independent held-out rows or groups to show how its "
                "leakage grows with labels, so the interval reaches 1. Label more rows, or raise "
                "--holdout."
            )
        shown = (f for f in found.findings if f.kind in ("copies", "exposed-class", "probe-failed"))
        yield from (f"{found.name}: {finding.message}" for finding in shown)


def about_more_labels(figures: dict[str, Any]) -> Iterator[str]:
    from kram_cli.measure.findings import more_labels
    from kram_cli.measure.results import Point

    for each in figures["concepts"]:
        further, limit = Point(**each["projected"]), each["limit"]
        if limit is not None and each["bound"] is None and further.labels > each["attacker_labels"]:
            for finding in more_labels(each["leakage"], further, limit):
                yield f"{each['name']}: {finding.message}"


def about_leakage(train: Dataset, after: Sequence[Leakage]) -> Iterator[str]:
    for concept, found in zip(train.concepts, after, strict=True):
        rows, width = int(concept.labelled.sum()), train.vectors.shape[1]
        if found.interval[0] > 0.05 and width <= rows < _ROWS_PER_DIMENSION * width:
            yield (
                f"Some of {concept.name!r} is left, and {rows:,} labelled rows are few for width "
                f"{width:,}. More labels would lower the leakage at no cost in neighbours."
            )
