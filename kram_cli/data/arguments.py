"""The labels that a Python caller hands in, read as the columns of a file are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.data.arrays import as_column
from kram_cli.data.building import Gather, Labels
from kram_cli.data.concepts import Concept, parse_spec
from kram_cli.data.doubts import INSIST, is_shuffled_index
from kram_cli.data.labels import Kind, as_text, read_labels


class ArgumentReader:
    """Reads arguments that have one value for each of so many rows."""

    def __init__(self, rows: int, missing: Any) -> None:
        self._rows = rows
        self._missing = [] if missing is None else np.array(missing, object).ravel().tolist()

    def labels(self, given: Any, role: str, default: Kind | None = None) -> list[Labels]:
        """Read an array, or a mapping or a table with a concept in each column."""
        named = _named(given, role)
        if given is not None and not named:
            raise KramError(f"No {role} was given. Give an array of labels for at least one.")
        return [self._labels(spec, values, default) for spec, values in named.items()]

    def like(self, given: Any, templates: Sequence[Concept]) -> list[Labels]:
        """Read the labels that there are for some concepts, which may be none."""
        named = {parse_spec(k)[0]: v for k, v in _named(given, templates[0].name).items()}
        if unknown := named.keys() - {template.name for template in templates}:
            raise KramError(f"The examples have no labels for {min(unknown)!r}.")
        found = []
        for template in templates:
            labels = Labels(template.name, None, {})
            if template.name in named:
                labels = self._labels(template.name, named[template.name], template.kind)
            found.append(replace(labels, kind=None, like=template))
        return found

    def keys(self, values: Any, name: str) -> np.ndarray | None:
        """Read groups or matches."""
        return None if values is None else self._read(values, name, "categorical")

    def ids(self, values: Any) -> pa.Array | None:
        return None if values is None else pa.array(self.texts(values, "ids"), pa.large_string())

    def texts(self, values: Any, name: str) -> np.ndarray:
        column = as_column(values, name)
        if isinstance(column, np.ndarray):
            raise KramError(f"{name} has shape {column.shape}. Give one value for each row of x.")
        self.check_length(column, name)
        return as_text(column)

    def check_length(self, values: Any, name: str) -> None:
        if len(values) != self._rows:
            raise KramError(
                f"{name} has {len(values):,} values for {self._rows:,} rows. Give one for each row "
                "of x, with None or NaN where a label is unknown."
            )

    def _labels(self, spec: str, values: Any, default: Kind | None) -> Labels:
        name, stated = parse_spec(spec)
        kind = stated or default
        terms = [parse_spec(term.strip()) for term in name.split("+")]
        if len(terms) > 1 and isinstance(values, tuple) and len(values) == len(terms):
            parts = zip(terms, values, strict=True)
            columns = {term: self._read(each, term, own or kind) for (term, own), each in parts}
            return Labels(name, kind, columns, combined=True)
        if len(table := _columns(values)) > 1:
            return Labels(name, kind, {c: self._read(v, c, "vector") for c, v in table.items()})
        return Labels(name, kind, {name: self._read(values, name, kind)})

    def _read(self, values: Any, name: str, kind: Kind | None) -> np.ndarray:
        labels = read_labels(values, kind, self._missing, where=repr(name))
        self.check_length(labels, repr(name))
        return labels


def gatherer(values: np.ndarray) -> Gather:
    """Return a function that takes some rows, and copies nothing when it takes them all."""
    return lambda rows: values if len(rows) == len(values) else values[rows]


def pandas_order(arguments: Mapping[str, Any]) -> str | None:
    """Refuse pandas objects that hold the same index in two orders.

    The first argument is the vectors. If they have no index to confirm the order, return the name
    of any argument whose index is shuffled.
    """
    indexes = {}
    for name, given in arguments.items():
        for key, value in given.items() if isinstance(given, Mapping) else [(name, given)]:
            for each in value if isinstance(value, tuple) else [value]:
                if hasattr(each, "iloc"):
                    indexes[repr(key)] = each.index
    for name, index in indexes.items():
        first_name, first = next(iter(indexes.items()))
        if not index.equals(first) and index.isin(first).all() and first.isin(index).all():
            raise KramError(
                f"The index of {name} is in another order than that of {first_name}. Put them in "
                f"one order, as with .loc[index]. {INSIST}"
            )
    shuffled = (
        n for n, i in indexes.items() if i.dtype.kind in "iu" and is_shuffled_index(i.values)
    )
    return None if hasattr(next(iter(arguments.values())), "iloc") else next(shuffled, None)


def _columns(table: Any) -> dict[str, Any]:
    """Return the columns of an Arrow, pandas or polars table, and none for anything else."""
    names = getattr(table, "column_names", None) or getattr(table, "columns", ())
    return {str(name): table[name] for name in names}


def _named(given: Any, default: str) -> dict[str, Any]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return {str(spec): values for spec, values in given.items()}
    name = getattr(given, "name", None)
    return _columns(given) or {name if name and isinstance(name, str) else default: given}
