"""The one way in which columns become a checked `Dataset`, for the commands and the Python API."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.rowhash import row_hashes
from kram_cli.data import doubts, sampling, splits
from kram_cli.data.concepts import Concept, coded_like, combinations, combine, make_concept
from kram_cli.data.dataset import Dataset
from kram_cli.data.labels import Kind, as_codes, as_text, has_label

_FALSE_MATCHES = 1e-3
"""The most of a fresh file's rows that a model's record of its training rows wrongly claims."""
_FEWEST_FRESH_ROWS = 100
_MATCHES_IN_A_DRAW = 32
_FEWEST_DRAWS = 50
"""A huge group is sampled in parts, since a sample of a few groups could decide nothing."""

Gather = Callable[[np.ndarray], np.ndarray]
"""Given ascending row numbers, it returns those rows."""


@dataclass(frozen=True, eq=False)
class Labels:
    """The columns of one concept, as `read_labels` gives them."""

    name: str
    kind: Kind | None
    """The kind that the user stated."""
    columns: dict[str, np.ndarray]
    combined: bool = False
    """Its classes are the combinations of its columns' classes."""
    like: Concept | None = None
    """A concept whose kind and classes it takes. It may then have no columns."""

    def concept(self, rows: np.ndarray) -> Concept:
        """Return the concept on some rows."""
        columns = {name: labels[rows] for name, labels in self.columns.items()}
        if self.like and not columns:
            return self.like.unlabelled(len(rows))
        if self.combined and self.like:
            parts = tuple(map(coded_like, self.like.parts, columns.values()))
            return replace(coded_like(self.like, combinations(parts)), parts=parts)
        if self.combined:
            return combine(self.name, [make_concept(*column) for column in columns.items()])
        first, *others = columns.values()
        labels = np.column_stack([first, *others]) if others else first
        if self.like:
            return coded_like(self.like, labels)
        return make_concept(self.name, labels, self.kind, list(columns))


@dataclass(frozen=True, eq=False, kw_only=True)
class Columns:
    """Everything that is known of an input's rows. Vectors are read only for the chosen rows."""

    rows: int
    vectors: Gather
    batches: Callable[[], Iterable[np.ndarray]]
    floats: bool = True
    """The vectors are stored as floats."""
    concepts: Sequence[Labels] = ()
    tasks: Sequence[Labels] = ()
    by: Sequence[Labels] = ()
    groups: np.ndarray | None = None
    matches: np.ndarray | None = None
    ids: pa.Array | None = None
    holds_groups: bool = True
    """The groups stand beside the vectors, and not in another file. So too for `holds_ids`."""
    holds_ids: bool = True
    texts: Gather | None = None
    original: Gather | None = None
    has_original: np.ndarray | bool = True
    order_confirmed: bool = False
    """Ids, or the user, say that the original's rows are in the same order."""
    shuffled_index: str | None = None
    """The name of a table of labels whose own row numbers are out of order."""
    doubts: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which of the rows go into a `Dataset`."""

    skip: Callable[[np.ndarray], np.ndarray] | None = None
    """Given vectors, it returns True for those that a model trained on. They are left out."""
    max_rows: int | None = None
    whole_groups: bool | None = None
    """Sample groups and not rows. By default that is done where the groups are visible."""
    seed: int = 0


def build_dataset(columns: Columns, selection: Selection) -> Dataset:
    """Choose the rows, read their vectors and labels, and run every check on them."""
    groups, visible = _groups(columns)
    matches = None if columns.matches is None else as_codes(columns.matches)
    available = np.ones(columns.rows, bool) & columns.has_original
    trained = _trained_rows(columns, selection, [groups, matches])
    on_training_rows = _too_few_are_fresh(columns, trained, available)
    skipped = trained & (not on_training_rows)
    offered = np.flatnonzero(available & ~skipped)
    whole = [labels.concept(offered) for labels in columns.concepts]

    size = selection.max_rows or columns.rows
    together, most = matches, _MATCHES_IN_A_DRAW
    if visible if selection.whole_groups is None else selection.whole_groups:
        together, most = groups, max(size // _FEWEST_DRAWS, _MATCHES_IN_A_DRAW)
    draws = sampling.draws(columns.rows, selection.seed, together, most)[offered]
    labelled = np.array([each.labelled for each in whole], bool).reshape(-1, len(offered))
    chosen, fair = sampling.sample(labelled.T, draws, size)
    rows = offered[chosen]
    kept = fair | ~labelled.T[chosen]  # A row that lacks one part of a concept keeps the others.

    data = Dataset(
        vectors=columns.vectors(rows),
        concepts=tuple(c.take(chosen).only(own) for c, own in zip(whole, kept.T, strict=True)),
        tasks=tuple(labels.concept(rows) for labels in columns.tasks),
        by=tuple(labels.concept(rows) for labels in columns.by),
        groups=None if groups is None else splits.factorize(groups[rows]),
        groups_are_visible=visible,
        matches=None if matches is None else matches[rows],
        original=columns.original(rows) if columns.original else None,
        ids=None if columns.ids is None else as_text(columns.ids.take(rows), null=""),
        texts=columns.texts(rows) if columns.texts else None,
        positions=rows,
        total_rows=columns.rows,
        labelled_rows={
            each.name: int(_labelled(each, columns.rows).sum()) for each in columns.concepts
        },
        skipped_rows=int(skipped.sum()),
        on_training_rows=on_training_rows,
    )
    blocking = (*columns.doubts, *_doubts(columns, whole, data))
    return replace(
        data,
        notes=tuple(_notes(data, len(offered), selection.seed)),
        warnings=(*blocking, *_warnings(columns, data)),
        blocking_warnings=blocking,
    )


def _groups(columns: Columns) -> tuple[np.ndarray | None, bool]:
    """Return the groups, and whether they are visible. Rows that share an id are one person's."""
    groups = None
    visible = False
    if columns.groups is not None:
        codes = as_codes(columns.groups)
        groups = splits.separate(codes, codes < 0)
        visible = columns.holds_groups
    if columns.ids is not None:
        codes = as_codes(columns.ids)
        if (codes >= 0).sum() > codes.max() + 1:
            groups = splits.link(splits.separate(codes, codes < 0), groups)
            visible = visible or columns.holds_ids
    return groups, visible


def _labelled(labels: Labels, rows: int) -> np.ndarray:
    if not labels.columns:
        return np.zeros(rows, bool)
    return np.all([has_label(column) for column in labels.columns.values()], axis=0)


def _trained_rows(
    columns: Columns, selection: Selection, codes: Sequence[np.ndarray | None]
) -> np.ndarray:
    """Return True for a model's training rows, and for the rest of their groups and matches."""
    if not selection.skip:
        return np.zeros(columns.rows, bool)
    flags = []
    hashes = []
    for vectors in columns.batches():
        flags.append(selection.skip(vectors))
        hashes.append(row_hashes(vectors[flags[-1]]))
    trained = np.concatenate(flags)
    # A few false matches, or many copies of one, must not cost a fresh file whole groups.
    expected = _FALSE_MATCHES * columns.rows
    if len(np.unique(np.concatenate(hashes))) <= expected + 4 * expected**0.5:
        return trained
    related = (np.isin(each, each[trained]) & (each >= 0) for each in codes if each is not None)
    return np.any([trained, *related], axis=0)


def _too_few_are_fresh(columns: Columns, trained: np.ndarray, available: np.ndarray) -> bool:
    """Whether a model trained on so many of the usable rows that the rest cannot be audited."""
    usable = [available & _labelled(each, columns.rows) for each in columns.concepts] or [available]
    return any(
        (rows & ~trained).sum() < min(_FEWEST_FRESH_ROWS, (rows & trained).sum()) for rows in usable
    )


def _doubts(columns: Columns, whole: Sequence[Concept], data: Dataset) -> Iterator[str]:
    for labels, everywhere, concept in zip(columns.concepts, whole, data.concepts, strict=True):
        if not labels.kind:
            yield from doubts.no_answer_codes(concept, stated=False)
        if len(concept) < len(everywhere) and not labels.like:
            _check_varies(concept, len(everywhere))
            yield from doubts.sampled_away(everywhere, concept)
    if not columns.floats:
        yield from doubts.packed_bits(data.vectors, floats=False)
    if data.original is not None and not columns.order_confirmed:
        yield from doubts.original_in_another_order(data.vectors, data.original)
    if columns.shuffled_index:
        labelled = [concept for concept in (*data.concepts, *data.tasks) if concept.labelled.any()]
        if labelled and not any(doubts.follows_the_vectors(data.raw, c) for c in labelled):
            yield (
                f"The rows of {columns.shuffled_index} are numbered in another order than they "
                f"stand in. Sort them by their index or id. {doubts.INSIST}"
            )


def _check_varies(sample: Concept, rows: int) -> None:
    values = sample.values[sample.labelled]
    if (values == values[:1]).all():
        raise KramError(
            f"{sample.name!r} varies among the {rows:,} rows, but not in a sample of "
            f"{len(sample):,}. Raise --max-rows."
        )


def _warnings(columns: Columns, data: Dataset) -> Iterator[str]:
    if zero := len(data) - np.count_nonzero(data.raw.any(1)):
        yield (
            f"{zero:,} of {len(data):,} rows are all-zero vectors, as a failed encoding leaves. If "
            "it failed more for some people, they give that away. Encode them again or remove them."
        )
    if columns.floats:
        yield from doubts.packed_bits(data.vectors, floats=True)
    stated = [c for labels, c in zip(columns.concepts, data.concepts, strict=True) if labels.kind]
    for concept in (*stated, *data.tasks):
        yield from doubts.no_answer_codes(concept, stated=True)


def _notes(data: Dataset, offered: int, seed: int) -> Iterator[str]:
    total = data.total_rows
    for concept in (*data.concepts, *data.tasks):
        unlabelled = total - data.labelled_rows.get(concept.name, total)
        gap = f"; {unlabelled:,} of {total:,} rows have no label" if unlabelled else ""
        if unlabelled < total:
            yield f"{concept.name!r} is {concept.summary}{gap}."
    if len(data) < offered:
        partly = any(0 < count < total for count in data.labelled_rows.values())
        first = ", labelled ones first" if partly else ""
        yield f"Sampled {len(data):,} of {offered:,} rows with seed {seed}{first}."
