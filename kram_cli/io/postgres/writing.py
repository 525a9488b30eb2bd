"""A PostgreSQL table as a `Sink`. It is made, or its rows are replaced, in one transaction."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.io import provenance, vectors
from kram_cli.io.interfaces import Source
from kram_cli.io.postgres.connection import Address, Column, Relation, check_names, locked_tables
from kram_cli.io.postgres.tables import PostgresSource
from kram_cli.io.writing.columns import Columns
from kram_cli.io.writing.formats.text import as_json
from kram_cli.io.writing.rows import Rows, as_text, converting
from kram_cli.io.writing.sink import Sink

# isort: split
from pgvector import Vector  # the imports above report a missing extra
from psycopg import Connection, RawCursor
from psycopg.sql import SQL, Composed, Identifier, Literal

_SQL_TYPES = {
    "boolean": "bool",
    "smallint": "int8 uint8 int16",
    "integer": "uint16 int32",
    "bigint": "uint32 int64",
    "numeric": "uint64 decimal32 decimal64 decimal128 decimal256",
    "real": "halffloat float",
    "double precision": "double",
    "date": "date32 date64",
    "bytea": "binary large_binary fixed_size_binary",
}
"""The Arrow types that each holds with nothing lost."""
_VECTOR_TYPES = ("vector", "halfvec", "_float4", "_float8")
_INTEGER_TYPES = {"smallint", "integer", "bigint"}
_REFERRING_TABLES = """
    SELECT conrelid::regclass::text FROM pg_constraint WHERE confrelid::bigint = ANY(%s)"""
_MAY_COMMENT = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = %s"


class PostgresSink(Sink):
    """An existing table keeps its policies, grants and indexes, and stays readable throughout."""

    def __init__(self, address: str, inputs: Sequence[Source], columns: Columns, force: bool):
        """Refuse, before any work is done, a table that must not be written."""
        self.address = Address(address)
        self.name = self.address.name
        self._force = force
        self._columns = columns
        check_names(columns.schema.names)
        source = inputs[0] if isinstance(inputs[0], PostgresSource) else None
        self._input_columns = source.relation.columns if source else {}
        self._input_tables = source.tables_read() if source else set()
        with self.address.reporting_errors(), self.address.connect() as connection:
            if relation := self.address.relation(connection):
                self._check_replaceable(connection, relation)

    def exists(self) -> bool:
        with self.address.reporting_errors(), self.address.connect() as connection:
            return self.address.relation(connection) is not None

    def write(self, rows: Rows, confirm: Callable[[], None]) -> None:
        table = self.address.table
        with self.address.reporting_errors(), self.address.connect() as connection:
            if old := self.address.relation(connection):
                self._check_replaceable(connection, old)
                # Neither statement keeps readers waiting, as TRUNCATE or DROP would.
                connection.execute(SQL("LOCK {} IN EXCLUSIVE MODE").format(table))
                connection.execute(SQL("DELETE FROM {}").format(table))
            else:
                self._create(connection)
            relation = self.address.relation(connection)
            assert relation is not None
            self._insert(connection, relation, rows)
            confirm()
            keys = [n for n in rows.schema.names if self._input_column(n).is_key]
            if keys and not old:
                add_key = SQL("ALTER TABLE {} ADD PRIMARY KEY ({})")
                connection.execute(add_key.format(table, Identifier(keys[0])))
            is_ours = not relation.comment or provenance.parse(relation.comment)
            if is_ours and connection.execute(_MAY_COMMENT, [relation.oid]).fetchone() == (True,):
                comment = SQL("COMMENT ON TABLE {} IS {}").format(table, Literal(rows.record()))
                connection.execute(comment)

    def _check_replaceable(self, connection: Connection, relation: Relation) -> None:
        if relation.kind not in ("r", "p"):
            raise KramError(f"{self.name} exists and is not a table. Choose another name.")
        connection.execute(SQL("LOCK {} IN ACCESS SHARE MODE").format(self.address.table))
        family = locked_tables(connection)
        if family & self._input_tables:
            raise KramError(f"{self.name} is an input, which is never overwritten.")
        if not self._force:
            raise KramError(f"{self.name} exists. Choose another name, or add --force.")
        oids = [oid for _, _, oid in family]
        if referring := [name for (name,) in connection.execute(_REFERRING_TABLES, [oids])]:
            raise KramError(
                f"The rows of {self.name} cannot be replaced, as a foreign key of "
                f"{listed(referring)} refers to them. Write another table."
            )
        wanted = self._declared_types(connection)
        unfit = [
            name for name in wanted if not self._fits(wanted[name], relation.columns.get(name))
        ]
        unfit += [
            c.name for c in relation.columns.values() if not (c.name in wanted or c.has_default)
        ]
        if unfit:
            described = ", ".join(f"{name} {kind}" for name, kind in wanted.items())
            raise KramError(
                f"--force replaces a table's rows and not its columns, and {self.name} differs in "
                f"{listed(unfit)} from the output, which has ({described}). Change --keep, or "
                "alter or drop the table."
            )

    def _fits(self, kind: str, column: Column | None) -> bool:
        """Return whether a column takes values of this type without rounding or cutting them."""
        if column is None:
            return False
        if column.name == self._columns.vector_column:
            return column.base_type in _VECTOR_TYPES
        existing = column.declared_type
        return existing in (kind, "text", "uuid") or {existing, kind} <= _INTEGER_TYPES

    def _input_column(self, name: str) -> Column:
        """Return the input table's own column, or a blank one if the input is a file."""
        return self._input_columns.get(name) or Column(name, "", "", False, False, False)

    def _declared_types(self, connection: Connection) -> dict[str, str]:
        """Return each column's type: the input table's own, or else one that holds its values."""
        types = {}
        for field in self._columns.schema:
            own = self._input_column(field.name)
            if field.name == self._columns.vector_column:
                types[field.name] = _vector_type(connection, field.type, own)
            else:
                with converting(field.name):
                    types[field.name] = own.declared_type or _sql_type(field.type)
        return types

    def _create(self, connection: Connection) -> None:
        definitions = []
        for name, kind in self._declared_types(connection).items():
            not_null = " NOT NULL" if self._input_column(name).not_null else ""
            definitions.append(Composed([Identifier(name), SQL(f" {kind}{not_null}")]))
        create = SQL("CREATE TABLE {} ({})")
        connection.execute(create.format(self.address.table, SQL(", ").join(definitions)))

    def _insert(self, connection: Connection, relation: Relation, rows: Rows) -> None:
        """Send each batch as one array for each column, whose items the server casts."""
        names = rows.schema.names
        is_pgvector = relation.columns[rows.vector_column].base_type in ("vector", "halfvec")
        arrays = [
            f"${number}" if is_pgvector and name == rows.vector_column else f"${number}::text[]"
            for number, name in enumerate(names, 1)
        ]
        casts = [f"c{i}::{relation.columns[name].declared_type}" for i, name in enumerate(names)]
        statement = SQL("INSERT INTO {} ({}) SELECT {} FROM unnest({}) AS batch ({})").format(
            self.address.table,
            SQL(", ").join(map(Identifier, names)),
            SQL(", ".join(casts)),
            SQL(", ".join(arrays)),
            SQL(", ".join(f"c{i}" for i in range(len(names)))),
        )
        cursor = RawCursor(connection)
        for batch in rows.batches:
            parameters = []
            for name in names:
                with converting(name):
                    as_vectors = is_pgvector and name == rows.vector_column
                    parameters.append(_vectors(batch[name]) if as_vectors else _texts(batch[name]))
            cursor.execute(statement, parameters)


def _vector_type(connection: Connection, kind: pa.DataType, own: Column) -> str:
    """Return pgvector's type where the database has it, and otherwise an array's."""
    base = {16: "halfvec", 32: "vector", 64: "_float8"}[kind.value_type.bit_width]
    if own.base_type == base or (own.base_type, base) == ("_float4", "vector"):
        return own.declared_type
    if base == "_float8":
        return "double precision[]"
    known = connection.adapters.types.get(base) or connection.adapters.types.get("vector")
    return f"{known.regtype}({kind.list_size})" if known else "real[]"


def _sql_type(kind: pa.DataType) -> str:
    if _is_floats(kind):
        return "double precision[]" if kind.value_type == pa.float64() else "real[]"
    if pa.types.is_nested(kind):
        return "jsonb"
    if pa.types.is_timestamp(kind):
        return f"timestamp {'with' if kind.tz else 'without'} time zone"
    if kind == pa.uuid():
        return "uuid"
    name = re.split(r"\W", str(kind))[0]
    return next((sql for sql, arrow in _SQL_TYPES.items() if name in arrow.split()), "text")


def _is_floats(kind: pa.DataType) -> bool:
    return vectors.is_list(kind) and pa.types.is_floating(kind.value_type)


def _vectors(column: pa.Array) -> list[Vector]:
    return [Vector(row) for row in column.flatten().to_numpy().reshape(len(column), -1)]


def _texts(column: pa.Array) -> list[Any]:
    """Return each cell as the text from which the server reads it."""
    kind = column.type
    if _is_floats(kind):
        items = (cell and json.dumps(cell)[1:-1] for cell in column.to_pylist())
        return [None if text is None else f"{{{text or ''}}}" for text in items]
    if pa.types.is_nested(kind):
        return as_json(column)
    if "binary" in str(kind):
        return [None if cell is None else rf"\x{cell.hex()}" for cell in column.to_pylist()]
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp("us", kind.tz and "UTC"))  # refuses to cut nanoseconds
    texts = as_text(column)
    if pc.match_substring(texts, "\0").true_count:
        raise ValueError("PostgreSQL's text cannot have a NUL character")
    return list(texts.to_pylist())
