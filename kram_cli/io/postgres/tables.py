"""A table or view, `postgresql://user@host/db?table=NAME`, as a `Source`."""

import csv
import os
import re
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

import psycopg
import pyarrow as pa
from pgvector.psycopg import halfvec, vector
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL, Identifier
from psycopg.types import TypeInfo

from kram_cli.core.errors import KramError, TransientError
from kram_cli.io import vectors
from kram_cli.io.files.listing import list_files
from kram_cli.io.files.source import FileSource
from kram_cli.io.interfaces import Hints, Source, Table

_HOST = r"(?:[\w.%-]*|\[[\w:.%]+\])(?::\d+)?"
_ADDRESS = re.compile(
    rf"(?P<scheme>\w+://)(?:(?P<user>[^:@/?]*)(?P<password>:[^@/?]*)?@)?"
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/(?P<database>[^@/?]*))?"
    r"(?:\?(?P<query>\w+=[^&]*(?:&\w+=[^&]*)*))?"
)
"""An address that can be read in only one way, so that no part of a password is taken for more."""
_SHOWN_PARAMETERS = ("table", "host", "hostaddr", "port", "dbname", "user", "service", "sslmode")
_LONGEST_NAME = 63
_REGISTER = {"vector": vector.register_vector_info, "halfvec": halfvec.register_halfvec_info}

_SETTINGS = {
    # Values are printed in one style, and in full.
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "TimeZone": "UTC",
    "extra_float_digits": "3",
    # A query that a row security policy would filter raises an error instead.
    "row_security": "off",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "transaction_timeout": "0",
}
_APPLY_SETTINGS = """
    SELECT set_config(name, wanted, true)
    FROM unnest(%s::text[], %s::text[]) AS s (name, wanted) JOIN pg_settings USING (name)"""
_VECTOR_TYPES = """
    SELECT typname, oid::bigint, typarray::bigint, oid::regtype::text
    FROM pg_type WHERE typname IN ('vector', 'halfvec') AND typtype = 'b'"""
_RELATION = """
    SELECT oid::bigint, relkind::text, pg_total_relation_size(oid), obj_description(oid, 'pg_class')
    FROM pg_class WHERE oid = to_regclass(%s)"""
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod), typname, atthasdef OR attidentity <> '',
        CASE WHEN conkey = ARRAY[attnum] THEN 'PRIMARY KEY' WHEN attnotnull THEN 'NOT NULL' END
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
    WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_LOCKED_TABLES = """
    SELECT (SELECT system_identifier FROM pg_control_system()), database::bigint, relation::bigint
    FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384"""
_ARROW_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "vector": pa.list_(pa.float32()),
    "halfvec": pa.list_(pa.float16()),
    "_float4": pa.list_(pa.float32()),
    "_float8": pa.list_(pa.float64()),
}
"""A column of any other type is read as its text."""
_IS_FAR_DATE = "{} NOT BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999'"
_BATCH_ROWS = 1024


class Column(NamedTuple):
    name: str
    declared_type: str
    """As the server spells it, such as `character varying(5)`."""
    base_type: str = ""
    """Its name in the catalogue, such as `varchar`. An array's begins with an underscore."""
    has_default: bool = False
    constraint: str | None = None


class Relation(NamedTuple):
    oid: int
    kind: str
    """The catalogue's letter: r for a table, p for a partitioned one, v for a view, and so on."""
    size: int
    comment: str | None
    columns: dict[str, Column]


def safe_name(address: str) -> str:
    """Return only those parts of an address that are known to hold no secret."""
    if not (parts := _ADDRESS.fullmatch(address)):
        return "postgresql://..."
    user = f"{parts['user']}@" if parts["user"] else ""
    pairs = (parts["query"] or "").split("&")
    query = "&".join(pair for pair in pairs if pair.partition("=")[0] in _SHOWN_PARAMETERS)
    return f"{parts['scheme']}{user}{parts['hosts']}/{parts['database'] or ''}?{query}".rstrip("?")


def check_names(names: list[str]) -> None:
    for name in names:
        if len(name.encode()) > _LONGEST_NAME or "\0" in name:
            raise KramError(f"PostgreSQL would cut the name {name!r} short. Use a shorter one.")


class Address:
    """A table on a server. It is plain data, so it can be sent to another process."""

    def __init__(self, text: str) -> None:
        self.name = safe_name(text)
        unreadable = KramError(
            "A PostgreSQL address cannot be read. Write it as postgresql://USER:PASSWORD@HOST/"
            "DATABASE?table=NAME, with any @ / ? & or % in a password as %40 %2F %3F %26 or %25."
        )
        if not (parts := _ADDRESS.fullmatch(text)):
            raise unreadable
        pairs = (parts["query"] or "").split("&")
        tables = [unquote(each.partition("=")[2]) for each in pairs if each.startswith("table=")]
        self.path = next(csv.reader(tables, delimiter="."), [])
        if len(tables) != 1 or len(self.path) not in (1, 2) or not all(self.path):
            raise KramError(f"{self.name} names no table. End it with ?table=NAME or SCHEMA.NAME.")
        check_names(self.path)
        self.table = Identifier(*self.path)
        others = "&".join(each for each in pairs if not each.startswith("table="))
        url = f"{text[: parts.end('hosts')]}/{parts['database'] or ''}?{others}".rstrip("?")
        try:
            self._parameters: dict[str, Any] = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):  # libpq's message quotes what it could not read
            raise unreadable from None

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, OSError) as error:
            cause = " ".join(str(error).split())
            if "row-level security" in cause:
                cause += ". Use a role that sees every row, or a view of the rows that you mean."
            is_lost = isinstance(error, (psycopg.OperationalError, OSError))
            raise (TransientError if is_lost else KramError)(f"{self.name}: {cause}") from None

    @contextmanager
    def connected(self) -> Iterator[psycopg.Connection]:
        """Yield a connection that knows pgvector's types. The block is one transaction."""
        own: dict[str, Any] = {"client_encoding": "utf8", "fallback_application_name": "kram"}
        with self.reporting_errors(), psycopg.connect(**self._parameters | own) as connection:
            connection.execute(_APPLY_SETTINGS, [list(_SETTINGS), list(_SETTINGS.values())])
            for name, oid, array_oid, spelled in connection.execute(_VECTOR_TYPES).fetchall():
                _REGISTER[name](connection, TypeInfo(name, oid, array_oid, regtype=spelled))
            yield connection

    def relation(self, connection: psycopg.Connection) -> Relation | None:
        """Return what the catalogue says of the table, if it exists."""
        if not (found := connection.execute(_RELATION, [self.table.as_string()]).fetchone()):
            return None
        oid, kind, size, comment = found
        columns = {row[0]: Column(*row) for row in connection.execute(_COLUMNS, [oid])}
        return Relation(oid, kind, size, comment, columns)


def locked_tables(connection: psycopg.Connection) -> set[tuple[int, int, int]]:
    """Return the tables that a transaction has touched, with partitions and those behind views."""
    return set(connection.execute(_LOCKED_TABLES).fetchall())


class PostgresSource(Source):
    """Two queries may give rows in two orders, so one query copies them to a temporary file."""

    ordered = False

    def __init__(self, address: str) -> None:
        self.address = Address(address)
        self.name = self.address.name
        with self.address.connected() as connection:
            if not (relation := self.address.relation(connection)):
                raise KramError(f"{self.name} does not exist. Names are case-sensitive.")
        self.relation = relation
        self.size = relation.size
        self.tables_read: set[tuple[int, int, int]] = set()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the copy, since another process makes one of its own."""
        return {name: value for name, value in vars(self).items() if name != "_copy"}

    def _field(self, connection: psycopg.Connection, column: Column) -> pa.Field:
        """A column is read as text if it has a date such as 'infinity', or a matrix."""
        kind = _ARROW_TYPES.get(column.base_type, pa.string())
        if pa.types.is_temporal(kind) or column.base_type in ("_float4", "_float8"):
            test = SQL(_IS_FAR_DATE if pa.types.is_temporal(kind) else "array_ndims({}) > 1")
            query = SQL("SELECT FROM {} WHERE {} LIMIT 1")
            odd = query.format(self.address.table, test.format(Identifier(column.name)))
            kind = pa.string() if connection.execute(odd).fetchall() else kind
        notes = {vectors.UNTYPED: ","} if column.base_type == "numeric" else None
        return pa.field(column.name, kind, metadata=notes)

    @cached_property
    def _copy(self) -> FileSource:
        handle, path = tempfile.mkstemp(prefix="kram-")
        weakref.finalize(self, os.remove, path)
        columns = list(self.relation.columns.values())
        with open(handle, "wb") as file, self.address.connected() as connection:
            schema = pa.schema(self._field(connection, column) for column in columns)
            cells = [
                SQL("{}::text" if f.type == pa.string() else "{}").format(Identifier(f.name))
                for f in schema
            ]
            query = SQL("SELECT {} FROM {}").format(SQL(", ").join(cells), self.address.table)
            cursor = connection.cursor("rows", binary=True)
            with cursor.execute(query), pa.ipc.new_stream(file, schema) as writer:
                while rows := cursor.fetchmany(_BATCH_ROWS):
                    arrays = list(map(_array, zip(*rows, strict=True), columns, schema.types))
                    writer.write_batch(pa.record_batch(arrays, schema=schema))
            self.tables_read = locked_tables(connection)
        return FileSource(list_files(path)[0])

    def open_stored(self, hints: Hints, stack: ExitStack) -> Table:
        return replace(self._copy.open_stored(hints, stack), format="postgres")

    def reporting_errors(self) -> AbstractContextManager[None]:
        return self.address.reporting_errors()

    def sha256(self) -> str:
        return self._copy.sha256()

    def check_unchanged(self) -> None:
        """The copy cannot change."""

    def provenance_beside(self) -> str:
        return self.relation.comment or ""


def _array(cells: Sequence[Any], column: Column, kind: pa.DataType) -> pa.Array:
    if column.base_type in ("vector", "halfvec"):
        cells = [None if cell is None else cell.to_numpy() for cell in cells]
    return pa.array(cells, kind)
