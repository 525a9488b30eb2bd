"""What an input holds, and what kram would make of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kram_cli.concepts import make_concept
from kram_cli.errors import KramError
from kram_cli.io import provenance
from kram_cli.io.choice import Candidate, Unsettled, candidates
from kram_cli.io.dataset import describe
from kram_cli.io.labels import label_hints
from kram_cli.io.listing import File, input_name
from kram_cli.io.readers import data_files, format_of, open_table
from kram_cli.io.readers.table import Hints, path_of
from kram_cli.io.source import BATCH_BYTES, Source, open_source
from kram_cli.io.values import has_label, read_labels, stack
from kram_cli.rowhash import row_hashes
from kram_cli.runtime import Progress

_LABEL_ROWS = 32_000
_LABEL_SHARDS = 32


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
    files, _ = data_files(path)
    source: Source | None = None
    try:
        source = open_source(path, embedding=embedding)
        warnings = list(source.warnings)
    except Unsettled as error:  # a file of labels, or one with a choice to make
        warnings = [str(error)]
    lengths: dict[str, int] = {}
    filled = []
    for file in files:
        with open_table(file, _hints(file, source)) as table:
            own = {name: table.length(name) for name in table.schema.names}
        lengths |= {name: lengths.get(name, 0) + rows for name, rows in own.items()}
        filled += [file] * any(own.values())

    first = (filled or files)[0]
    with open_table(first, _hints(first, source)) as table:
        schema, found = table.schema, candidates(table)
        warnings += [f"{name!r} {why}" for name, why in table.unread.items()]
    if source:
        found = [c for c in found if not {*c.columns} & {*source.choice.columns}] + [source.choice]
    starts = {each.columns[0]: each for each in found}
    taken = {name for each in found for name in each.columns}
    inner = [field.name for field in schema if path_of(field)]
    taken |= {name for name in inner if name.startswith(tuple(f"{each}." for each in starts))}
    heads = _heads(filled, [name for name in schema.names if name not in taken], source, missing)
    columns = [
        ColumnSurvey(
            starts[field.name].name if field.name in starts else field.name,
            str(field.type),
            lengths[field.name],
            *(
                _as_vectors(starts[field.name], source)
                if field.name in starts
                else _as_concept(field.name, heads[field.name])
            ),
        )
        for field in schema
        if field.name in starts or field.name not in taken
    ]
    return Survey(
        input=input_name(files),
        format=format_of(first),
        shards=len(files),
        bytes=sum(file.size for file in files),
        rows=source.rows if source else max(lengths.values()),
        columns=tuple(columns),
        vectors=_scan(source, progress) if source else None,
        erased_by=provenance.erased_by(first, schema),
        warnings=tuple(warnings),
    )


def _hints(file: File, source: Source | None) -> Hints:
    return Hints() if source or format_of(file) != "npy" else label_hints(file)


def _as_vectors(candidate: Candidate, source: Source | None) -> tuple[str, str]:
    chosen = ", chosen" if source and candidate.columns == source.choice.columns else ""
    return "vectors", f"vectors of width {candidate.width:,}{chosen}"


def _heads(
    files: list[File], names: list[str], source: Source | None, missing: Sequence[str]
) -> dict[str, list[np.ndarray | KramError]]:
    """Each column's labels in the first rows of shards from all over the input."""
    heads: dict[str, list[np.ndarray | KramError]] = {name: [] for name in names}
    files = files[:: len(files) // _LABEL_SHARDS + 1]
    for file in files:
        with open_table(file, _hints(file, source)) as table:
            present = [name for name in names if name in table.schema.names]
            fitting = 8 * BATCH_BYTES / max(table.row_bytes(present), 1)
            rows = min(_LABEL_ROWS // len(files), fitting)
            for name, cells in table.head(present, int(rows) or 1).items():
                field = table.schema.field(name)
                try:
                    heads[name].append(read_labels(cells, field, None, missing, file))
                except KramError as error:
                    heads[name].append(error)
    return heads


def _as_concept(name: str, parts: list[np.ndarray | KramError]) -> tuple[str | None, str]:
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if not parts or len(arrays) < len(parts):
        fault = next((part for part in parts if isinstance(part, KramError)), "no rows")
        return None, str(fault).split(f"{name!r} ")[-1]
    try:
        labels = stack(arrays, name)
        concept = make_concept(name, labels)
    except KramError as error:
        return None, str(error).removeprefix(f"{name!r} ").split(", so ")[0]
    empty = 1 - has_label(labels).mean()
    return concept.kind, describe(concept) + (f"; {empty:.1%} without a label" if empty else "")


def _good_rows(source: Source, faults: list[str], progress: Progress) -> Iterator[np.ndarray]:
    seen = 0
    for file in source.files:
        with source.open(file) as table:
            for part in source.decode(file, table, ()):
                if part.first_fault and not faults:
                    faults.append(part.first_fault)
                seen += len(part.bad)
                progress("Reading", seen / source.rows)
                yield part.vectors[~part.bad]


def _scan(source: Source, progress: Progress) -> VectorSurvey:
    faults: list[str] = []
    hashes: np.ndarray = np.empty(0, np.uint64)
    good = zero = 0
    least, greatest = np.inf, 0.0
    for rows in _good_rows(source, faults, progress):
        if not len(hashes):  # only now has a reader seen that the rows it claims are there
            hashes = np.empty(source.rows, np.uint64)
        hashes[good : good + len(rows)] = row_hashes(rows)
        good += len(rows)
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
        zero += int((norms == 0).sum())
        least, greatest = norms.min(initial=least), norms.max(initial=greatest)
    hashes = hashes[:good]
    hashes.sort()
    return VectorSurvey(
        embedding=source.embedding,
        layout=source.choice.layout.name,
        width=source.width,
        bad_rows=source.rows - good,
        first_bad_row=next(iter(faults), None),
        zero_rows=zero,
        duplicate_rows=int((hashes[1:] == hashes[:-1]).sum()),
        norms=(float(least), float(greatest)) if good else None,
    )
