"""`Source` and `Sink`: all that the rest of kram knows of where rows are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.io import structs
from kram_cli.io.formats.base import PROVENANCE, Format, OutputSpec
from kram_cli.io.vectors import UNTYPED

__all__ = ["PROVENANCE", "Hints", "Sink", "Source", "Table"]


@dataclass(frozen=True)
class Hints:
    """What a file cannot say about itself."""

    labels: bool = False
    """It is read for its labels, so it need not hold vectors."""
    keep_blank_rows: bool = False


@dataclass(frozen=True)
class Table:
    """An open source, as Arrow columns."""

    format: Format
    """With this source's own arrangement, which an output in the same format repeats."""
    schema: pa.Schema
    length: Callable[[str], int]
    """A column's rows. The arrays in one HDF5 or npz file need not agree."""
    read: Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]
    """Some columns of one length, in batches of at most so many rows."""
    row_bytes: Callable[[Sequence[str]], float] = lambda columns: 0
    tabular: bool = True
    """Every column has the same rows."""
    hidden: tuple[pa.Field, ...] = ()
    """Columns that `read` also gives, for the format's own writer."""
    unordered: tuple[str, ...] = ()
    """Columns whose rows are named and have no order in the file."""
    in_path: tuple[str, ...] = ()
    """Columns that come from the names of folders."""
    unread: dict[str, str] = field(default_factory=dict)
    """What else the file holds, and why each is not a column."""
    linked: tuple[str, ...] = ()
    """The paths of other local files that hold some of its data."""

    @property
    def is_empty(self) -> bool:
        return not any(map(self.length, self.schema.names))

    def head(self, columns: Sequence[str], rows: int) -> dict[str, pa.Array]:
        """The first rows of those of some columns that have any, whatever their lengths."""
        groups = [columns] if self.tabular and columns else [[name] for name in columns]
        found: dict[str, pa.Array] = {}
        for group in groups:
            parts, left = [], rows
            for batch in self.read(group, rows):
                parts.append(batch.slice(0, left))
                if (left := left - len(batch)) <= 0:
                    break
            if parts:
                found |= {name: pa.concat_arrays([part[name] for part in parts]) for name in group}
        return found

    def skip_reasons(self) -> str:
        return "".join(f" {name!r} {why}" for name, why in list(self.unread.items())[:3])


class Source(ABC):
    """One stored table, which gives the same rows in the same order each time that it is read.

    It holds nothing open, so it can be sent to another process.
    """

    name: str
    """As it may be shown."""
    size: int
    """In bytes."""
    relative: str = ""
    """For a shard, its path in the input's folder."""
    ordered: bool = True
    """Whether its rows have an order that another table could follow."""

    @property
    def partitions(self) -> dict[str, str | None]:
        """Columns that have one value for the whole source."""
        return {}

    @abstractmethod
    def open_stored(self, hints: Hints, stack: ExitStack) -> Table:
        """The stored columns. What needs closing goes on the stack."""

    @abstractmethod
    def reporting_errors(self) -> AbstractContextManager[None]:
        """Turn a library's errors into `KramError`."""

    @abstractmethod
    def sha256(self) -> str: ...

    @abstractmethod
    def check_unchanged(self) -> None:
        """Refuse a source that has changed since it was first looked at."""

    def provenance_beside(self) -> str | bytes:
        """The JSON record of erasure that is kept outside the table, if there is one."""
        return ""

    def __str__(self) -> str:
        return self.name

    @contextmanager
    def open(self, hints: Hints | None = None) -> Iterator[Table]:
        """The stored columns, the partitions, and each field of a struct as a column."""
        with ExitStack() as stack:
            with self.reporting_errors():
                table = self.open_stored(hints or Hints(), stack)
            names = table.schema.names
            if len(set(names)) < len(names):
                twice = listed(sorted({name for name in names if names.count(name) > 1}))
                raise KramError(f"{self} has more than one column named {twice}. Rename one.")
            if not names:
                raise KramError(f"{self} has no column that kram can read.{table.skip_reasons()}")
            yield self._with_derived_columns(table)

    def _with_derived_columns(self, table: Table) -> Table:
        names = table.schema.names
        constant = {key: value for key, value in self.partitions.items() if key not in names}
        fields = [pa.field(key, pa.string(), metadata={UNTYPED: b","}) for key in constant]
        schema = structs.with_inner_fields(pa.schema([*table.schema, *fields]))
        known = {each.name: each for each in (*schema, *table.hidden)}
        steps = {name: structs.steps_to(each) for name, each in known.items()}

        def length(column: str) -> int:
            with self.reporting_errors():
                return int(table.length(names[0] if column in constant else str(steps[column][0])))

        def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
            stored = dict.fromkeys(str(steps[name][0]) for name in columns if name not in constant)
            wanted = pa.schema([known[name] for name in columns])
            with self.reporting_errors():
                for batch in filter(len, table.read(list(stored) or names[:1], size)):
                    arrays = [
                        pa.repeat(pa.scalar(constant[name], pa.string()), len(batch))
                        if name in constant
                        else structs.extract(batch, steps[name])
                        for name in columns
                    ]
                    yield pa.RecordBatch.from_arrays(arrays, schema=wanted)

        schema = schema.with_metadata(table.schema.metadata or {})
        return replace(table, schema=schema, length=length, read=read, in_path=tuple(constant))


class Sink(ABC):
    """One table to write. It can be sent to another process."""

    name: str
    format: Format | None
    """None for a shard of a folder, which keeps its input's format."""

    @abstractmethod
    def check(self, inputs: Sequence[Source]) -> None:
        """Refuse, before any work is done, what could not or must not be written."""

    @abstractmethod
    def earlier_provenance(self) -> str | bytes:
        """The JSON record of erasure in the output that this one would replace."""

    @abstractmethod
    def write(
        self, batches: Iterator[pa.RecordBatch], spec: OutputSpec, confirm: Callable[[], None]
    ) -> None:
        """Commit all of the batches, if `confirm` does not raise, or else leave nothing."""
