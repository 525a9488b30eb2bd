"""The record, in an output, of the models that made it."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from kram_cli.errors import KramError
from kram_cli.io.listing import RUN_RECORD, File
from kram_cli.io.names import listed
from kram_cli.io.storage import Location

KEY = "kram"
"""The parquet metadata key and HDF5 attribute. Its value is a JSON list, oldest model first."""

Record = dict[str, Any]

_FIELDS = {"model": str, "method": str, "concepts": list, "embedding": str, "version": str}


def sidecar(place: Location) -> Location:
    """Where the record goes for a format with no room for it."""
    return place.parent / f"{place.base}.kram.json"


def needs_sidecar(format: str) -> bool:
    return format not in ("parquet", "arrow", "npz", "hdf5")


def parsed(text: str | bytes, key: str | None = None) -> list[Record]:
    with suppress(ValueError, KeyError, TypeError):  # a record is only a hint
        records = json.loads(text)[key] if key else json.loads(text)
        return [{name: kind(record[name]) for name, kind in _FIELDS.items()} for record in records]
    return []


def inside(schema: pa.Schema) -> list[Record]:
    return parsed((schema.metadata or {}).get(KEY.encode(), b""))


def erased_by(file: File, schema: pa.Schema) -> list[Record]:
    """What a file, its sidecar or its folder says has been applied to it."""
    if records := inside(schema):
        return records
    root = file.place
    for _ in file.relative.split("/"):
        root = root.parent
    place = root / RUN_RECORD if file.relative else sidecar(file.place)
    with suppress(KramError, OSError), place.open() as stream:
        return parsed(stream.read(), "erased_by")
    return []


def repeats(history: list[Record], record: Record) -> list[str]:
    """Warnings that the same vectors were erased before."""
    return [
        f"The input records that it was already erased of {listed(old['concepts'])} by "
        f"{'this' if old['model'] == record['model'] else 'another'} model. "
        "Erasing twice costs more neighbours, and is not what the model was measured on."
        for old in history
        if old["embedding"] == record["embedding"]
    ]
