"""Which rows of two inputs go together, by position or by id, for --original and for align."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.wording import counted
from kram_cli.io.inputs import Input, open_input
from kram_cli.io.interfaces import Source
from kram_cli.io.loading.tables import LabelTable, first_rows


@dataclass(frozen=True, eq=False)
class Join:
    """Two inputs that hold the same rows, such as before and after erasure."""

    first: Input
    second: Input
    partners: np.ndarray
    """For each row of the first, its row in the second, or -1."""
    by_id: bool
    """Ids that do not repeat have paired the rows, so their order does not matter."""

    @property
    def matched(self) -> int:
        return int((self.partners >= 0).sum())

    def unpaired(self, side: Input, partner: str) -> Iterator[str]:
        """Yield a doubt if some rows of one of the two inputs have no `partner` in the other."""
        other = self.second if side is self.first else self.first
        if lost := side.rows - self.matched:
            yield (
                f"{side.name} has {counted(lost, 'row')} with no {partner} in {other.name}, which "
                "could not be checked. Give two inputs that hold the same rows."
            )

    def pair_numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each row of each input, a number that it shares with its partner, or -1."""
        paired = self.partners >= 0
        ours = np.full(self.first.rows, -1)
        theirs = np.full(self.second.rows, -1)
        ours[paired] = theirs[self.partners[paired]] = np.arange(self.matched)
        return ours, theirs


def open_pair(
    first: str,
    second: str,
    embedding: str | None,
    labels: Collection[str] = (),
    besides: Sequence[Source] = (),
) -> tuple[Input, Input]:
    """Open two inputs. `embedding` is `a=b`, or one name that one of the two may lack."""
    ours, equals, theirs = (embedding or "").partition("=")
    attempts = [(ours, ours), (ours, ""), ("", ours)] if ours and not equals else [(ours, theirs)]
    errors = []
    for a, b in attempts:
        try:
            return (
                open_input(first, embedding=a or None, labels=labels, besides=besides),
                open_input(second, embedding=b or None, labels=labels, besides=besides),
            )
        except KramError as error:
            errors.append(error)
    raise errors[0]


def join_inputs(first: Input, second: Input, our_id: str = "", their_id: str = "") -> Join:
    """Pair the rows by the columns of ids, or without them by position."""
    unique = False
    if our_id:
        ids = LabelTable.of(first).ids(our_id)
        others = LabelTable.of(second).ids(their_id)
        if not ids.equals(others):  # Ids that repeat, such as a person's, still pair up in order.
            return _by_id(first, second, ids, others)
        unique = len(ids.unique()) == len(ids)
    if first.rows != second.rows:
        raise KramError(
            f"{first.name} has {first.rows:,} rows and {second.name} has {second.rows:,}."
            f"{first.transposed(second.rows) or second.transposed(first.rows)} "
            "Give the same rows in the same order, or match them with --id COLUMN."
        )
    return Join(first, second, np.arange(first.rows), by_id=unique)


def _by_id(first: Input, second: Input, ids: pa.Array, others: pa.Array) -> Join:
    for given, own in ((first, ids), (second, others)):
        rows = first_rows(own, own)
        if len(repeats := np.flatnonzero((rows >= 0) & (rows != np.arange(len(own))))):
            raise KramError(
                f"{given.name}: the id {own[repeats[0]].as_py()!r} is in rows {rows[repeats[0]]:,} "
                f"and {repeats[0]:,}, so its rows cannot be paired. Use a column that is unique, "
                "or leave out --id."
            )
    join = Join(first, second, first_rows(ids, others), by_id=True)
    if not join.matched:
        raise KramError(
            f"No id in {first.name} (the first is {ids[0].as_py()!r}) is in {second.name} (the "
            f"first is {others[0].as_py()!r}). Check the --id column; ids are compared as text."
        )
    return join
