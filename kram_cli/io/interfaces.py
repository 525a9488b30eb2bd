"""`Source` and `Table`: all that the rest of kram knows of where rows are kept."""

import json
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.io import vectors

PROVENANCE = b"kram"  # A schema's metadata has the JSON list of erasures under this key.
_INNER = b"kram.nested"  # A part of another column has this key in its metadata.
_JSON_ROWS = 512  # The keys of JSON objects are looked for in so many first rows of text.

ReadBatches = Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]


class Hints(NamedTuple):
    """What a file cannot say about itself."""

    labels: bool = False  # It is read for its labels, so it need not hold vectors.
    keep_blank_rows: bool = False


@dataclass(frozen=True)
class Table:
    """An open source, as Arrow columns."""

    format: str
    schema: pa.Schema
    length: Callable[[str], int]
    read: ReadBatches  # It gives columns of one length, in batches of at most so many rows.
    row_bytes: Callable[[Sequence[str]], float] = lambda columns: 0
    tabular: bool = True  # All columns have the same rows, which those of HDF5 or npz need not.
    unordered: tuple[str, ...] = ()  # The rows of these columns have names and no order.
    in_path: tuple[str, ...] = ()  # These columns come from the names of folders.
    unread: dict[str, str] = field(default_factory=dict)  # This is why other parts are not read.
    linked: tuple[str, ...] = ()  # These other local files hold some of its data.

    @property
    def is_empty(self) -> bool:
        return not any(map(self.length, self.schema.names))

    def head(self, columns: Sequence[str], rows: int) -> dict[str, pa.Array]:
        """Return the first rows of some columns. A column without rows is left out."""
        found: dict[str, pa.Array] = {}
        for group in [columns] if self.tabular and columns else [[name] for name in columns]:
            batches = []
            for batch in self.read(group, rows):
                batches.append(batch)
                if sum(map(len, batches)) >= rows:
                    break
            for name in group if batches else ():
                found[name] = pa.concat_arrays([batch[name] for batch in batches])[:rows]
        return found

    def describe_unread(self) -> str:
        return "".join(f" {name!r} {why}" for name, why in list(self.unread.items())[:3])


class Source(ABC):
    """One stored table, which gives the same rows in the same order each time that it is read.

    It holds nothing open, so it can be sent to another process.
    """

    name: str
    size: int
    relative: str = ""  # For a shard, this is its path in the input's folder.
    ordered: bool = True  # Its rows have an order that another table could follow.
    partitions: Mapping[str, str | None] = {}  # These columns have one value in all its rows.
    _json_keys: dict[str, list[str]] | None = None

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def open_stored(self, hints: Hints, stack: ExitStack) -> Table:
        """Return the stored columns. What needs closing goes on the stack."""

    @abstractmethod
    def reporting_errors(self) -> AbstractContextManager[None]:
        """Turn a library's errors into `KramError`."""

    @abstractmethod
    def sha256(self) -> str:
        """Return the digest of the content that reading gives."""

    @abstractmethod
    def check_unchanged(self) -> None:
        """Refuse a source that has changed since it was first looked at."""

    def provenance_beside(self) -> str | bytes:
        """Return the JSON record of erasure that is kept outside the table, if there is one."""
        return ""

    @contextmanager
    def open(self, hints: Hints | None = None) -> Iterator[Table]:
        """Open the stored columns, with those that nested fields and partitions add."""
        with ExitStack() as stack:
            with self.reporting_errors():
                table = self._completed(self.open_stored(hints or Hints(), stack))
            yield table

    def _completed(self, table: Table) -> Table:
        counts = Counter(table.schema.names)
        why = "is the name of more than one column. Rename one."  # It matters only if it is used.
        table = replace(table, unread={n: why for n in counts if counts[n] > 1} | table.unread)
        fields = {each.name: each for each in table.schema if counts[each.name] == 1}
        if not fields:
            raise KramError(f"{self} has no column that kram can read.{table.describe_unread()}")
        if self._json_keys is None:
            heads = table.head([n for n in fields if vectors.is_text(fields[n].type)], _JSON_ROWS)
            self._json_keys = {name: _json_keys(cells) for name, cells in heads.items()}
        keys = defaultdict(list, self._json_keys)
        origins = {name: name for name in fields}  # Each column is read from this stored one.
        for name, stored in list(fields.items()):
            for part, _ in _parts(name, pa.nulls(0, stored.type), keys[name]):
                fields.setdefault(part.name, part)
                origins.setdefault(part.name, name)
        in_path = {n: pa.scalar(v, "string") for n, v in self.partitions.items() if n not in fields}
        fields |= {n: pa.field(n, "string", metadata={vectors.UNTYPED: ","}) for n in in_path}
        first = next(iter(origins))

        def length(name: str) -> int:
            with self.reporting_errors():
                return int(table.length(origins.get(name, first)))

        def read(names: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
            needed = list({origins[name]: None for name in names if name in origins}) or [first]
            outer = {origins[name] for name in names if origins.get(name, name) != name}
            schema = pa.schema(map(fields.get, names))
            with self.reporting_errors():
                for batch in table.read(needed, size):
                    found = {name: pa.repeat(value, len(batch)) for name, value in in_path.items()}
                    for n in outer:
                        found |= {f.name: a for f, a in _parts(n, batch[n], keys[n])}
                    found |= {name: batch[name] for name in needed}
                    batch = pa.record_batch([found[name] for name in names], schema=schema)
                    yield from (batch.slice(start, size) for start in range(0, len(batch), size))

        schema = pa.schema(fields.values(), table.schema.metadata)
        return replace(table, schema=schema, length=length, read=read, in_path=tuple(in_path))


def is_inner(field: pa.Field) -> bool:
    return _INNER in (field.metadata or {})


def _parts(name: str, cells: pa.Array, keys: Sequence[str]) -> Iterator[tuple[pa.Field, pa.Array]]:
    """Yield each field of a struct at any depth, or each of a text's JSON `keys`, as `a.b`."""
    objects = list(map(_json_object, cells.to_pylist())) if keys else []
    for key in keys:
        texts = [None if each.get(key) is None else str(each[key]) for each in objects]
        field = pa.field(f"{name}.{key}", pa.string(), metadata={_INNER: "", vectors.UNTYPED: ","})
        yield field, pa.array(texts, pa.string())
    if pa.types.is_struct(cells.type):
        for member, inner in zip(cells.type, cells.flatten(), strict=True):
            yield pa.field(f"{name}.{member.name}", inner.type, metadata={_INNER: ""}), inner
            yield from _parts(f"{name}.{member.name}", inner, ())
    elif vectors.is_list(cells.type) and pa.types.is_struct(cells.type.value_type):
        # An embedding service answers each request with a list of one result.
        lengths = vectors.lengths_of(cells)
        only_items = cells.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths != 1))
        for field, inner in _parts(name, only_items, ()):
            has_floats = vectors.is_list(inner.type) and pa.types.is_floating(inner.type.value_type)
            if has_floats or field.name.endswith(".embedding"):
                yield field, inner


def _json_keys(texts: pa.Array) -> list[str]:
    """Return the keys of the JSON objects in some text, where they have single values."""
    texts = texts.cast(pa.large_string())
    objects = map(_json_object, texts.filter(pc.starts_with(texts, "{")).to_pylist())
    pairs = (pair for each in objects for pair in each.items())
    return list({key: None for key, value in pairs if not isinstance(value, (dict, list))})


def _json_object(text: str | None) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return {**json.loads(text or "{}")}
    return {}
