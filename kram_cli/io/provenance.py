"""The record, in an output, of the models that made it."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from kram_cli.errors import KramError
from kram_cli.io.listing import RUN_RECORD, File
from kram_cli.io.storage import Location

KEY = "kram"
"""The parquet metadata key and HDF5 attribute. Its value is a JSON list, oldest model first."""

_FIELDS = {"model": str, "method": str, "concepts": list, "embedding": str, "version": str}


def sidecar(place: Location) -> Location:
    """Where the record goes for a format with no room for it."""
    return place.parent / f"{place.base}.kram.json"


def erased_by(file: File, schema: pa.Schema) -> list[dict[str, Any]]:
    """What a file, its sidecar or its folder says has been applied to it."""
    root = file.place
    for _ in file.relative.split("/"):
        root = root.parent
    with suppress(KramError, ValueError, KeyError, TypeError):  # a record is only a hint
        if inside := (schema.metadata or {}).get(KEY.encode()):
            records = json.loads(inside)
        else:
            with (root / RUN_RECORD if file.relative else sidecar(file.place)).open() as stream:
                records = json.loads(stream.read())["erased_by"]
        return [{name: kind(record[name]) for name, kind in _FIELDS.items()} for record in records]
    return []
