"""Two inputs that hold the same rows, before and after erasure."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from kram_cli.errors import KramError
from kram_cli.io import Source, open_source


def open_pair(
    first: str, second: str, embedding: str | None, labels: Collection[str] = ()
) -> tuple[Source, Source]:
    """`embedding` is `a=b` for a name on each side, or one name that either side may lack."""
    ours, equals, theirs = (embedding or "").partition("=")
    attempts = [(ours, theirs)] if equals or not ours else [(ours, ""), ("", ours), (ours, ours)]

    def opened(a: str, b: str) -> tuple[Source, Source]:
        return (
            open_source(first, embedding=a or None, labels=labels),
            open_source(second, embedding=b or None, labels=labels),
        )

    *fallbacks, preferred = attempts
    try:
        return opened(*preferred)
    except KramError:
        for names in fallbacks:
            with suppress(KramError):
                return opened(*names)
        raise


def require_equal_rows(first: Source, second: Source) -> None:
    if first.rows != second.rows:
        raise KramError(
            f"{first.name} has {first.rows:,} rows and {second.name} has {second.rows:,}. "
            "Give the same rows in the same order, or match them with --id COLUMN."
        )


def read_ids(source: Source, column: str) -> np.ndarray:
    return np.concatenate([batch.ids for batch in source.batches(column) if batch.ids is not None])


def match(ids: np.ndarray, name: str, others: np.ndarray, other_name: str) -> np.ndarray:
    """For each of `ids`, its row among `others`, or -1. An empty id matches nothing."""
    if np.array_equal(ids, others):  # ids that repeat, such as a person's, still pair up in order
        return np.arange(len(ids))
    _index(ids, name)
    index = _index(others, other_name)
    rows = np.array([index.get(each, -1) for each in ids.tolist()], np.int64)
    if (rows < 0).all():
        raise KramError(
            f"No id in {name} (the first is {str(ids[0])!r}) is in {other_name} (the first is "
            f"{str(others[0])!r}). Check the --id column; ids are compared as text."
        )
    return rows


def _index(ids: np.ndarray, name: str) -> dict[str, int]:
    index: dict[str, int] = {}
    for row, each in enumerate(ids.tolist()):
        if each and index.setdefault(each, row) != row:
            raise KramError(
                f"{name}: the id {each!r} is in rows {index[each]:,} and {row:,}, so its rows "
                "cannot be paired. Use a column that is unique, or leave out --id."
            )
    return index


def gather(source: Source, rows: np.ndarray) -> np.ndarray:
    """The vectors of these rows, in this order, from one pass."""
    vectors, order = np.empty((len(rows), source.width), np.float32), rows.argsort()
    ascending = rows[order]
    for batch in source.batches():
        span = slice(*np.searchsorted(ascending, [batch.start, batch.start + len(batch.vectors)]))
        vectors[order[span]] = batch.vectors[ascending[span] - batch.start]
    return vectors
