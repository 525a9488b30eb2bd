"""A PostgreSQL table as a `Sink`. It is made, or its rows are replaced, in one transaction."""

import json
import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pgvector import Vector
from psycopg import Connection, RawCursor
from psycopg.sql import SQL, Identifier
from psycopg.types.array import ListBinaryDumper

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.io import provenance, vectors
from kram_cli.io.inputs import Input
from kram_cli.io.postgres import tables
from kram_cli.io.postgres.tables import Address, Column, PostgresSource, Relation
from kram_cli.io.writing.rows import Rows, as_json, as_text

_SQL_TYPES = {
    "boolean": "bool",
    "smallint": "int8 uint8 int16",
    "integer": "uint16 int32",
    "bigint": "uint32 int64",
    "numeric": "uint64 decimal32 decimal64 decimal128 decimal256",
    "real": "halffloat float",
    "double precision": "double",
    "date": "date32 date64",
    "uuid": "extension<arrow.uuid>",
    "bytea": "binary large_binary fixed_size_binary",
}
"""The Arrow types that each holds with nothing lost."""
_VECTOR_TYPES = ("vector", "halfvec", "_float4", "_float8")
_INTEGER_TYPES = {"smallint", "integer", "bigint"}
_REFERRING_TABLES = """
    SELECT conrelid::regclass::text FROM pg_constraint WHERE confrelid::bigint = ANY(%s)"""
_MAY_COMMENT = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = %s"


class PostgresSink:
    """An existing table keeps its policies, grants and indexes, and stays readable throughout."""

    def __init__(self, address: str, given: Input, schema: pa.Schema, force: bool) -> None:
        """Refuse, before any work is done, a table that must not be written."""
        self._address = Address(address)
        self._force = force
        self._vector_column = given.vector_column
        tables.check_names(schema.names)
        source = given.sample if isinstance(given.sample, PostgresSource) else None
        self._input_tables = source.tables_read if source else set()
        own = source.relation.columns if source else {}
        self._columns = {}
        with self._address.connected() as connection:
            for field in schema:
                column = own.get(field.name) or Column(field.name, _sql_type(field.type))
                if field.name == self._vector_column:
                    column = _vector_column(connection, field.type, column)
                self._columns[field.name] = column
            if relation := self._address.relation(connection):
                self._check_replaceable(connection, relation)

    def write(self, rows: Rows, confirm: Callable[[], None]) -> None:
        table = self._address.table
        with self._address.connected() as connection:
            if old := self._address.relation(connection):
                self._check_replaceable(connection, old)
                # Neither statement keeps readers waiting, as TRUNCATE or DROP would.
                connection.execute(SQL("LOCK {0} IN EXCLUSIVE MODE; DELETE FROM {0}").format(table))
            else:
                definitions = SQL(", ").join(
                    Identifier(name) + SQL(f" {column.declared_type} {column.constraint or ''}")
                    for name, column in self._columns.items()
                )
                connection.execute(SQL("CREATE TABLE {} ({})").format(table, definitions))
            relation = self._address.relation(connection)
            assert relation is not None
            _insert(connection, table, [relation.columns[name] for name in self._columns], rows)
            confirm()
            is_ours = not relation.comment or provenance.parse(relation.comment)
            if is_ours and connection.execute(_MAY_COMMENT, [relation.oid]).fetchone() == (True,):
                connection.execute(SQL("COMMENT ON TABLE {} IS {}").format(table, rows.record()))

    def _check_replaceable(self, connection: Connection, relation: Relation) -> None:
        name = self._address.name
        if relation.kind not in ("r", "p"):
            raise KramError(f"{name} exists and is not a table. Choose another name.")
        connection.execute(SQL("LOCK {} IN ACCESS SHARE MODE").format(self._address.table))
        family = tables.locked_tables(connection)
        if family & self._input_tables:
            raise KramError(f"{name} is an input, which is never overwritten.")
        if not self._force:
            raise KramError(f"{name} exists. Choose another name, or add --force.")
        oids = [oid for _, _, oid in family]
        if referring := [table for (table,) in connection.execute(_REFERRING_TABLES, [oids])]:
            raise KramError(f"A foreign key of {listed(referring)} needs the rows of {name}.")
        unfit = [column.name for column in relation.columns.values() if not self._fits(column)]
        if unfit := unfit + [name for name in self._columns if name not in relation.columns]:
            raise KramError(
                f"--force replaces a table's rows and not its columns, and {name} differs in "
                f"{listed(unfit)} from the output. Change --keep, or alter or drop the table."
            )

    def _fits(self, existing: Column) -> bool:
        """Return whether a column of the table would be filled, with nothing rounded or cut."""
        if existing.name not in self._columns:
            return existing.has_default
        if existing.name == self._vector_column:
            return existing.base_type in _VECTOR_TYPES
        types = {existing.declared_type, self._columns[existing.name].declared_type}
        return len(types) == 1 or types <= _INTEGER_TYPES or existing.base_type in ("text", "uuid")


def _insert(connection: Connection, table: Identifier, columns: list[Column], rows: Rows) -> None:
    """Send each batch as one array for each column. Only pgvector's types do not go as text."""
    is_binary = [c.name == rows.vector_column and "vec" in c.base_type for c in columns]
    casts = [
        f"unnest(${number}{'' if binary else '::text[]'})::{column.declared_type}"
        for number, (column, binary) in enumerate(zip(columns, is_binary, strict=True), 1)
    ]
    names = SQL(", ").join(Identifier(column.name) for column in columns)
    statement = SQL("INSERT INTO {} ({}) SELECT {}").format(table, names, SQL(", ".join(casts)))
    cursor = RawCursor(connection)
    cursor.adapters.register_dumper(list, ListBinaryDumper)  # text takes ten times as long
    for batch in rows.converted(_vectors if any(is_binary) else _texts, _texts):
        if batch[rows.vector_column]:
            cursor.execute(statement, list(batch.values()))


def _vector_column(connection: Connection, kind: pa.DataType, own: Column) -> Column:
    """Keep the input's type unless --dtype changes it. A file's vectors get pgvector's type."""
    base = {16: "halfvec", 32: "vector", 64: "_float8"}[kind.value_type.bit_width]
    if own.base_type == base or (own.base_type, base) == ("_float4", "vector"):
        return own
    known = None if base == "_float8" else connection.adapters.types.get(base)
    return Column(own.name, f"{known.regtype}({kind.list_size})" if known else _sql_type(kind))


def _sql_type(kind: pa.DataType) -> str:
    if _is_floats(kind):
        return "double precision[]" if kind.value_type == pa.float64() else "real[]"
    if pa.types.is_nested(kind):
        return "jsonb"
    if pa.types.is_timestamp(kind):
        return f"timestamp {'with' if kind.tz else 'without'} time zone"
    name = re.split(r"[(\[]", str(kind))[0]
    return next((sql for sql, arrow in _SQL_TYPES.items() if name in arrow.split()), "text")


def _is_floats(kind: pa.DataType) -> bool:
    return vectors.is_list(kind) and pa.types.is_floating(kind.value_type)


def _vectors(column: pa.Array) -> list[Any]:
    return [Vector(row) for row in column.flatten().to_numpy().reshape(-1, column.type.list_size)]


def _texts(column: pa.Array) -> list[Any]:
    """Return each cell as the text from which the server reads it."""
    kind = column.type
    if _is_floats(kind):
        lists = column.cast(pa.list_(pa.float64())).to_pylist()
        return [None if cell is None else "{" + json.dumps(cell)[1:-1] + "}" for cell in lists]
    if pa.types.is_nested(kind):
        return as_json(column)
    if "binary" in str(kind):
        return [None if cell is None else rf"\x{cell.hex()}" for cell in column.to_pylist()]
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp("us", kind.tz and "UTC"))  # refuses to cut nanoseconds
    texts: list[Any] = as_text(column).to_pylist()
    if any("\0" in text for text in texts if text):
        raise ValueError("PostgreSQL's text cannot have a NUL character")
    return texts
