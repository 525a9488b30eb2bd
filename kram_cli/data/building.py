"""The one way in which labelled rows become a checked `Dataset`, from files or from Python."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.core.rowhash import beyond_chance, row_hashes
from kram_cli.data import doubts, splits
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.data.labels import as_codes

_FEWEST_FRESH_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which of the rows go into a `Dataset`."""

    skip: Callable[[np.ndarray], np.ndarray] | None = None
    """Given vectors, it returns True for those that a model trained on. They are left out."""
    max_rows: int | None = None
    whole_groups: bool | None = None
    """Sample groups and not rows. By default that is done where the groups are visible."""
    like: tuple[Concept, ...] = ()
    """The concepts of some examples, whose kinds and classes these rows' concepts have."""
    seed: int = 0


def with_people(whole: Dataset, ids: Any, visible: bool) -> Dataset:
    """Give a row without a group one of its own, and join the rows that share an id."""
    groups = None if whole.groups is None else splits.separate(whole.groups, whole.groups < 0)
    if ids is not None and ((codes := as_codes(ids)) >= 0).sum() > codes.max() + 1:
        groups = splits.link(splits.separate(codes, codes < 0), groups)
        whole = replace(whole, groups_are_visible=whole.groups_are_visible or visible)
    return replace(whole, groups=groups)


def build_dataset(
    whole: Dataset,
    selection: Selection,
    batches: Iterable[np.ndarray],
    read: Callable[[np.ndarray], dict[str, Any]],
    facts: doubts.Facts,
    usable: np.ndarray | bool = True,
) -> Dataset:
    """Choose among the `usable` rows, read their vectors, and run every check.

    `whole` has every row's labels, and vectors of width 0. `batches` yields all of the vectors, and
    `read` gives the remaining fields of a `Dataset` for some ascending row numbers.
    """
    usable = np.ones(len(whole), bool) & usable
    trained = _trained_rows(whole, batches, selection)
    labelled = [usable & concept.labelled for concept in whole.concepts]
    on_training_rows = any(
        (rows & ~trained).sum() < min(_FEWEST_FRESH_ROWS, (rows & trained).sum())
        for rows in labelled or [usable]
    )
    skipped = trained & (not on_training_rows)
    offered = np.flatnonzero(usable & ~skipped)
    data = _sample(whole, offered, selection)
    assert data.positions is not None
    data = replace(
        data,
        total_rows=len(whole),
        labelled_rows={concept.name: int(concept.labelled.sum()) for concept in whole.concepts},
        skipped_rows=int(skipped.sum()),
        on_training_rows=on_training_rows,
        **read(data.positions),
    )
    blocking, harmless = doubts.find(data, facts)
    if not selection.like:
        for concept, sample in zip(whole.concepts, data.concepts, strict=True):
            blocking += doubts.sampled_away(concept.take(offered), sample)
        data = replace(data, concepts=tuple(map(_varying, data.concepts)))
    return replace(
        data,
        notes=(*whole.notes, *_notes(data, len(offered), selection.seed)),
        warnings=(*whole.blocking_warnings, *blocking, *harmless),
        blocking_warnings=(*whole.blocking_warnings, *blocking),
    )


def _trained_rows(
    whole: Dataset, batches: Iterable[np.ndarray], selection: Selection
) -> np.ndarray:
    """Return True for a model's training rows, and for the rest of their groups and matches."""
    if not selection.skip:
        return np.zeros(len(whole), bool)
    flags = []
    hashes: set[int] = set()
    for vectors in batches:
        flags.append(selection.skip(vectors))
        hashes.update(row_hashes(vectors[flags[-1]]))
    trained = np.concatenate(flags)
    # A few false matches, or many copies of one, must not cost a fresh file whole groups.
    if whole.together is None or not beyond_chance(len(hashes), len(whole)):
        return trained
    return np.isin(whole.together, whole.together[trained])


def _sample(whole: Dataset, offered: np.ndarray, selection: Selection) -> Dataset:
    """Return a seeded sample in which each concept is labelled on a fair sample of its own."""
    size = selection.max_rows or len(whole)
    whole_groups = selection.whole_groups
    if whole.groups_are_visible if whole_groups is None else whole_groups:
        # A huge group is drawn in parts, since a sample of a few groups could decide nothing.
        draws = splits.draws(len(whole), selection.seed, whole.groups, most=max(size // 50, 32))
    else:
        draws = splits.draws(len(whole), selection.seed, whole.matches, most=32)
    labelled = np.array([c.labelled[offered] for c in whole.concepts], bool).reshape(
        -1, len(offered)
    )
    chosen, fair = splits.sample(labelled.T, draws[offered], size)
    data = whole.take(offered[chosen])
    return replace(
        data,
        positions=offered[chosen],
        concepts=tuple(map(Concept.only, data.concepts, fair.T | ~labelled[:, chosen])),
        tasks=tuple(map(_varying, data.tasks)),
        by=tuple(map(Concept.without_empty_classes, data.by)),
        groups=None if data.groups is None else splits.factorize(data.groups),
    )


def _varying(concept: Concept) -> Concept:
    values = concept.values[concept.labelled]
    if (values == values[:1]).all():
        raise KramError(
            f"{concept.name!r} varies in the input, but not in the {len(concept):,} rows that are "
            "left after sampling. Raise --max-rows, or give rows that no model has trained on."
        )
    return concept.without_empty_classes()


def _notes(data: Dataset, offered: int, seed: int) -> Iterator[str]:
    total = data.total_rows
    for concept in (*data.concepts, *data.tasks):
        unlabelled = total - data.labelled_rows.get(concept.name, total)
        gap = f"; {unlabelled:,} of {total:,} rows have no label" if unlabelled else ""
        if unlabelled < total:
            yield f"{concept.name!r} is {concept.summary}{gap}."
    if len(data) < offered:
        yield f"Sampled {len(data):,} of {offered:,} rows with seed {seed}, labelled ones first."
