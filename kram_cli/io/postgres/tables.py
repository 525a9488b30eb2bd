"""A PostgreSQL table or view as a `Source`."""

import hashlib
import re
import secrets
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import IO, Any

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io import vectors
from kram_cli.io.interfaces import Hints, Source, Table
from kram_cli.io.postgres.connection import Address, Column, locked_tables, safe_name

# isort: split
from psycopg import Connection, IsolationLevel  # the import above reports a missing extra
from psycopg.sql import SQL, Identifier

__all__ = ["safe_name", "sources", "stem"]

_PGVECTOR_TYPES = {"vector": pa.list_(pa.float32()), "halfvec": pa.list_(pa.float16())}
_DATE_TYPES = {
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
_ARROW_TYPES = _PGVECTOR_TYPES | _DATE_TYPES
_ARROW_TYPES |= {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "_float4": pa.list_(pa.float32()),
    "_float8": pa.list_(pa.float64()),
    "bytea": pa.binary(),
}
"""A column of any other type is read as its text."""
_BATCH_ROWS = 1024


def stem(address: str) -> str:
    return re.sub(r"\W+", "_", Address(address).path[-1])


def sources(address: str, besides: Sequence[Source]) -> tuple[list[Source], list[str]]:
    return [PostgresSource(Address(address))], []


class PostgresSource(Source):
    """Every pass reads one snapshot, under a lock that keeps CLUSTER and TRUNCATE away.

    A view may give other rows each time that it is asked, so it is copied to a temporary file.
    """

    ordered = False

    def __init__(self, address: Address) -> None:
        self.address = address
        self.name = address.name
        with address.reporting_errors(), address.connect() as connection:
            if not (relation := address.relation(connection)):
                raise KramError(f"{self.name} does not exist. Names are case-sensitive.")
        self.relation = relation
        self.size = relation.size
        self._is_view = relation.kind in ("v", "f")

    def __getstate__(self) -> dict[str, Any]:
        """Another process takes a snapshot of its own."""
        unsent = ("_connection", "_copy_of_view", "_rows")
        return {name: value for name, value in vars(self).items() if name not in unsent}

    @cached_property
    def _connection(self) -> Connection:
        connection = self.address.connect()
        weakref.finalize(self, connection.close)
        connection.isolation_level = IsolationLevel.REPEATABLE_READ
        if self.relation.kind in ("r", "p"):  # before the first query, which takes the snapshot
            connection.execute(SQL("LOCK {} IN ACCESS SHARE MODE").format(self.address.table))
        return connection

    def _select(self, expression: str, *columns: str) -> Any:
        wanted = SQL(expression).format(*map(Identifier, columns))
        query = SQL("SELECT {} FROM {}").format(wanted, self.address.table)
        return self._connection.execute(query).fetchall()[0][0]

    @cached_property
    def _schema(self) -> pa.Schema:
        return pa.schema(map(self._field, self.relation.columns.values()))

    def _field(self, column: Column) -> pa.Field:
        """Dates are read as text if any, such as 'infinity', is outside Python's range."""
        kind = _ARROW_TYPES.get(column.base_type, pa.string())
        is_far = "bool_or({} NOT BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999')"
        if column.base_type in _DATE_TYPES and self._select(is_far, column.name):
            kind = pa.string()
        notes = {vectors.UNTYPED: ","} if column.base_type == "numeric" else None
        return pa.field(column.name, kind, metadata=notes)

    @cached_property
    def _rows(self) -> int:
        if self._is_view:
            return sum(map(len, self._read((), _BATCH_ROWS)))
        return int(self._select("count(*)"))

    def _fetch(self, columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        fields = [self._schema.field(name) for name in columns]
        cells = [
            SQL("{}::text" if field.type == pa.string() else "{}").format(Identifier(field.name))
            for field in fields
        ]
        query = SQL("SELECT {} FROM {}").format(SQL(", ").join(cells), self.address.table)
        with self._connection.cursor(f"kram_{secrets.token_hex(8)}", binary=True) as cursor:
            cursor.execute(query)
            while rows := cursor.fetchmany(min(size, _BATCH_ROWS)):
                arrays = list(map(self._array, zip(*rows, strict=True), fields))
                yield pa.record_batch(arrays, list(columns))

    def _array(self, cells: Sequence[Any], field: pa.Field) -> pa.Array:
        if self.relation.columns[field.name].base_type in _PGVECTOR_TYPES:
            cells = [None if cell is None else cell.to_numpy() for cell in cells]
        try:
            return pa.array(cells, field.type)
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise KramError(f"{self}: {field.name!r} has arrays of several dimensions.") from error

    @cached_property
    def _copy_of_view(self) -> IO[bytes]:
        file = tempfile.NamedTemporaryFile(prefix="kram-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        with pa.ipc.new_stream(file.name, self._schema) as writer:
            for batch in self._fetch(self._schema.names, _BATCH_ROWS):
                writer.write_batch(batch)
        return file

    def _read(self, columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        if not self._is_view:
            yield from self._fetch(columns, size)
            return
        with pa.OSFile(self._copy_of_view.name) as file:
            for batch in pa.ipc.open_stream(file):
                yield from (batch.slice(start, size) for start in range(0, len(batch), size))

    def open_stored(self, hints: Hints, stack: ExitStack) -> Table:
        return Table(
            format="postgres",
            schema=self._schema,
            length=lambda column: self._rows,
            read=self._read,
            row_bytes=lambda columns: self.size / max(self._rows, 1),
        )

    def tables_read(self) -> set[tuple[int, int, int]]:
        """Return every table that gives this source rows."""
        with self.reporting_errors():
            self._connection.execute(SQL("SELECT FROM {} LIMIT 0").format(self.address.table))
            return locked_tables(self._connection)

    def reporting_errors(self) -> AbstractContextManager[None]:
        return self.address.reporting_errors()

    def sha256(self) -> str:
        """Return the digest of the rows, as Arrow batches."""
        digest = hashlib.sha256()
        with self.reporting_errors():
            for batch in self._read(self._schema.names, _BATCH_ROWS):
                digest.update(batch.serialize())
        return digest.hexdigest()

    def check_unchanged(self) -> None:
        """A snapshot cannot change."""

    def provenance_beside(self) -> str:
        return self.relation.comment or ""
