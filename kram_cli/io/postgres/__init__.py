"""Reading and writing PostgreSQL tables that use pgvector."""

from importlib.util import find_spec

from kram_cli.core.errors import KramError

if not (find_spec("psycopg") and find_spec("pgvector")):
    raise KramError("PostgreSQL needs psycopg and pgvector. Install kram's `postgres` extra.")
