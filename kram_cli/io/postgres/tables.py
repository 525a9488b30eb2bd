"""PostgreSQL with pgvector: `postgresql://user@host/db?table=NAME` as a `Source` and a `Sink`."""

import csv
import hashlib
import re
import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from kram_cli.core.errors import KramError, TransientError
from kram_cli.io import vectors
from kram_cli.io.formats.base import PROVENANCE, Format, OutputSpec
from kram_cli.io.interfaces import Hints, Sink, Source, Table
from kram_cli.io.postgres import copy_format as binary
from kram_cli.io.urls import without_secrets
from kram_cli.io.writing.cells import converting

try:
    import psycopg
    from psycopg.sql import SQL, Composable, Identifier, Literal
except ImportError as error:
    raise KramError("PostgreSQL needs psycopg. Install kram's `postgres` extra.") from error

_TYPE, _NOT_NULL, _KEY = b"kram.postgres.type", b"kram.postgres.not_null", b"kram.postgres.key"
_LONGEST_NAME = 63
_RELATION = """
    SELECT c.oid::bigint, c.relkind::text, pg_total_relation_size(c.oid),
        obj_description(c.oid, 'pg_class'),
        (SELECT system_identifier FROM pg_control_system()) || current_database()
    FROM pg_class c WHERE c.oid = to_regclass(%s)"""
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod), attnotnull,
        array_position(conkey, attnum), cardinality(conkey)
    FROM pg_attribute LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
    WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_FAMILY = """
    SELECT relid::oid::bigint FROM pg_partition_tree(%s::oid)
    UNION SELECT relid::oid::bigint FROM pg_partition_ancestors(%s::oid)"""
_ONE_ORDER = """
    SET synchronize_seqscans = off; SET max_parallel_workers_per_gather = 0;
    SET enable_indexscan = off; SET enable_indexonlyscan = off"""
"""With these and one snapshot, every pass over a table gives its rows in the same order."""


def safe_name(address: str) -> str:
    address = re.sub(r"(?<=://)([^:@/]*):.*@(?=[^@=]*(?:\?|$))", r"\1@", address)
    server, _, query = address.partition("?")
    kept = [each for each in query.split("&") if "password" not in unquote(each.partition("=")[0])]
    return f"{server}?{'&'.join(kept)}".rstrip("?")


def stem(address: str) -> str:
    return re.sub(r"\W+", "_", _Address(address).table[-1])


def sources(address: str, besides: Sequence[Source]) -> tuple[list[Source], list[str]]:
    return [PostgresSource(_Address(address))], []


def sink(
    address: str, input_address: str, inputs: Sequence[Source], force: bool, resume: bool
) -> Sink:
    return PostgresSink(_Address(address), force)


class _Address:
    def __init__(self, text: str) -> None:
        self.name, self._text = safe_name(text), text
        server, _, query = text.partition("?")
        tables = [unquote(each[6:]) for each in query.split("&") if each.startswith("table=")]
        self.table = next(csv.reader(tables, delimiter="."), [])
        if len(tables) != 1 or len(self.table) not in (1, 2) or not all(self.table):
            raise KramError(f"{self.name} names no table. End it with ?table=NAME or SCHEMA.NAME.")
        _check_names(self.table)
        others = [each for each in query.split("&") if not each.startswith("table=")]
        self._url = f"{server}?{'&'.join(others)}".rstrip("?")

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, ValueError) as error:
            lost = isinstance(error, psycopg.OperationalError)
            cause = without_secrets(" ".join(str(error).split()), self._text)
            raise (TransientError if lost else KramError)(f"{self.name}: {cause}") from None

    def connect(self) -> psycopg.Connection:
        """What it does is one transaction, which only `commit` keeps."""
        return psycopg.connect(self._url, client_encoding="utf8", fallback_application_name="kram")

    def relation(self, connection: psycopg.Connection) -> tuple[Any, ...] | None:
        """Its oid, kind, size, comment and database."""
        return connection.execute(_RELATION, [Identifier(*self.table).as_string()]).fetchone()


def _check_names(names: Sequence[str]) -> None:
    for name in names:
        if len(name.encode()) > _LONGEST_NAME or "\0" in name:
            raise KramError(f"PostgreSQL would cut the name {name!r} short. Use a shorter one.")


class Postgres(Format):
    name = "postgres"
    has_json = True
    field_notes = (_TYPE, _NOT_NULL, _KEY)

    def adapt(self, spec: OutputSpec, drops: Callable[[str], bool]) -> OutputSpec:
        """The vectors keep their declared type, unless --dtype has changed them."""
        (steps,), (name,) = spec.vector_fields, spec.vector_columns
        old, new = spec.replaced[0], spec.schema.field(name)
        if spec.same_format and vectors.element_type(old.type) == new.type.value_type:
            new = new.with_metadata(old.metadata)
        schema = spec.schema.set(spec.schema.get_field_index(name), new)
        return replace(spec, schema=schema, vector_fields={steps: new})


class PostgresSource(Source):
    """A table is streamed in each pass, from one snapshot. A view is copied to a temporary file."""

    def __init__(self, address: _Address) -> None:
        self.address, self.name = address, address.name
        with address.reporting_errors():
            self._holder: psycopg.Connection | None = address.connect()
            self._holder.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            ((self._snapshot,),) = self._holder.execute("SELECT pg_export_snapshot()").fetchall()
            with self._connected() as connection:
                if not (found := address.relation(connection)):
                    raise KramError(f"{self.name} does not exist. Names are case-sensitive.")
                self.oid, self._kind, self.size, self._comment, self.database = found
                self._schema = pa.schema(map(_field, connection.execute(_COLUMNS, [self.oid])))

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "_view"} | {"_holder": None}

    def __del__(self) -> None:
        if holder := getattr(self, "_holder", None):
            holder.close()

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection]:
        connection = self.address.connect()
        try:
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.execute(SQL("SET TRANSACTION SNAPSHOT {}").format(self._snapshot))
            connection.execute(_ONE_ORDER)
            yield connection
        finally:
            connection.close()

    def _copy(self, columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        wires = [binary.wire_type(self._schema.field(n).metadata[_TYPE].decode()) for n in columns]
        casts = [
            SQL("{}::text" if wire == "text" else "{}").format(Identifier(name))
            for name, wire in zip(columns, wires, strict=True)
        ]
        statement = SQL("COPY (SELECT {} FROM {}) TO STDOUT (FORMAT BINARY)")
        query = statement.format(SQL(", ").join(casts), Identifier(*self.address.table))
        with self._connected() as connection, connection.cursor().copy(query) as copy:
            copy.set_types(["bytea"] * len(columns))  # each cell's bytes as they come
            rows = copy.rows()
            while block := list(islice(rows, size)):
                arrays = map(binary.decode, zip(*block, strict=True), wires)
                yield pa.record_batch(list(arrays), list(columns))

    @cached_property
    def _view(self) -> IO[bytes]:
        """A view may give other rows, or another order, each time that it is asked."""
        file = tempfile.NamedTemporaryFile(prefix="kram-")  # noqa: SIM115
        with pa.ipc.new_stream(
            file.name, pa.schema((f.name, f.type) for f in self._schema)
        ) as writer:
            for batch in self._copy(self._schema.names, 1024):
                writer.write_batch(batch)
        return file

    def _read(self, columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        if self._kind not in "vf":
            yield from self._copy(columns, size)
            return
        with pa.OSFile(self._view.name) as file:
            for batch in pa.ipc.open_stream(file):
                yield from (batch.slice(start, size) for start in range(0, len(batch), size))

    @cached_property
    def _rows(self) -> int:
        if self._kind in "vf":
            return sum(map(len, self._read((), 1024)))
        with self._connected() as connection:
            query = SQL("SELECT count(*) FROM {}").format(Identifier(*self.address.table))
            return connection.execute(query).fetchall()[0][0]

    def open_stored(self, hints: Hints, stack: ExitStack) -> Table:
        def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
            rows = 0
            for batch in self._read(columns, size):
                rows += len(batch)
                yield batch
            if rows != self._rows:  # a snapshot does not hide TRUNCATE
                raise KramError(f"{self} changed while it was being read. Run again.")

        def row_bytes(columns: Sequence[str]) -> float:
            return self.size / max(self._rows, 1)

        return Table(Postgres(), self._schema, lambda column: self._rows, read, row_bytes)

    def reporting_errors(self) -> AbstractContextManager[None]:
        return self.address.reporting_errors()

    def sha256(self) -> str:
        """Of the rows, as Arrow batches."""
        digest = hashlib.sha256()
        with self.reporting_errors():
            for batch in self._read(self._schema.names, 1024):
                digest.update(batch.serialize())
        return digest.hexdigest()

    def check_unchanged(self) -> None:
        """The snapshot cannot change."""

    def provenance_beside(self) -> str:
        return self._comment or ""


def _field(column: tuple[Any, ...]) -> pa.Field:
    name, declared, not_null, place_in_key, key_size = column
    notes = {_TYPE: declared, _NOT_NULL: "1" if not_null else ""}
    if place_in_key:
        notes[_KEY] = f"{place_in_key:02} of {key_size}"
    if declared.startswith("numeric"):
        notes[vectors.UNTYPED] = ","
    return pa.field(name, binary.arrow_type(binary.wire_type(declared)), metadata=notes)


@dataclass
class PostgresSink(Sink):
    """The table is filled under another name, so that one it replaces stays readable."""

    address: _Address
    force: bool

    def __post_init__(self) -> None:
        self.name, self.format = self.address.name, Postgres()
        self._table = Identifier(*self.address.table)

    def check(self, inputs: Sequence[Source]) -> None:
        with self.address.reporting_errors(), self.address.connect() as connection:
            if not (found := self.address.relation(connection)):
                return
            related = {found[0], *(oid for (oid,) in connection.execute(_FAMILY, [found[0]] * 2))}
            for source in (each for each in inputs if isinstance(each, PostgresSource)):
                if source.database == found[4] and source.oid in related:
                    raise KramError(f"{self.name} is an input, which is never overwritten.")
            if not self.force:
                raise KramError(
                    f"{self.name} exists. Choose another name, or replace it with --force."
                )
            connection.execute(SQL("DROP TABLE {}").format(self._table))  # fails if a view needs it
            connection.rollback()

    def earlier_provenance(self) -> str:
        with self.address.reporting_errors(), self.address.connect() as connection:
            return (self.address.relation(connection) or [None] * 4)[3] or ""

    def write(
        self, batches: Iterator[pa.RecordBatch], spec: OutputSpec, confirm: Callable[[], None]
    ) -> None:
        _check_names(spec.schema.names)
        staged = Identifier(*self.address.table[:-1], f"kram_{secrets.token_hex(8)}")
        with self.address.reporting_errors(), self.address.connect() as connection:

            def run(statement: str, *parts: Composable) -> None:
                connection.execute(SQL(statement).format(*parts))  # type: ignore[arg-type, unused-ignore]

            declared = _declared_types(spec, connection)
            wires = {name: binary.wire_type(kind) for name, kind in declared.items()}
            first = {name: "text" if wires[name] == "text" else declared[name] for name in wires}
            run("CREATE TABLE {} ({})", staged, _each("{} {}", first))
            with connection.cursor().copy(
                SQL("COPY {} FROM STDIN (FORMAT BINARY)").format(staged)
            ) as copy:
                copy.set_types(["bytea"] * len(wires))
                for batch in batches:
                    for row in zip(
                        *(_encoded(batch, *each) for each in wires.items()), strict=True
                    ):
                        copy.write_row(row)
            if casts := {name: kind for name, kind in declared.items() if kind != first[name]}:
                run("ALTER TABLE {} {}", staged, _each("ALTER {0} TYPE {1} USING {0}::{1}", casts))
            notes = {each.name: each.metadata or {} for each in spec.schema}
            if required := {name: "" for name in notes if notes[name].get(_NOT_NULL)}:
                run("ALTER TABLE {} {}", staged, _each("ALTER {} SET NOT NULL{}", required))
            confirm()
            if self.force:
                run("DROP TABLE IF EXISTS {}", self._table)
            run("ALTER TABLE {} RENAME TO {}", staged, Identifier(self.address.table[-1]))
            key = sorted((notes[name][_KEY], name) for name in notes if _KEY in notes[name])
            if key and len(key) == int(key[0][0].split()[-1]):  # none of its columns was dropped
                names = SQL(", ").join(Identifier(name) for _, name in key)
                run("ALTER TABLE {} ADD PRIMARY KEY ({})", self._table, names)
            run(
                "COMMENT ON TABLE {} IS {}",
                self._table,
                Literal(spec.schema.metadata[PROVENANCE].decode()),
            )


def _declared_types(spec: OutputSpec, connection: psycopg.Connection) -> dict[str, str]:
    """From a file, the vectors get pgvector's type where the database has it."""
    query = "SELECT to_regtype('vector')::text, to_regtype('halfvec')::text"
    ((vector, halfvec),), types = connection.execute(query).fetchall(), {}
    for field in spec.schema:
        own = (field.metadata or {}).get(_TYPE, b"").decode() if spec.same_format else ""
        if field.name in spec.vector_columns and not own and spec.dtype != "float64":
            kind = halfvec or vector if spec.dtype == "float16" else vector
            own = f"{kind}({field.type.list_size})" if kind else ""
        types[field.name] = own or binary.declared_type(field.type)
    return types


def _each(clause: str, types: dict[str, str]) -> Composable:
    """A type is the server's own spelling of one, from `format_type`, or else kram's."""
    return SQL(", ").join(SQL(clause).format(Identifier(n), SQL(t)) for n, t in types.items())  # type: ignore[arg-type, unused-ignore]


def _encoded(batch: pa.RecordBatch, name: str, wire: str) -> binary.Cells:
    with converting(name):
        return binary.encode(batch[name], wire)
