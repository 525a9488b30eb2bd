"""The record, in an output, of the models and swaps that made it."""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from kram_cli.core.wording import listed
from kram_cli.io.formats.base import PROVENANCE
from kram_cli.io.interfaces import Source

Record = dict[str, Any]

_FIELDS = {"model": str, "method": str, "concepts": list, "embedding": str, "version": str}


def parse(text: str | bytes) -> list[Record]:
    """From a JSON list, or an object that has it as `erased_by`. Anything else gives none."""
    with suppress(ValueError, KeyError, TypeError):
        found = json.loads(text)
        records = found["erased_by"] if isinstance(found, dict) else found
        return [{name: kind(record[name]) for name, kind in _FIELDS.items()} for record in records]
    return []


def inside(schema: pa.Schema) -> list[Record]:
    return parse((schema.metadata or {}).get(PROVENANCE, ""))


def erased_by(source: Source, schema: pa.Schema) -> list[Record]:
    """What a table, its sidecar or its folder says has been applied to it, oldest first."""
    return inside(schema) or parse(source.provenance_beside())


def repeats(history: list[Record], record: Record) -> list[str]:
    """Warnings that the same vectors were erased before."""
    return [
        f"The input records that it was already erased of {listed(old['concepts'])} by "
        f"{'this' if old['model'] == record['model'] else 'another'} model. "
        "Erasing twice costs more neighbours, and is not what the model was measured on."
        for old in history
        if old["embedding"] == record["embedding"]
    ]
