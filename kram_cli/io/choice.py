"""Choosing which columns hold the vectors. Where it is not plain, the user is asked."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_WIDTH
from kram_cli.core.wording import listed
from kram_cli.io import vectors
from kram_cli.io.interfaces import Source, Table, is_inner
from kram_cli.io.names import expand, find, leaf, loose, no_column

_FIRST_ROWS = 128
_NARROWEST = 5  # Fewer numbers, beside a wider vector, are a box or a point in a picture.
_WHAT_VECTORS_ARE = (
    " Vectors are a 2-d array (x[None] for a single one), a column of lists, little-endian float32 "
    "in base64, or number columns named as --embedding 'a,b,c'. Decode bytes with np.frombuffer."
)


class NoSingleEmbedding(KramError):
    """A file can be read, but has no vectors or several sets of them."""


@dataclass(frozen=True)
class Candidate:
    """Columns that hold a vector in each row."""

    name: str
    columns: tuple[str, ...]
    width: int  # It is 0 where no row tells it.
    layout: vectors.Layout
    alternatives: tuple[str, ...] = ()  # It was chosen over these less likely ones.
    named: bool = False  # The user chose it.


def candidates(table: Table) -> list[Candidate]:
    """Return everything in a table that looks like vectors."""
    fields = [each for each in table.schema if vectors.layout_of([each])]
    texts = table.head([each.name for each in fields if vectors.is_text(each.type)], _FIRST_ROWS)
    found: list[Candidate] = []
    for field in fields:
        if is_inner(field) and any(field.name.startswith(f"{each.name}.") for each in found):
            continue  # It is a part of a struct that is itself a vector.
        text = texts.get(field.name)
        if not vectors.is_text(field.type) or (text is not None and vectors.text_layout(text)):
            found.append(_single_column(table, field))
    return [*found, *_numbered_columns(table, {each.name for each in found})]


def _single_column(table: Table, field: pa.Field) -> Candidate:
    """Take the width from the type, or else from the first batch of rows that has vectors."""
    layout = vectors.layout_of([field])
    assert layout is not None
    shape = vectors.fixed_shape(field.type)
    for batch in () if shape else table.read([field.name], _FIRST_ROWS):
        if vectors.is_text(field.type):
            layout = vectors.text_layout(batch[0]) or vectors.TEXT
        lengths = layout.decode(batch.columns, MAX_WIDTH).lengths
        if lengths.any():
            shape = (statistics.mode(lengths[lengths > 0].tolist()),)
            break
    return Candidate(field.name, (field.name,), math.prod(shape or [0]), layout)


def _numbered_columns(table: Table, taken: set[str]) -> Iterator[Candidate]:
    """Yield each run of number columns whose names count up from 0 or 1, as `emb_0` to `emb_9`."""
    runs: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for name in table.schema.names:
        if name not in taken and (parts := re.fullmatch(r"(.*?)([0-9]{1,6})(\]?)", name)):
            runs[parts[1], parts[3]][int(parts[2])] = name
    for (prefix, suffix), run in runs.items():
        columns = tuple(run[number] for number in sorted(run))
        counts_up = len(run) > 1 and min(run) <= 1 and max(run) - min(run) + 1 == len(run)
        if counts_up and vectors.layout_of([table.schema.field(name) for name in columns]):
            glob = prefix.replace("[", "[[]") + ("*" if leaf(prefix) else "[0-9]*") + suffix
            yield Candidate(glob, columns, len(columns), vectors.WIDE)


def choose(
    source: Source, table: Table, embedding: str | None, labels: Collection[str], width: int | None
) -> Candidate:
    """Return the vectors that `embedding` names, or the only ones that are not `labels`."""
    names = table.schema.names
    group = f"{embedding.strip('/')}/" if embedding else ""
    if embedding and not any(name.startswith(group) for name in names):
        chosen = _named(source, table, embedding)
    else:
        label_names = {loose(leaf(name)) for spec in labels for name in expand(spec, names)}
        options = [
            each
            for each in candidates(table)
            if each.name.startswith(group)
            and label_names.isdisjoint(loose(leaf(name)) for name in each.columns)
        ]
        chosen = _likeliest(source, table, options, width)
    for name in expand(chosen.name, list(table.unread)):
        if len(chosen.columns) > 1 and name in table.unread:  # A coordinate would be missing.
            raise no_column(name, table, source)
    shape = vectors.fixed_shape(table.schema.field(chosen.columns[0]).type) or ()
    if sum(size > 1 for size in shape) > 1 or chosen.width > MAX_WIDTH:
        raise KramError(
            f"{source}: each row of {chosen.name!r} has the shape {shape or chosen.width}, and the "
            f"limit is {MAX_WIDTH:,} values in one dimension. Pool or flatten it, or transpose it."
        )
    return chosen


def _named(source: Source, table: Table, embedding: str) -> Candidate:
    names = table.schema.names
    columns = []
    for wanted in expand(embedding, names):
        if not (name := find(wanted, names, source)):
            raise no_column(wanted, table, source)
        columns.append(name)
    fields = [table.schema.field(name) for name in columns]
    layout = vectors.layout_of(fields)
    is_even = table.tabular or len(set(map(table.length, columns))) == 1
    if layout == vectors.WIDE and is_even:
        return Candidate(embedding, tuple(columns), len(columns), layout, named=True)
    head = table.head(columns, _FIRST_ROWS).get(columns[0]) if layout == vectors.TEXT else None
    is_base64 = head is not None and vectors.spells_vectors(head, vectors.BASE64_TEXT.fullmatch)
    if layout is None or not is_even or (is_base64 and not vectors.text_layout(head)):
        raise KramError(
            f"{source}: --embedding {embedding} names {listed(columns)}, of type {fields[0].type}, "
            f"and not one vector per row.{_WHAT_VECTORS_ARE}"
        )
    return _single_column(table, fields[0])


def _likeliest(
    source: Source, table: Table, options: list[Candidate], width: int | None
) -> Candidate:
    """Take the only option, the only one of the expected width, or the only plain one."""
    widest_list = max((each.width for each in options if len(each.columns) == 1), default=0)

    def rank(option: Candidate) -> tuple[bool, ...]:
        """Put boxes, answers q1 to q9, token ids and attention masks below vectors."""
        field = table.schema.field(option.columns[0])
        element = vectors.element_type(field.type)
        are_ids = pa.types.is_integer(element) and element.bit_width > 8
        are_ids &= not re.search("(?i)emb|vec", option.name)
        narrowest = max(_NARROWEST, widest_list if option.layout == vectors.WIDE else 0)
        is_plain = option.width >= narrowest and not (are_ids or option.name.endswith("_mask"))
        return option.width == width, is_plain, not is_inner(field), option.layout != vectors.BASE64

    best = max(map(rank, options), default=None)
    left = [each for each in options if rank(each) == best]
    if len(left) == 1:
        others = tuple(each.name for each in options if each is not left[0])
        return replace(left[0], alternatives=others)
    if left:
        choices = f"the vectors could be {listed((each.name for each in left), 'or')}"
        raise NoSingleEmbedding(f"{source} is ambiguous: {choices}. Choose with --embedding.")
    columns = listed(f"{each.name}: {each.type}" for each in table.schema)
    advice = table.describe_unread() + _WHAT_VECTORS_ARE
    raise NoSingleEmbedding(f"{source} has no vectors among {columns}.{advice}")
