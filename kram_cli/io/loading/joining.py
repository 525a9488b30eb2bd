"""Which rows of two inputs go together, by position or by id: for --original and align."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.inputs import Input, open_input
from kram_cli.io.interfaces import Source
from kram_cli.io.loading.labels import LabelTable, first_rows
from kram_cli.io.loading.row_order import check_order
from kram_cli.io.loading.warnings import InputWarning


def id_names(id_column: str | None, by_position: bool) -> tuple[str, str]:
    """What each side calls its ids, from `a` or `a=b`. Empty for pairing by position."""
    if id_column and by_position:
        raise KramError("--id and --by-position cannot go together. Leave out one of them.")
    ours, _, theirs = (id_column or "").partition("=")
    return ours, theirs or ours


@dataclass(frozen=True, eq=False)
class Join:
    """Two inputs that hold the same rows, such as before and after erasure."""

    first: Input
    second: Input
    partners: np.ndarray
    """For each row of the first, its row in the second, or -1."""
    ids: pa.Array | None = None
    """The first's, where the rows were paired by id."""
    warnings: Sequence[InputWarning] = ()

    @property
    def matched(self) -> int:
        return int((self.partners >= 0).sum())

    def pair_numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row of each input, a number from 0 that it shares with its partner, or -1."""
        paired, count = self.partners >= 0, np.arange(self.matched)
        ours, theirs = np.full(self.first.rows, -1), np.full(self.second.rows, -1)
        ours[paired] = theirs[self.partners[paired]] = count
        return ours, theirs


def open_pair(
    first: str,
    second: str,
    embedding: str | None,
    labels: Collection[str] = (),
    besides: Sequence[Source] = (),
) -> tuple[Input, Input]:
    """`embedding` is `a=b` for a name on each side, or one name that either side may lack."""
    ours, equals, theirs = (embedding or "").partition("=")

    def opened(a: str, b: str) -> tuple[Input, Input]:
        return (
            open_input(first, embedding=a or None, labels=labels, besides=besides),
            open_input(second, embedding=b or None, labels=labels, besides=besides),
        )

    try:
        return opened(ours, theirs if equals else ours)
    except KramError:
        if ours and not equals:
            for names in ((ours, ""), ("", ours)):
                with suppress(KramError):
                    return opened(*names)
        raise


def join_inputs(
    first: Input, second: Input, id_column: str | None, by_position: bool = False
) -> Join:
    """By position, or by `id_column`, which is `a=b` where the two name it differently."""
    ours, theirs = id_names(id_column, by_position)
    tables, ids = [LabelTable.of(first), LabelTable.of(second)], None
    if ours:
        ids, others = tables[0].ids(ours), tables[1].ids(theirs)
        by_position = len(ids.unique()) == len(ids)
        if not ids.equals(others):  # ids that repeat, such as a person's, still pair up in order
            return _by_id(first, second, ids, others)
    if first.rows != second.rows:
        raise KramError(
            f"{first.name} has {first.rows:,} rows and {second.name} has {second.rows:,}."
            f"{first.transposed(second.rows) or second.transposed(first.rows)} "
            "Give the same rows in the same order, or match them with --id COLUMN."
        )
    unordered = [each.name for each in (first, second) if not each.ordered]
    warnings = [] if by_position else check_order(tables, unordered)[0]
    return Join(first, second, np.arange(first.rows), ids, warnings)


def _by_id(first: Input, second: Input, ids: pa.Array, others: pa.Array) -> Join:
    for given, own in ((first, ids), (second, others)):
        rows = first_rows(own, own)
        if len(repeats := np.flatnonzero((rows >= 0) & (rows != np.arange(len(own))))):
            raise KramError(
                f"{given.name}: the id {own[repeats[0]].as_py()!r} is in rows {rows[repeats[0]]:,} "
                f"and {repeats[0]:,}, so its rows cannot be paired. Use a column that is unique, "
                "or leave out --id."
            )
    join = Join(first, second, first_rows(ids, others), ids)
    if not join.matched:
        raise KramError(
            f"No id in {first.name} (the first is {ids[0].as_py()!r}) is in {second.name} (the "
            f"first is {others[0].as_py()!r}). Check the --id column; ids are compared as text."
        )
    return join
