"""The address of a table, `postgresql://user@host/db?table=NAME`, and connections to it."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote

from kram_cli.core.errors import KramError, TransientError

try:
    import psycopg
    from pgvector.psycopg.halfvec import register_halfvec_info
    from pgvector.psycopg.vector import register_vector_info
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.sql import Identifier
    from psycopg.types import TypeInfo
except ImportError as error:
    raise KramError("PostgreSQL needs kram's `postgres` extra. Install it.") from error

_HOST = r"(?:[\w.%-]*|\[[\w:.%]+\])(?::\d+)?"
_ADDRESS = re.compile(
    rf"(?P<scheme>\w+://)(?:(?P<user>[^:@/?]*)(?P<password>:[^@/?]*)?@)?"
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/(?P<database>[^@/?]*))?"
    r"(?:\?(?P<query>\w+=[^&]*(?:&\w+=[^&]*)*))?"
)
"""An address that can be read in only one way, so that no part of a password is taken for more."""
_SHOWN_PARAMETERS = ("table", "host", "hostaddr", "port", "dbname", "user", "service", "sslmode")
_LONGEST_NAME = 63

_SESSION_SETTINGS = {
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
    # Every scan of a locked table within one snapshot then gives its rows in the same order.
    "synchronize_seqscans": "off",
    "enable_indexscan": "off",
    "enable_indexonlyscan": "off",
}
_APPLY_SETTINGS = """
    SELECT set_config(name, wanted, false)
    FROM unnest(%s::text[], %s::text[]) AS s (name, wanted) JOIN pg_settings USING (name)"""
_VECTOR_TYPES = """
    SELECT typname, oid::bigint, typarray::bigint, oid::regtype::text
    FROM pg_type WHERE typname IN ('vector', 'halfvec') AND typtype = 'b'"""
_RELATION = """
    SELECT oid::bigint, relkind::text, pg_total_relation_size(oid), obj_description(oid, 'pg_class')
    FROM pg_class WHERE oid = to_regclass(%s)"""
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod), typname, attnotnull,
        atthasdef OR attidentity <> '', coalesce(conkey = ARRAY[attnum], false)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
    WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_LOCKED_TABLES = """
    SELECT (SELECT system_identifier FROM pg_control_system()), database::bigint, relation::bigint
    FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384"""


class Column(NamedTuple):
    name: str
    declared_type: str
    """As the server spells it, such as `character varying(5)`."""
    base_type: str
    """Its name in the catalogue, such as `varchar`. An array's begins with an underscore."""
    not_null: bool
    has_default: bool
    is_key: bool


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
        except psycopg.Error as error:
            cause = " ".join(str(error).split())
            if "row-level security" in cause:
                cause += ". Use a role that sees every row, or a view of the rows that you mean."
            is_lost = isinstance(error, psycopg.OperationalError)
            raise (TransientError if is_lost else KramError)(f"{self.name}: {cause}") from None

    def connect(self) -> psycopg.Connection:
        """Return a connection that knows pgvector's types. Only `commit` keeps what it does."""
        own: dict[str, Any] = {"client_encoding": "utf8", "fallback_application_name": "kram"}
        connection = psycopg.connect(**self._parameters | own)
        connection.execute(_APPLY_SETTINGS, [[*_SESSION_SETTINGS], [*_SESSION_SETTINGS.values()]])
        for name, oid, array_oid, spelled in connection.execute(_VECTOR_TYPES).fetchall():
            register = register_vector_info if name == "vector" else register_halfvec_info
            register(connection, TypeInfo(name, oid, array_oid, regtype=spelled))
        connection.commit()
        return connection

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
