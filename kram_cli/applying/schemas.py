"""What takes the columns of every shard to decide: those to drop, and their types in one file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from kram_cli.applying.other_columns import metadata_of
from kram_cli.applying.shard_job import OutputSettings, ShardJob
from kram_cli.errors import KramError
from kram_cli.io import vectors
from kram_cli.io.listing import File
from kram_cli.io.names import expand, find, listed
from kram_cli.io.readers import format_of
from kram_cli.io.readers.table import CLASSES, path_of
from kram_cli.io.source import Source, aligned
from kram_cli.io.writers.cells import CONVERSION_ERRORS
from kram_cli.io.writers.spec import float_type
from kram_cli.io.writers.structs import steps_to, within

Schemas = dict[File, pa.Schema]


def settled(job: ShardJob, drop: Sequence[str]) -> OutputSettings:
    """The settings of a job over the whole input, with `drop`, `types` and `dtype` filled in."""
    source, settings = job.source, job.settings
    merging = settings.format and len(source.files) > 1
    if not (drop or merging):
        return settings
    schemas = _distinct_schemas(source)
    settings = replace(settings, drop=_to_drop(job, schemas, drop))
    if not merging:
        return settings
    held = [[schema.field(name) for name in source.choice.columns] for schema in schemas.values()]
    if not settings.dtype and len(floats := set(map(float_type, held))) > 1:
        settings = replace(settings, dtype=max(floats))
    origin = format_of(source.sample_file)
    bare = settings.format == "npy" and origin != "npy"
    if bare or settings.format == origin == "jsonl":
        return settings  # no other columns, or lines that each have their own
    return replace(settings, types=_common_types(source, schemas, settings))


def _distinct_schemas(source: Source) -> Schemas:
    """Each by the first shard that has it."""
    found = {source.sample_file: source.schema}
    for file in source.files:
        with source.open(file) as table:
            if source.has_vectors(file, table):
                schema = aligned(table, source.choice).remove_metadata()
                if not any(schema.equals(each, check_metadata=True) for each in found.values()):
                    found[file] = schema
    return found


def _to_drop(job: ShardJob, schemas: Schemas, specs: Sequence[str]) -> tuple[str, ...]:
    source, names = job.source, set()
    everywhere = [*dict.fromkeys(name for schema in schemas.values() for name in schema.names)]
    for wanted in (name for spec in specs for name in expand(spec, everywhere)):
        found = {find(wanted, schema.names, file) for file, schema in schemas.items()}
        if found == {None}:
            found = {wanted if wanted in _metadata_keys(job) else source.require(wanted)}
        names |= set(filter(None, found))
    held = [steps_to(source.schema.field(name)) for name in source.choice.columns]
    places = {f.name: steps_to(f) for f in source.schema if f.name in names}
    if around := [
        n for n, at in places.items() if any(within(at, h) or within(h, at) for h in held)
    ]:
        raise KramError(f"--drop names {listed(around)}, which holds the vectors. Leave it out.")
    return tuple(sorted(names))


def _metadata_keys(job: ShardJob) -> Iterator[str]:
    for file in job.source.files:
        own = replace(job, source=replace(job.source, files=(file,)))
        spec = replace(own, settings=replace(job.settings, format="", concepts=())).spec()
        yield from spec.lost_attributes
        yield from (name for name, _ in metadata_of(spec))


def _common_types(
    source: Source, schemas: Schemas, settings: OutputSettings
) -> dict[str, pa.DataType]:
    """For each column whose type varies, one that holds every shard's cells as they are."""
    types: dict[str, pa.DataType] = {}
    first = source.sample_file
    for file, schema in schemas.items():
        kept = [
            field
            for field in schema
            if not (
                path_of(field) or settings.drops(field.name) or field.name in source.choice.columns
            )
        ]
        if extra := [field.name for field in kept if field.name not in source.schema.names]:
            raise KramError(
                f"{file} has {listed(extra)} and {first} does not, so they cannot go in one file. "
                "Write a folder instead, or add --drop."
            )
        for field in kept:
            known = source.schema.field(field.name)
            so_far = types.get(field.name, known.type)
            both = so_far if so_far == field.type else _holding_both(so_far, field.type)
            if both is None or _classes(known) != _classes(field):
                raise KramError(
                    f"{field.name!r} is {field.type} in {file} and {so_far} in {first}, or has "
                    "other classes, so one file would change it. Write a folder instead, or add "
                    f"--drop {field.name}."
                )
            types[field.name] = both
    return types


def _classes(field: pa.Field) -> bytes | None:
    return (field.metadata or {}).get(CLASSES)


def _holding_both(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """Arrow widens the type, and later refuses any value that the cast would change."""
    one, other = (k.value_type if pa.types.is_dictionary(k) else k for k in (one, other))
    if vectors.is_text(one) and vectors.is_text(other):
        return one if one == other else pa.large_string()
    # It would also turn decimals into floats, and text into bytes.
    if pa.null() not in (one, other) and any(
        (word in str(one)) != (word in str(other)) for word in ("decimal", "binary")
    ):
        return None
    try:
        pair = [pa.schema({"": one}), pa.schema({"": other})]
        return pa.unify_schemas(pair, promote_options="permissive").field(0).type
    except CONVERSION_ERRORS:
        return None
