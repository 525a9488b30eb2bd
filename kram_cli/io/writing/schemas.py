"""What takes the columns of every shard to decide: those to drop, and their types in one output."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.io import vectors
from kram_cli.io.inputs import Input, aligned
from kram_cli.io.interfaces import Source
from kram_cli.io.names import expand, find
from kram_cli.io.structs import is_inner, steps_to, within
from kram_cli.io.values import CLASSES
from kram_cli.io.writing.cells import CONVERSION_ERRORS
from kram_cli.io.writing.copied import metadata_of
from kram_cli.io.writing.job import Job, OutputSettings
from kram_cli.io.writing.output import float_type
from kram_cli.io.writing.untyped import plain_numbers

Schemas = dict[Source, pa.Schema]


def settled(job: Job, drop: Sequence[str]) -> OutputSettings:
    """The settings of a job over the whole input, with `drop`, `types` and `dtype` filled in."""
    given, settings, target = job.input, job.settings, job.sink.format
    merging = target and len(given.sources) > 1
    schemas = _distinct_schemas(given) if drop or merging else {}
    if drop:
        settings = replace(settings, drop=_to_drop(job, schemas, drop))
    if target is None:
        return settings
    held = [[schema.field(name) for name in given.choice.columns] for schema in schemas.values()]
    if not settings.dtype and len(floats := set(map(float_type, held))) > 1:
        settings = replace(settings, dtype=max(floats))
    spec = replace(job, settings=settings).spec()
    if not spec.format.has_columns:
        return settings
    types = {} if spec.hidden else _common_types(given, schemas, settings)
    if target.has_types and (given.sample.partitions or not spec.same_format):
        types |= plain_numbers(given, spec.inputs.names)
    return replace(settings, types=types)


def _distinct_schemas(given: Input) -> Schemas:
    """Each by the first shard that has it."""
    found = {given.sample: given.schema}
    for source in given.sources:
        with source.open() as table:
            if given.has_vectors(source, table):
                schema = aligned(table, given.choice).remove_metadata()
                if not any(schema.equals(each, check_metadata=True) for each in found.values()):
                    found[source] = schema
    return found


def _to_drop(job: Job, schemas: Schemas, specs: Sequence[str]) -> tuple[str, ...]:
    given, names = job.input, set()
    everywhere = [*dict.fromkeys(name for schema in schemas.values() for name in schema.names)]
    for wanted in (name for spec in specs for name in expand(spec, everywhere)):
        found = {find(wanted, schema.names, source) for source, schema in schemas.items()}
        if found == {None}:
            found = {wanted if wanted in _metadata_keys(job) else given.require(wanted)}
        names |= set(filter(None, found))
    held = [steps_to(given.schema.field(name)) for name in given.choice.columns]
    for field in (field for field in given.schema if field.name in names):
        if any(within(steps_to(field), at) or within(at, steps_to(field)) for at in held):
            raise KramError(f"--drop names {field.name!r}, which holds the vectors. Leave it out.")
    return tuple(sorted(names))


def _metadata_keys(job: Job) -> Iterator[str]:
    for source in job.input.sources:
        spec = job.spec(source, own_format=True)
        yield from (*spec.lost_attributes, *(name for name, _ in metadata_of(spec)))


def _common_types(
    given: Input, schemas: Schemas, settings: OutputSettings
) -> dict[str, pa.DataType]:
    """For each column, a type that holds every shard's cells as they are."""
    types: dict[str, pa.DataType] = {}
    for source, schema in schemas.items():
        kept = [f for f in schema if not (is_inner(f) or settings.drops(f.name))]
        if extra := [field.name for field in kept if field.name not in given.schema.names]:
            raise KramError(
                f"{source} has {listed(extra)} and {given.sample} does not, so they cannot go in "
                "one file. Write a folder instead, or add --drop."
            )
        for field in (field for field in kept if field.name not in given.choice.columns):
            known = given.schema.field(field.name)
            so_far = types.get(field.name, known.type)
            both = so_far if so_far == field.type else _holding_both(so_far, field.type)
            if both is None or len({(f.metadata or {}).get(CLASSES) for f in (known, field)}) > 1:
                raise KramError(
                    f"{field.name!r} is {field.type} in {source} and {so_far} in {given.sample}, "
                    "or has other classes, so one file would change it. Write a folder, or "
                    f"add --drop {field.name}."
                )
            types[field.name] = both
    return types


def _holding_both(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """Arrow widens the type, and later refuses any value that the cast would change."""
    one, other = (k.value_type if pa.types.is_dictionary(k) else k for k in (one, other))
    if vectors.is_text(one) and vectors.is_text(other):
        return one if one == other else pa.large_string()
    # It would also turn decimals into floats, and text into bytes.
    changed = any((word in str(one)) != (word in str(other)) for word in ("decimal", "binary"))
    if changed and pa.null() not in (one, other):
        return None
    try:
        pair = [pa.schema({"": one}), pa.schema({"": other})]
        return pa.unify_schemas(pair, promote_options="permissive").field(0).type
    except CONVERSION_ERRORS:
        return None
