"""From an address to the module that reads there: that of files, or that of PostgreSQL.

Each such module has the functions `sources`, `safe_name` and `stem`.
"""

import hashlib
import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from kram_cli.io.interfaces import Source


def store(address: str) -> Any:
    is_postgres = address.startswith(("postgresql://", "postgres://"))
    return import_module(f"kram_cli.io.{'postgres.tables' if is_postgres else 'files.shards'}")


def sources(address: str, besides: Sequence[Source] = ()) -> list[Source]:
    return store(address).sources(address, besides)[0]


def safe_name(address: str) -> str:
    """Return the address as it may be printed or stored: without a password or a signature."""
    return store(address).safe_name(address)


def stem(address: str) -> str:
    """Return a short name from which to name an output."""
    return store(address).stem(address)


def sha256_of(read: str | Sequence[Source]) -> str:
    """Return a file's SHA-256, or for shards that of the lines that `sha256sum` prints for them.

    A source that has changed since it was listed is refused.
    """
    read = sources(read) if isinstance(read, str) else read
    if not read[0].relative:
        return read[0].sha256()
    lines = "".join(f"{each.sha256()}  {each.relative}\n" for each in read)
    return hashlib.sha256(os.fsencode(lines)).hexdigest()
