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
        return [_known_fields(record) for record in records]
    return []


def _known_fields(stored: Record) -> Record:
    """Records that version 0.4 wrote have no counts and no details of their concepts."""
    record = {name: kind(stored[name]) for name, kind in _REQUIRED.items()}
    record["concepts"] = [str(name) for name in record["concepts"]]
    record["concept_details"] = concept_details(stored.get("concept_details", []))
    for name in _COUNTS:
        record[name] = None if stored.get(name) is None else int(stored[name])
    return record


def concept_details(concepts: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return what is needed to read a model's concepts again, without the names of classes."""
    return [
        {"name": str(each["name"]), "kind": str(each["kind"]), "columns": list(each["columns"])}
        for each in concepts
    ]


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
    return merged(records)


def merged(records: Sequence[Record]) -> list[Record]:
    """Return one record for each model and column of vectors."""
    found: dict[tuple[str, str], Record] = {}
    for record in records:
        key = record["model"], record["embedding"]
        if key not in found:
            found[key] = dict(record)
            continue
        for name in _COUNTS:
            counts = [found[key][name], record[name]]
            found[key][name] = None if None in counts else sum(counts)
    return list(found.values())
