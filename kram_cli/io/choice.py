"""Choosing which columns hold the vectors. Where it is not plain, the user is asked."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kram_cli.errors import KramError
from kram_cli.io import vectors
from kram_cli.io.listing import File
from kram_cli.io.names import expand, find, leaf, listed, loose, natural, no_column
from kram_cli.io.readers.table import Table
from kram_cli.limits import MAX_WIDTH

_PEEK = 128
_FEW = 4
"""So few numbers, beside a wider vector, are a box or a picture's coordinates."""


class Unsettled(KramError):
    """A file that can be read, with no vectors or with more than one set of them."""


@dataclass(frozen=True)
class Candidate:
    """Columns that hold a vector in each row."""

    name: str
    columns: tuple[str, ...]
    width: int
    """0 where no row tells."""
    braced: bool = False
    """Text in PostgreSQL's braces."""


def candidates(table: Table) -> list[Candidate]:
    """Everything in a file that looks like vectors."""
    singles = [each for each in table.schema if vectors.layout_of([each])]
    heads = table.head([f.name for f in singles if not vectors.fixed_shape(f.type)], _PEEK)
    found = [
        _single(table, each, heads.get(each.name))
        for each in singles
        if not vectors.is_text(each.type)
        or (each.name in heads and vectors.spells_vectors(heads[each.name]))
    ]
    taken = {each.name for each in found}
    runs: dict[tuple[str, str], dict[int, str]] = {}
    for name in table.schema.names:
        if name not in taken and (match := re.fullmatch(r"(.*?)([0-9]{1,6})(\]?)", name)):
            runs.setdefault((match[1], match[3]), {})[int(match[2])] = name
    for (prefix, suffix), run in runs.items():
        columns = tuple(run[number] for number in sorted(run))
        numbered = len(run) > 1 and min(run) <= 1 and max(run) - min(run) + 1 == len(run)
        if numbered and vectors.layout_of([table.schema.field(name) for name in columns]):
            pattern = f"{prefix.replace('[', '[[]')}{'*' if leaf(prefix) else '[0-9]*'}{suffix}"
            found.append(Candidate(pattern, columns, len(columns)))
    return found


def _single(table: Table, field: pa.Field, head: pa.Array | None) -> Candidate:
    shape, layout = vectors.fixed_shape(field.type), vectors.layout_of([field])
    if shape or head is None or layout is None:
        return Candidate(field.name, (field.name,), math.prod(shape or [0]))
    later = (batch[0] for batch in table.read([field.name], _PEEK))
    rows = (
        head
        if head.null_count < len(head)
        else next((a for a in later if a.null_count < len(a)), head)
    )
    lengths = layout.decode([rows], MAX_WIDTH).lengths
    sizes, counts = np.unique(lengths[lengths > 0], return_counts=True)
    braced = layout is vectors.TEXT and any(str(text).startswith("{") for text in rows.to_pylist())
    return Candidate(
        field.name, (field.name,), int(sizes[counts.argmax()]) if len(sizes) else 0, braced
    )


def choose(
    file: File, table: Table, embedding: str | None, labels: Collection[str], width: int | None
) -> Candidate:
    """The vectors that `embedding` names, or the only ones that are not `labels`."""
    chosen = _named(file, table, embedding) if embedding else None
    if chosen is None:
        group = f"{embedding.strip('/')}/" if embedding else ""
        spoken_for = {loose(leaf(n)) for spec in labels for n in expand(spec, table.schema.names)}
        options = [
            each
            for each in candidates(table)
            if each.name.startswith(group)
            and not any(loose(leaf(name)) in spoken_for for name in each.columns)
        ]
        chosen = _only(file, table, _likeliest(table, options, width))
    shape = vectors.fixed_shape(table.schema.field(chosen.columns[0]).type) or ()
    if sum(size > 1 for size in shape) > 1:
        raise KramError(
            f"{file}: each row of {chosen.name!r} has the shape {shape}, with more than one "
            "dimension. Pool or flatten it to one vector per row."
        )
    if chosen.width > MAX_WIDTH:
        raise KramError(
            f"{file}: {chosen.name!r} is {chosen.width:,} wide and the limit is {MAX_WIDTH:,}. "
            "If its rows and columns are swapped, transpose it; if not, reduce it."
        )
    return chosen


def _named(file: File, table: Table, embedding: str) -> Candidate | None:
    """None where the name is that of an HDF5 group, to be searched."""
    names = table.schema.names
    if any(name.startswith(f"{embedding.strip('/')}/") for name in names):
        return None
    columns = []
    for wanted in expand(embedding, names):
        if (name := find(wanted, names, file)) is None:
            raise missing_column(wanted, table, names, file)
        columns.append(name)
    fields = [table.schema.field(name) for name in columns]
    uneven = not table.tabular and len(set(map(table.length, columns))) > 1
    if uneven or vectors.layout_of(fields) is None:
        kinds = listed(sorted({str(each.type) for each in fields}, key=natural))
        raise KramError(
            f"{file}: --embedding {embedding} names {listed(columns)}, of type {kinds}, and not "
            "one vector per row. Name a column of lists, or number columns with a glob."
        )
    if len(columns) > 1:
        return Candidate(embedding, tuple(columns), len(columns))
    fixed = vectors.fixed_shape(fields[0].type)
    return _single(table, fields[0], None if fixed else table.head(columns, _PEEK).get(columns[0]))


def missing_column(
    wanted: str, table: Table, names: Sequence[str], where: object, fix: str = ""
) -> KramError:
    if unread := find(wanted, list(table.unread), where):
        return KramError(f"{where}: {unread!r} {table.unread[unread]}")
    return no_column(wanted, names, where, fix)


def _likeliest(table: Table, options: list[Candidate], width: int | None) -> list[Candidate]:
    """Set aside what only resembles vectors, as long as something is left."""

    def token_ids(option: Candidate) -> bool:
        element = vectors.element_type(table.schema.field(option.columns[0]).type)
        if pa.types.is_boolean(element) or leaf(option.name).endswith(("_mask", "_ids")):
            return True
        named = re.search("emb|vec", option.name, re.IGNORECASE)
        return pa.types.is_integer(element) and element.bit_width > 8 and not named

    options = [each for each in options if each.width == width] or options
    options = [each for each in options if not token_ids(each)] or options
    options = [each for each in options if not 0 < each.width <= _FEW] or options
    widest = max((each.width for each in options if len(each.columns) == 1), default=0)
    return [each for each in options if len(each.columns) == 1 or each.width >= widest]


def _only(file: File, table: Table, options: list[Candidate]) -> Candidate:
    if len(options) > 1:
        raise Unsettled(
            f"{file} is ambiguous: the vectors could be {listed((o.name for o in options), 'or')}. "
            "Choose with --embedding."
        )
    if options:
        return options[0]
    if not table.length(table.schema.names[0]):
        raise KramError(f"{file} is empty: it has no rows.")
    columns = listed(f"{each.name}: {each.type}" for each in table.schema)
    raise Unsettled(
        f"{file} has no vectors that kram recognises among {columns}.{table.excuses()} Vectors are "
        "a 2-d array, a column of lists, or number columns named with --embedding 'a,b,c'."
    )
