"""What an audit must know about the model that erased the rows, or that is to erase them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.data import duplicates, splits
from kram_cli.data.dataset import Dataset
from kram_cli.measure.options import JudgeOptions

if TYPE_CHECKING:
    from kram_cli.erasers.eraser import Eraser

_FALSE_MATCHES = 1e-3
"""A model's record of its training rows claims at most this share of other rows as well."""
_SETTINGS_TRIED = 5


def erased_concepts(
    eraser: Eraser | None, records: Sequence[dict[str, Any]], unlabelled: Sequence[str]
) -> list[str]:
    """Return the concepts of the model, or else of the file's records, as --concept spells them.

    A concept that needs one of the `unlabelled` columns is left out.
    """
    concepts = eraser.info["concepts"] if eraser else []
    for record in () if eraser else records:  # those of version 0.4 hold only names
        names = [{"name": name, "kind": None, "columns": [name]} for name in record["concepts"]]
        concepts += record["concept_details"] or names
    kinds = {c["name"]: c["kind"] for c in concepts if {*c["columns"]}.isdisjoint(unlabelled)}
    return [f"{name}:{kind}" if kind == "categorical" else name for name, kind in kinds.items()]


def with_untested(rows: Dataset, unlabelled: Sequence[str]) -> Dataset:
    """Name erased concepts that have no labels. Beside tested ones, they withhold a pass."""
    untested = [f"{name!r} was erased, but is not tested: it has no column." for name in unlabelled]
    doubts = (*rows.blocking_warnings, *(untested if rows.concepts else ()))
    return replace(rows, warnings=(*rows.warnings, *untested), blocking_warnings=doubts)


def training_rows(eraser: Eraser, name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that marks the rows which the model trained on."""

    def trained_on(x: np.ndarray) -> np.ndarray:
        eraser.check_width(x.shape[1], name)
        # A vector that recurs, such as all zeros, is in every file and is no one's training row.
        return eraser.trained_on(x) & ~splits.common(duplicates.identical(x))

    return trained_on


def erased(rows: Dataset, eraser: Eraser, options: JudgeOptions) -> tuple[Dataset, JudgeOptions]:
    """Return the rows erased by the model, and the options to judge them with."""
    if rows.original is not None:
        raise KramError(
            "--model and --original cannot go together. Use --model when the rows are not yet "
            "erased, and --original when they are."
        )
    doubts: tuple[str, ...] = ()
    if _beyond_chance(rows.skipped_rows, rows.total_rows):
        # What is left of the model's own file are the rows that chose among its settings.
        options = replace(options, attempts=_SETTINGS_TRIED)
        doubts = tuple(_lost_classes(rows, eraser))
    return replace(
        rows,
        vectors=eraser.transform(rows.vectors, options.device),
        original=rows.vectors,
        warnings=(*rows.warnings, *doubts, *eraser.input_warnings(rows.vectors[:4000])),
        blocking_warnings=(*rows.blocking_warnings, *doubts),
    ), options


def is_on_training_rows(rows: Dataset) -> bool:
    """Whether the audited rows include those that their eraser was fitted on."""
    counts = [(each.get("training_rows") or 0, each.get("rows") or 0) for each in rows.provenance]
    return rows.on_training_rows or any(_beyond_chance(*each) for each in counts)


def _beyond_chance(matches: int, rows: int) -> bool:
    expected = _FALSE_MATCHES * rows
    return matches > expected + 4 * expected**0.5 + 2


def _lost_classes(rows: Dataset, eraser: Eraser) -> Iterator[str]:
    known = {c["name"]: c["levels"] for c in eraser.info["concepts"] if c["kind"] == "categorical"}
    for concept in rows.concepts:
        if concept.categorical and (lost := {*known.get(concept.name, ())} - {*concept.levels}):
            yield (
                f"No row of class {min(lost)!r} of {concept.name!r} is left once the model's "
                "training rows are set aside, so it cannot be audited. Add fresh rows of it."
            )
