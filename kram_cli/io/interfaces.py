"""`Source` and `Table`: all that the rest of kram knows of where rows are kept."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io import structs, vectors

PROVENANCE = b"kram"
"""The key, in a schema's metadata, of the JSON list of erasures, oldest first."""
_JSON_ROWS = 512
"""The first rows of a text column, in which the keys of JSON objects are looked for."""

ReadBatches = Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class Hints:
    """What a file cannot say about itself."""

    labels: bool = False
    """It is read for its labels, so it need not hold vectors."""
    keep_blank_rows: bool = False


@dataclass(frozen=True)
class Table:
    """An open source, as Arrow columns."""

    format: str
    schema: pa.Schema
    length: Callable[[str], int]
    """Counts a column's rows. The arrays in one HDF5 or npz file need not agree."""
    read: ReadBatches
    """Reads columns of one length, in batches of at most the given number of rows."""
    row_bytes: Callable[[Sequence[str]], float] = lambda columns: 0
    tabular: bool = True
    """Whether every column has the same rows."""
    unordered: tuple[str, ...] = ()
    """Columns whose rows are named and have no order in the file."""
    in_path: tuple[str, ...] = ()
    """Columns that come from the names of folders."""
    unread: dict[str, str] = field(default_factory=dict)
    """The other things in the file, each with the reason that it is not a column."""
    linked: tuple[str, ...] = ()
    """The paths of other local files that hold some of its data."""

    @property
    def is_empty(self) -> bool:
        return not any(map(self.length, self.schema.names))

    def head(self, columns: Sequence[str], rows: int) -> dict[str, pa.Array]:
        """Return the first rows of some columns. A column without rows is left out."""
        groups = [columns] if self.tabular and columns else [[name] for name in columns]
        found: dict[str, pa.Array] = {}
        for group in groups:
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
    """The address as it may be shown."""
    size: int
    """The size in bytes."""
    relative: str = ""
    """For a shard, its path in the input's folder."""
    ordered: bool = True
    """Whether its rows have an order that another table could follow."""
    _json_keys: dict[str, list[str]] | None = None

    def __str__(self) -> str:
        return self.name

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that have one value for the whole source."""
        return {}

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
                table = _without_repeated_names(self.open_stored(hints or Hints(), stack))
            if not table.schema.names:
                unread = table.describe_unread()
                raise KramError(f"{self} has no column that kram can read.{unread}")
            if self._json_keys is None:
                texts = [each.name for each in table.schema if vectors.is_text(each.type)]
                with self.reporting_errors():
                    heads = table.head(texts, _JSON_ROWS)
                    self._json_keys = {name: structs.json_keys(heads[name]) for name in heads}
            derived = [
                *structs.struct_fields(table.schema),
                *structs.json_fields(self._json_keys),
                *structs.constants(self.partitions),
            ]
            yield self._with_derived(table, derived)

    def _with_derived(self, table: Table, derived: list[structs.Derived]) -> Table:
        """Add columns to a table. The names that it already has win."""
        taken = set(table.schema.names)
        added = {each.field.name: each for each in derived if each.field.name not in taken}
        fields = [*table.schema, *(each.field for each in added.values())]
        schema = pa.schema(fields, table.schema.metadata)

        def origins(names: Sequence[str]) -> list[str]:
            found = (added[name].origin if name in added else name for name in names)
            return list(dict.fromkeys(filter(None, found))) or [schema.field(0).name]

        def length(name: str) -> int:
            with self.reporting_errors():
                return int(table.length(origins([name])[0]))

        def column(batch: pa.RecordBatch, name: str) -> pa.Array:
            if name not in added:
                return batch[name]
            return added[name].compute(batch[added[name].origin or 0])

        def read(names: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
            wanted = pa.schema(map(schema.field, names))
            with self.reporting_errors():
                for stored in table.read(origins(names), size):
                    batch = pa.record_batch([column(stored, name) for name in names], schema=wanted)
                    yield from (batch.slice(start, size) for start in range(0, len(batch), size))

        in_path = tuple(name for name, each in added.items() if each.origin is None)
        return replace(table, schema=schema, length=length, read=read, in_path=in_path)


def _without_repeated_names(table: Table) -> Table:
    """Set aside the columns that share a name, so that only asking for one is an error."""
    counts = Counter(table.schema.names)
    why = "is the name of more than one column. Rename one."
    repeated = {name: why for name, count in counts.items() if count > 1}
    fields = [each for each in table.schema if each.name not in repeated]
    schema = pa.schema(fields, table.schema.metadata)
    return replace(table, schema=schema, unread=repeated | table.unread)
