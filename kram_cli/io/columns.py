"""From what a user asks for to the columns, of the input or of label files, that hold it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kram_cli.concepts import Concept, Kind, combine, make_concept, parse_spec
from kram_cli.errors import KramError
from kram_cli.io.labels import LabelFile
from kram_cli.io.names import expand, find, no_column
from kram_cli.io.readers import format_of
from kram_cli.io.source import Source


class Column(NamedTuple):
    """A column and how it is to be read."""

    file: int | None
    """An index into the label files, or None for the input itself."""
    name: str
    kind: Kind | None


class Spec(NamedTuple):
    """A concept, before it is read."""

    name: str
    kind: Kind | None
    columns: tuple[Column, ...]
    combined: bool = False
    """Its classes are the combinations of its columns' classes."""

    def split(self, arrays: Mapping[Any, np.ndarray], rows: np.ndarray) -> list[list[np.ndarray]]:
        """Some rows' labels, as the sets of 1-d arrays whose combinations may be classes."""
        parts = [arrays[column][rows] for column in self.columns]
        lines = [line for part in parts for line in np.atleast_2d(part.T)]
        return [lines] if self.combined else [[line] for line in lines]

    def build(self, values: Sequence[np.ndarray]) -> Concept:
        """From each column's labels."""
        if self.combined:
            pairs = zip(self.columns, values, strict=True)
            return combine(self.name, [make_concept(c.name, each, c.kind) for c, each in pairs])
        labels = np.column_stack(values) if len(values) > 1 else values[0]
        return make_concept(self.name, labels, self.kind, [c.name for c in self.columns])


def mentioned(specs: Sequence[str]) -> Iterator[str]:
    """Every name or glob that some specs could mean, before the columns are known."""
    for spec in specs:
        for each in dict.fromkeys([spec, *spec.split("+")]):
            if name := parse_spec(each.strip())[0]:
                yield name


class Columns:
    """The columns of an input and of its label files."""

    def __init__(self, source: Source, files: Sequence[LabelFile]) -> None:
        self._source, self._files = source, files
        schemas = [*(file.schema for file in files), source.schema]
        self._names = list(dict.fromkeys(name for schema in schemas for name in schema.names))

    def resolve(self, spec: str, default: Kind | None = None) -> Spec:
        name, stated = parse_spec(spec)
        kind, parts = stated or default, expand(name, self._names)
        terms = [parse_spec(term.strip()) for term in name.split("+")]
        real = parts != [name] or self._source.find(name) or any(f.find(name) for f in self._files)
        if len(terms) > 1 and all(term for term, _ in terms) and not real:
            columns = tuple(self._locate(term, own or kind) for term, own in terms)
            return Spec(name, kind, columns, combined=True)
        each_kind = "vector" if len(parts) > 1 else kind
        return Spec(name, kind, tuple(self._locate(part, each_kind) for part in parts))

    def key(self, wanted: str) -> Column:
        """The input's own column has a value for every row, and a label file's only for some."""
        if name := self._source.find(wanted):
            return Column(None, name, "categorical")
        return self._locate(wanted, "categorical")

    def _locate(self, wanted: str, kind: Kind | None) -> Column:
        """Label files come first: whoever names one wants what is in it."""
        source, files = self._source, self._files
        found = [(index, name) for index, file in enumerate(files) if (name := file.find(wanted))]
        if len(found) > 1:
            raise KramError(
                f"{wanted!r} is in both {files[found[0][0]].name} and {files[found[1][0]].name}. "
                "Keep one; if they are shards, give their folder or a quoted glob as one --labels."
            )
        if found:
            return Column(*found[0], kind)
        if source.find(wanted) or not files:
            name = source.require(wanted, " Give other columns with --labels FILE.")
            return Column(None, name, kind)
        for file in files:
            if unread := find(wanted, list(file.unread), file.name):
                raise KramError(f"{file.name}: {unread!r} {file.unread[unread]}")
        where = f"{source.name}, with {' and '.join(file.name for file in files)},"
        text = any(format_of(file.files[0]) == "csv" for file in files)
        fix = " A CSV of labels needs a header line that names its columns." * text
        raise no_column(wanted, self._names, where, fix)
