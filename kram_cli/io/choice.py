"""Choosing which columns hold the vectors. Where it is not plain, the user is asked."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_WIDTH
from kram_cli.core.wording import listed
from kram_cli.io import vectors
from kram_cli.io.interfaces import Source, Table
from kram_cli.io.names import expand, find, leaf, loose, natural, no_column
from kram_cli.io.structs import is_inner, steps_to

_PEEK = 128
_FEW = 4
"""So few numbers, beside a wider vector, are a box or a picture's coordinates."""


class NoSingleEmbedding(KramError):
    """A file that can be read, with no vectors or with more than one set of them."""


@dataclass(frozen=True)
class Candidate:
    """Columns that hold a vector in each row."""

    name: str
    columns: tuple[str, ...]
    width: int
    """0 where no row tells."""
    layout: vectors.Layout
    alternatives: tuple[str, ...] = ()
    """The less likely ones that it was chosen over."""
    named: bool = False
    """The user chose it."""


def candidates(table: Table) -> list[Candidate]:
    """Everything in a file that looks like vectors."""
    singles = [each for each in table.schema if vectors.layout_of([each])]
    heads = table.head([f.name for f in singles if not vectors.fixed_shape(f.type)], _PEEK)
    found: list[Candidate] = []
    for field in singles:
        head = heads.get(field.name)
        if is_inner(field) and any(field.name.startswith(f"{each.name}.") for each in found):
            continue  # a part of a struct that is itself a vector
        if 0 in steps_to(field) and head is not None and head.null_count == len(head):
            continue  # lists of several results
        if not vectors.is_text(field.type) or (head is not None and vectors.text_layout(head)):
            found.append(_single(table, field, head))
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
            found.append(Candidate(pattern, columns, len(columns), vectors.WIDE))
    return found


def _single(table: Table, field: pa.Field, head: pa.Array | None) -> Candidate:
    """A column whose width is in its type, or else the commonest in its first rows with any."""
    name, layout = field.name, vectors.layout_of([field])
    assert layout is not None
    if head is None:
        return Candidate(name, (name,), math.prod(vectors.fixed_shape(field.type) or [0]), layout)
    for rows in chain([head], (batch[0] for batch in table.read([name], _PEEK))):
        if vectors.is_text(field.type):
            layout = vectors.text_layout(rows) or vectors.TEXT
        lengths = layout.decode([rows], MAX_WIDTH).lengths
        if lengths.any():
            width = Counter(lengths[lengths > 0].tolist()).most_common(1)[0][0]
            return Candidate(name, (name,), width, layout)
    return Candidate(name, (name,), 0, layout)


def choose(
    file: Source, table: Table, embedding: str | None, labels: Collection[str], width: int | None
) -> Candidate:
    """The vectors that `embedding` names, or the only ones that are not `labels`."""
    chosen = _named(file, table, embedding) if embedding else None
    if chosen is None:
        group = f"{embedding.strip('/')}/" if embedding else ""
        label_names = {loose(leaf(n)) for spec in labels for n in expand(spec, table.schema.names)}
        options = [
            each
            for each in candidates(table)
            if each.name.startswith(group)
            and not any(loose(leaf(name)) in label_names for name in each.columns)
        ]
        chosen = _only(file, table, _likeliest(table, options, width))
        chosen = replace(chosen, alternatives=tuple(o.name for o in options if o != chosen))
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


def _named(file: Source, table: Table, embedding: str) -> Candidate | None:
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
    if len(columns) == 1 and (advice := _undecoded(table, columns)):
        raise KramError(f"{file}:{advice}")
    uneven = not table.tabular and len(set(map(table.length, columns))) > 1
    if uneven or vectors.layout_of(fields) is None:
        kinds = listed(sorted({str(each.type) for each in fields}, key=natural))
        raise KramError(
            f"{file}: --embedding {embedding} names {listed(columns)}, of type {kinds}, and not "
            "one vector per row. Name a column of lists, or number columns with a glob."
        )
    if len(columns) > 1:
        return Candidate(embedding, tuple(columns), len(columns), vectors.WIDE, named=True)
    fixed = vectors.fixed_shape(fields[0].type)
    return _single(table, fields[0], None if fixed else table.head(columns, _PEEK).get(columns[0]))


def _undecoded(table: Table, names: Sequence[str]) -> str:
    """A sentence on the first column of bytes, which do not say what type of number they hold."""
    for name in names:
        kind, step = table.schema.field(name).type, "cell"
        if vectors.is_text(kind):
            head, step = table.head([name], _PEEK).get(name), "base64.b64decode(cell)"
            if head is None or vectors.text_layout(head) or not vectors.is_base64(head):
                continue
        elif "binary" not in str(kind) or pa.types.is_nested(kind):
            continue
        what = "raw bytes" if step == "cell" else "base64 that is not little-endian float32"
        return (
            f" {name!r} holds {what}. If they are vectors, decode each cell with "
            f"np.frombuffer({step}, DTYPE), and save the lists."
        )
    return ""


def misnamed(choice: Candidate, schema: pa.Schema) -> list[str]:
    """Number columns that are named like the coordinates and are not among them, as `# d0` is."""

    def letters(name: str) -> str:
        return re.sub(r"[\W\d_]", "", name).casefold()

    held = set(choice.columns)
    stems = set(map(letters, held))
    if len(held) == 1 or len(stems) > 1:
        return []
    return [
        field.name
        for field in schema
        if field.name not in held
        and field.name.strip("#")
        and letters(field.name) in stems
        and vectors.layout_of([field, field])
    ]


def missing_column(
    wanted: str, table: Table, names: Sequence[str], where: object, fix: str = ""
) -> KramError:
    if unread := find(wanted, list(table.unread), where):
        return KramError(f"{where}: {unread!r} {table.unread[unread]}")
    return no_column(wanted, names, where, fix)


def _likeliest(table: Table, options: list[Candidate], width: int | None) -> list[Candidate]:
    """Set aside what only resembles vectors, as long as something is left."""
    widest = max((each.width for each in options if len(each.columns) == 1), default=0)

    def lookalike(option: Candidate) -> bool:
        element = vectors.element_type(table.schema.field(option.columns[0]).type)
        wide_integers = pa.types.is_integer(element) and element.bit_width > 8
        return (
            0 < option.width <= _FEW
            or (len(option.columns) > 1 and option.width < widest)  # such as answers q1 to q9
            or option.name.endswith(("_mask", "_ids"))
            or (wide_integers and not re.search("(?i)emb|vec", option.name))  # such as tokens
        )

    def secondary(option: Candidate) -> bool:
        return is_inner(table.schema.field(option.columns[0])) or option.layout is vectors.BASE64

    options = [each for each in options if each.width == width] or options
    options = [each for each in options if not lookalike(each)] or options
    return [each for each in options if not secondary(each)] or options


def _only(file: Source, table: Table, options: list[Candidate]) -> Candidate:
    if len(options) > 1:
        raise NoSingleEmbedding(
            f"{file} is ambiguous: the vectors could be {listed((o.name for o in options), 'or')}. "
            "Choose with --embedding."
        )
    if options:
        return options[0]
    if not table.length(table.schema.names[0]):
        raise KramError(f"{file} is empty: it has no rows.")
    columns = listed(f"{each.name}: {each.type}" for each in table.schema)
    why = table.skip_reasons() + _undecoded(table, table.schema.names)
    if file.relative and [pa.types.is_floating(each.type) for each in table.schema] == [True]:
        why += " If each file is one vector, save it as one row: np.save(FILE, x[None])."
    raise NoSingleEmbedding(
        f"{file} has no vectors that kram recognises among {columns}.{why} Vectors are "
        "a 2-d array, a column of lists, or number columns named with --embedding 'a,b,c'."
    )
