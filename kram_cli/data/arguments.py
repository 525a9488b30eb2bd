"""The labels that a Python caller hands in, with one value for each row."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.data.arrays import as_column
from kram_cli.data.concepts import Concept, concept_of, parse_spec
from kram_cli.data.doubts import INSIST, is_shuffled_index
from kram_cli.data.labels import Kind, as_codes, as_text, read_labels


class Arguments:
    def __init__(self, rows: int, missing: Any) -> None:
        self._rows = rows
        self._missing = [] if missing is None else np.array(missing, object).ravel().tolist()

    def concepts(
        self, given: Any, role: str, kind: Kind | None = None, like: Sequence[Concept] = ()
    ) -> tuple[Concept, ...]:
        """Read an array, or a mapping or a table with a concept in each column."""
        name = getattr(given, "name", None)
        name = name if name and isinstance(name, str) else like[0].name if like else role
        named = {} if given is None else _columns(given) or {name: given}
        if isinstance(given, Mapping) and not given:
            raise KramError(f"No {role} was given. Give an array of labels for at least one.")
        if not like:
            return tuple(self._concept(spec, values, kind) for spec, values in named.items())
        named = {parse_spec(spec)[0]: values for spec, values in named.items()}
        if unknown := named.keys() - {each.name for each in like}:
            raise KramError(f"The examples have no labels for {min(unknown)!r}.")
        return tuple(
            self._concept(each.name, named[each.name], each.kind, each)
            if each.name in named
            else each.unlabelled(self._rows)
            for each in like
        )

    def codes(self, values: Any, name: str) -> np.ndarray | None:
        return None if values is None else as_codes(self._labels(values, name, "categorical"))

    def text(self, values: Any, name: str, null: str | None = None) -> np.ndarray | None:
        if isinstance(column := None if values is None else as_column(values, name), np.ndarray):
            raise KramError(f"{name} has shape {column.shape}. Give one value for each row of x.")
        return None if column is None else self.counted(as_text(column, null), name)

    def counted(self, values: np.ndarray, name: str) -> np.ndarray:
        if len(values) != self._rows:
            raise KramError(
                f"{name} has {len(values):,} values for {self._rows:,} rows. Give one for each "
                "row, with None or NaN where a label is unknown."
            )
        return values

    def _concept(
        self, spec: str, values: Any, default: Kind | None, like: Concept | None = None
    ) -> Concept:
        name, stated = parse_spec(spec)
        kind = stated or default
        terms = [term.strip() for term in name.split("+")]
        combined = len(terms) > 1 and isinstance(values, tuple) and len(values) == len(terms)
        parts = dict(zip(terms, values, strict=True)) if combined else _columns(values)
        each_kind = "vector" if len(parts) > 1 and not combined else kind
        columns = {
            parse_spec(part)[0]: self._labels(cells, part, parse_spec(part)[1] or each_kind)
            for part, cells in (parts or {name: values}).items()
        }
        return concept_of(name, columns, kind, combined, like)

    def _labels(self, values: Any, name: str, kind: Kind | None) -> np.ndarray:
        return self.counted(read_labels(values, kind, self._missing, repr(name)), repr(name))


def shuffled_index(x: Any, others: Sequence[Any]) -> str | None:
    """Refuse pandas objects that hold one index in two orders, and name one that is shuffled."""
    indexes = list(_indexes([x, *others]))
    for index in indexes[1:]:
        if not index.equals(indexes[0]) and index.symmetric_difference(indexes[0]).empty:
            raise KramError(
                "Two of the pandas objects have the same index, but in another order. Put them in "
                f"one order, as with .loc[index]. {INSIST}"
            )
    shuffled = any(
        index.dtype.kind in "iu" and is_shuffled_index(index.values) for index in indexes
    )
    return "the labels" if shuffled and not hasattr(x, "iloc") else None


def _indexes(values: Sequence[Any]) -> Iterator[Any]:
    for each in values:
        if hasattr(each, "iloc"):
            yield each.index
        elif isinstance(each, Mapping | tuple):
            yield from _indexes([*each.values()] if isinstance(each, Mapping) else each)


def _columns(table: Any) -> dict[str, Any]:
    """Return the columns of a mapping, or of an Arrow, pandas or polars table."""
    names = getattr(table, "column_names", None) or getattr(table, "columns", ())
    return {str(name): table[name] for name in (table if isinstance(table, Mapping) else names)}
