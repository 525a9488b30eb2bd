"""What an input holds, and what kram would make of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.core.rowhash import row_hashes
from kram_cli.core.runtime import Progress
from kram_cli.data.concepts import make_concept
from kram_cli.data.labels import has_label, stack
from kram_cli.io import provenance, stores
from kram_cli.io.choice import NoSingleEmbedding, candidates
from kram_cli.io.inputs import BATCH_BYTES, Input, input_name, open_input
from kram_cli.io.interfaces import Hints, Source, Table
from kram_cli.io.loading.tables import labels_of
from kram_cli.io.structs import is_inner

_LABEL_ROWS, _LABEL_SHARDS = 32_000, 32


@dataclass(frozen=True)
class ColumnSurvey:
    name: str
    type: str
    rows: int
    kind: str | None
    """`vectors`, the kind that it would be as a concept, or None if it could not be one."""
    detail: str


@dataclass(frozen=True)
class VectorSurvey:
    embedding: str
    layout: str
    width: int
    bad_rows: int
    first_bad_row: str | None
    zero_rows: int
    duplicate_rows: int
    """Rows equal to an earlier one."""
    norms: tuple[float, float] | None
    """The least and the greatest."""


@dataclass(frozen=True)
class Survey:
    input: str
    format: str
    shards: int
    bytes: int
    rows: int
    columns: tuple[ColumnSurvey, ...]
    vectors: VectorSurvey | None
    erased_by: list[dict[str, Any]]
    warnings: tuple[str, ...]


def survey(path: str, embedding: str | None, missing: Sequence[str], progress: Progress) -> Survey:
    """Read every vector, and the first rows of the other columns."""
    try:
        given: Input | None = open_input(path, embedding=embedding)
        assert given
        sources, warnings = list(given.sources), list(given.warnings)
    except NoSingleEmbedding as error:  # a file of labels, or one with a choice to make
        given, sources, warnings = None, stores.sources(path), [str(error)]
    hints = Hints(labels=not given and "ambiguous" not in warnings[0])
    lengths, filled = Counter[str](), []
    for source in sources:
        with source.open(hints) as table:
            lengths.update({name: table.length(name) for name in table.schema.names})
            if not table.is_empty:
                filled.append(source)
    first = (filled or sources)[0]
    with first.open(hints) as table:
        columns = tuple(_columns(table, given, lengths, _Heads(filled, hints, missing)))
    return Survey(
        input=input_name(sources),
        format=table.format.name,
        shards=len(sources),
        bytes=sum(source.size for source in sources),
        rows=given.rows if given else max(lengths.values()),
        columns=columns,
        vectors=_scan(given, progress) if given else None,
        erased_by=provenance.erased_by(first, table.schema),
        warnings=(*warnings, *(f"{name!r} {why}" for name, why in table.unread.items())),
    )


@dataclass(frozen=True)
class _Heads:
    """The first rows of shards from all over the input."""

    sources: list[Source]
    hints: Hints
    missing: Sequence[str]

    def describe(self, names: list[str]) -> Iterator[tuple[str | None, str]]:
        """Each column's kind as a concept, and a description."""
        heads: dict[str, list] = {name: [] for name in names}
        for source in (some := self.sources[:: len(self.sources) // _LABEL_SHARDS + 1]):
            with source.open(self.hints) as table:
                present = [name for name in names if name in table.schema.names]
                rows = min(
                    _LABEL_ROWS / len(some), 8 * BATCH_BYTES / max(table.row_bytes(present), 1)
                )
                for name, cells in table.head(present, int(rows) or 1).items():
                    heads[name].append((cells, table.schema.field(name)))
        for name, parts in heads.items():
            try:
                if not parts:
                    raise KramError("no rows")
                labels = stack([labels_of(c, f, None, self.missing, "") for c, f in parts], name)
                concept, empty = make_concept(name, labels), 1 - has_label(labels).mean()
            except KramError as error:
                yield None, str(error).split(f"{name!r} ")[-1].split(", so ")[0]
            else:
                gap = f"; {empty:.1%} without a label" if empty else ""
                yield concept.kind, concept.summary + gap


def _columns(
    table: Table, given: Input | None, lengths: dict[str, int], heads: _Heads
) -> Iterator[ColumnSurvey]:
    chosen = [given.choice] if given else []
    held = {name for each in chosen for name in each.columns}
    found = [each for each in candidates(table) if held.isdisjoint(each.columns)] + chosen
    starts = {each.columns[0]: each for each in found}
    taken = {name for each in found for name in each.columns}
    inside = tuple(f"{name}." for name in starts)
    taken |= {f.name for f in table.schema if is_inner(f) and f.name.startswith(inside)}
    others = [name for name in table.schema.names if name not in taken]
    described = dict(zip(others, heads.describe(others), strict=True))
    for field in table.schema:
        facts = str(field.type), lengths[field.name]
        if vectors := starts.get(field.name):
            detail = f"vectors of width {vectors.width:,}{', chosen' if vectors in chosen else ''}"
            yield ColumnSurvey(vectors.name, *facts, "vectors", detail)
        elif field.name in described:
            yield ColumnSurvey(field.name, *facts, *described[field.name])


def _scan(given: Input, progress: Progress) -> VectorSurvey:
    fault, hashes, seen, zero, least, greatest = None, [], 0, 0, np.inf, 0.0
    for source in given.sources:
        with source.open() as table:
            for part in given.decode(source, table, ()):
                rows, seen = part.vectors[~part.bad], seen + len(part.bad)
                fault = fault or part.first_fault
                hashes.append(row_hashes(rows))
                norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
                zero += int((norms == 0).sum())
                least, greatest = norms.min(initial=least), norms.max(initial=greatest)
                progress("Reading", seen / given.rows)
    good = np.concatenate(hashes)
    return VectorSurvey(
        embedding=given.embedding,
        layout=given.choice.layout.name,
        width=given.width,
        bad_rows=given.rows - len(good),
        first_bad_row=fault,
        zero_rows=zero,
        duplicate_rows=len(good) - len(np.unique(good)),
        norms=(float(least), float(greatest)) if len(good) else None,
    )
