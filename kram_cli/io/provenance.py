"""The record, in an output, of the models that made it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from kram_cli.io.interfaces import PROVENANCE, Source

Record = dict[str, Any]

_REQUIRED = {"model": str, "method": str, "concepts": list, "embedding": str, "version": str}
_COUNTS = ("rows", "training_rows")


def parse(text: str | bytes) -> list[Record]:
    """Return the records in a JSON list, or under an object's `erased_by`. Other text has none."""
    with suppress(ValueError, KeyError, TypeError):
        found = json.loads(text)
        records = found["erased_by"] if isinstance(found, dict) else found
        return [known_fields(record) for record in records]
    return []


def known_fields(stored: Record) -> Record:
    """Return a record without other keys, or classes' names. Those of 0.4 have no counts."""
    record = {name: kind(stored[name]) for name, kind in _REQUIRED.items()}
    record["concept_details"] = [
        {"name": str(each["name"]), "kind": str(each["kind"]), "columns": list(each["columns"])}
        for each in stored.get("concept_details", [])
    ]
    for name in _COUNTS:
        record[name] = None if stored.get(name) is None else int(stored[name])
    return record


def inside(schema: pa.Schema) -> list[Record]:
    """Return the records in a table's own metadata."""
    return parse((schema.metadata or {}).get(PROVENANCE, ""))


def history(sources: Sequence[Source]) -> list[Record]:
    """Return the records of a whole input, with each model's counts summed over the shards."""
    records = []
    unmarked = []
    for source in sources:
        with source.open() as table:
            own = inside(table.schema)
        records += own
        if not own:
            unmarked.append(source)
    if unmarked:  # shards share the record of their folder, which already has the sums
        records += parse(unmarked[0].provenance_beside())
    merged: dict[tuple[str, str], Record] = {}
    for record in records:
        first = merged.setdefault((record["model"], record["embedding"]), record)
        for name in _COUNTS if first is not record else ():
            counts = [first[name], record[name]]
            first[name] = None if None in counts else sum(counts)
    return list(merged.values())
