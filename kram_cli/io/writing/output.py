"""What an output looks like, given its input and the format that it is to have."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io import vectors
from kram_cli.io.choice import Candidate
from kram_cli.io.formats.base import PROVENANCE, Format, OutputSpec
from kram_cli.io.interfaces import Table
from kram_cli.io.names import group_of, leaf
from kram_cli.io.structs import Steps, below, edited, leaves, steps_to, with_inner_fields, within
from kram_cli.io.writing import metadata
from kram_cli.io.writing.cells import cannot_hold


def output_spec(
    table: Table,
    columns: pa.Schema,
    choice: Candidate,
    *,
    width: int,
    name: str,
    target: Format | None,
    drops: Callable[[str], bool],
    dtype: str | None,
    erased_by: str,
) -> OutputSpec:
    """Keep all of the input's stored `columns` that the `target` format has room for."""
    origin, named = table.format, with_inner_fields(columns)
    target = origin if target is None or target.name == origin.name else target
    alike = target is origin or (target.has_arrow_types and origin.has_arrow_types)
    held = [named.field(column) for column in choice.columns]
    element = np.dtype(dtype or origin.stated_floats or float_type(held))
    layout, fields = _vector_fields(held, choice, width, element, target, alike, bool(dtype))
    # Each vector column takes the place of the one that it comes from.
    held_at = [steps_to(each) for each in held]
    successors = dict(zip(held_at, fields, strict=False))
    gone = [steps_to(f) for f in named if f.name not in choice.columns and drops(f.name)]
    dropped = tuple(s for s in gone if not any(within(s, at) or within(at, s) for at in held_at))

    parts = _parts(columns, target, successors, held_at, dropped)
    parts = parts if target.has_columns else successors
    read = {steps[0] for steps in parts if steps not in successors}
    retyped = {str(s[0]) for s, each in parts.items() if each.type != columns.field(s[0]).type}
    short = [leaf(each.name) for each in parts.values()]
    if origin.has_groups and not target.has_groups and len(set(short)) == len(short):
        parts = {steps: each.with_name(leaf(each.name)) for steps, each in parts.items()}
    carried = {steps: each for steps, each in parts.items() if steps not in successors}
    _check_fits(list(parts.values()), list(carried.values()), target)

    kept = {str(steps[0]) for steps in parts}
    about = metadata.carried_over(table.schema, kept, kept - retyped) if alike else {}
    unwanted = {key: text for key in about if drops(text := key.decode(errors="replace"))}
    about = {key: value for key, value in about.items() if key not in unwanted}
    spec = OutputSpec(
        name=name.lower(),
        format=target,
        origin=origin,
        schema=pa.schema(
            [_with_notes(each, target) for each in parts.values()],
            about | {PROVENANCE: erased_by.encode()},
        ),
        layout=layout,
        dtype=element,
        vector_fields={steps: parts.get(steps, each) for steps, each in successors.items()},
        replaced=held,
        inputs=pa.schema([each for each in columns if each.name in read]),
        carried={each.name: steps for steps, each in carried.items()},
        dropped=dropped,
        in_path=table.in_path,
        lost_attributes=tuple(unwanted.values()),
    )
    return target.adapt(spec, drops)


def float_type(held: list[pa.Field]) -> str:
    """The input's own. Integers would round the erasure away, so they become float32."""
    kinds = [vectors.element_type(each.type) for each in held]
    return f"float{max(kind.bit_width if pa.types.is_floating(kind) else 32 for kind in kinds)}"


def _vector_fields(
    held: list[pa.Field],
    choice: Candidate,
    width: int,
    element: np.dtype,
    target: Format,
    alike: bool,
    stated: bool,
) -> tuple[vectors.Layout, list[pa.Field]]:
    layout, first, number = vectors.layout_of(held), held[0], pa.from_numpy_dtype(element)
    if layout is vectors.TEXT and choice.layout in (vectors.BRACED_TEXT, vectors.BASE64):
        layout = choice.layout
    assert layout is not None
    if layout is vectors.WIDE and target.has_wide_vectors:
        return layout, [each.with_type(number) for each in held]
    name = f"{group_of(first.name)}embedding" if layout is vectors.WIDE else first.name
    if own := target.vector_field(first, layout, alike and not stated):
        return own[0], [own[1]]
    if alike and target.has_structs and not stated and layout not in (vectors.LISTS, vectors.WIDE):
        return layout, held
    if (
        alike
        and layout is vectors.LISTS
        and (target.has_structs or vectors.fixed_shape(first.type))
    ):
        (empty,) = layout.encode(np.empty((0, width), element), [first.type])
        lists = first.with_type(empty.type)
        return layout, [lists.remove_metadata() if stated else lists]
    return vectors.LISTS, [pa.field(name, pa.list_(number, width))]


def _parts(
    columns: pa.Schema,
    target: Format,
    successors: dict[Steps, pa.Field],
    held_at: list[Steps],
    dropped: tuple[Steps, ...],
) -> dict[Steps, pa.Field]:
    """The output's columns in order, by their places in the input."""
    held, parts = set(held_at), {}
    inner = {steps: pa.nulls(0, each.type) for steps, each in successors.items() if steps[1:]}
    edits = dict.fromkeys(dropped) | inner
    for column in columns:
        whole: Steps = (column.name,)
        for steps, each in [(whole, column)] if target.has_structs else leaves(column, whole, held):
            if steps in successors:
                parts[steps] = successors[steps]
            elif steps in held or any(within(steps, place) for place in dropped):
                continue
            elif not (changes := below(edits, steps)):
                parts[steps] = each
            elif (rest := edited(pa.nulls(0, each.type), changes)) is not None:
                parts[steps] = each.with_type(rest.type)
    return parts


def _check_fits(every: list[pa.Field], carried: list[pa.Field], target: Format) -> None:
    if twice := [name for name, count in Counter(f.name for f in every).items() if count > 1]:
        raise KramError(f"The input already has a column {twice[0]!r}. Add --drop for it.")
    for column in carried:
        kind = getattr(column.type, "storage_type", column.type)
        numbers = vectors.layout_of([column]) is vectors.LISTS and "struct" not in str(kind)
        nested = pa.types.is_nested(kind) and not (numbers or vectors.fixed_shape(column.type))
        if nested and not (target.has_structs or target.has_json):
            raise cannot_hold(column.name, f"{target.name} has no type like {column.type}")


def _with_notes(column: pa.Field, target: Format) -> pa.Field:
    notes = (column.metadata or {}).items()
    kept = {k: v for k, v in notes if k in target.field_notes or not k.startswith(b"kram.")}
    return column.with_metadata(kept) if kept else column.remove_metadata()
