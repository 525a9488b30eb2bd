"""From an address to the module that reads and writes there.

A store's module has the functions `sources`, `sink`, `safe_name` and `stem`.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from kram_cli.io.files.foreign import MODEL
from kram_cli.io.files.source import FileSource
from kram_cli.io.interfaces import Source

STORES = {"postgresql": "postgres.tables", "postgres": "postgres.tables"}
"""By the scheme of an address. Every other address is a file's."""


def store(address: str) -> Any:
    return import_module(f"kram_cli.io.{STORES.get(address.partition('://')[0], 'files.store')}")


def sources(address: str) -> list[Source]:
    return store(address).sources(address, ())[0]


def is_model(address: str) -> bool:
    first = sources(address)[0]
    if not isinstance(first, FileSource) or first.relative:
        return False
    return first.name.endswith(".kram") or bool(re.match(MODEL, first.file.head, re.DOTALL))


def safe_name(address: str) -> str:
    """The address as it may be printed or stored: without a password or a signature."""
    return store(address).safe_name(address)


def stem(address: str) -> str:
    """A short name from which to name an output."""
    return store(address).stem(address)


def sha256_of(address: str | Sequence[Source]) -> str:
    """A file's SHA-256; for a folder or a glob, that of its files' `sha256sum` lines."""
    found = sources(address) if isinstance(address, str) else address
    if not found[0].relative:
        return found[0].sha256()
    lines = "".join(f"{each.sha256()}  {each.relative}\n" for each in found)
    return hashlib.sha256(os.fsencode(lines)).hexdigest()
