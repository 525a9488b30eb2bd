"""What an input holds, and what kram would make of it. The keys are those of `inspect --json`."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.rowhash import row_hashes
from kram_cli.core.runtime import Progress
from kram_cli.data.concepts import make_concept
from kram_cli.data.labels import has_label, stack
from kram_cli.io import provenance, stores
from kram_cli.io.choice import AmbiguousEmbedding, NoEmbedding, candidates
from kram_cli.io.files.foreign import MODEL
from kram_cli.io.files.location import locate
from kram_cli.io.inputs import BATCH_BYTES, Input, input_name, open_input
from kram_cli.io.interfaces import Hints, Source
from kram_cli.io.loading.tables import labels_of

_LABEL_ROWS = 32_000
_LABEL_SHARDS = 32


def is_model(address: str) -> bool:
    head = locate(address).read(64) if os.path.isfile(address) else b""
    return stores.safe_name(address).endswith(".kram") or bool(re.match(MODEL, head, re.DOTALL))


def survey(
    address: str, embedding: str | None, missing: Sequence[str], progress: Progress
) -> dict[str, Any]:
    """Read every vector, and the first rows of the other columns."""
    given = None
    hints = Hints()
    try:
        given = open_input(address, embedding=embedding)
        warnings = list(given.doubts)
    except (NoEmbedding, AmbiguousEmbedding) as error:
        warnings = [str(error)]
        hints = Hints(labels=isinstance(error, NoEmbedding))
    sources = given.sources if given else stores.sources(address)
    lengths: Counter[str] = Counter()
    filled = []
    for source in sources:
        with source.open(hints) as table:
            lengths.update({name: table.length(name) for name in table.schema.names})
            filled += [] if table.is_empty else [source]
    columns = _columns(filled or sources, hints, given, missing)
    return {
        "input": input_name(sources),
        "format": table.format,
        "shards": len(sources),
        "bytes": sum(source.size for source in sources),
        "rows": given.rows if given else max(lengths.values()),
        "columns": [column | {"rows": lengths[stored]} for stored, column in columns],
        "vectors": _vectors(given, progress) if given else None,
        "erased_by": provenance.history(sources),
        "warnings": [*warnings, *(f"{name!r} {why}" for name, why in table.unread.items())],
    }


def _columns(
    sources: Sequence[Source], hints: Hints, given: Input | None, missing: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each column's name and description. The columns of one vector count as one."""
    chosen = [given.choice] if given else []
    with sources[0].open(hints) as table:
        own = {name for each in chosen for name in each.columns}
        found = [each for each in candidates(table) if own.isdisjoint(each.columns)] + chosen
    starts = {each.columns[0]: each for each in found}
    taken = {name for each in found for name in each.columns}
    parts = tuple(f"{name}." for name in starts)
    others = [n for n in table.schema.names if n not in taken and not n.startswith(parts)]
    heads = _heads(sources, hints, others)
    for field in table.schema:
        column = {"name": field.name, "type": str(field.type)}
        if vectors := starts.get(field.name):
            detail = f"vectors of width {vectors.width:,}{', chosen' if vectors in chosen else ''}"
            yield field.name, column | {"name": vectors.name, "kind": "vectors", "detail": detail}
        elif field.name in others:
            yield field.name, column | _as_concept(field.name, heads[field.name], missing)


def _heads(
    sources: Sequence[Source], hints: Hints, names: list[str]
) -> dict[str, list[tuple[pa.Array, pa.Field]]]:
    """Return some columns' first rows, from shards all over the input."""
    heads = defaultdict(list)
    some = sources[:: len(sources) // _LABEL_SHARDS + 1]
    for source in some:
        with source.open(hints) as table:
            present = [name for name in names if name in table.schema.names]
            rows = min(_LABEL_ROWS / len(some), 8 * BATCH_BYTES / max(table.row_bytes(present), 1))
            for name, cells in table.head(present, int(rows) or 1).items():
                heads[name].append((cells, table.schema.field(name)))
    return heads


def _as_concept(
    name: str, heads: list[tuple[pa.Array, pa.Field]], missing: Sequence[str]
) -> dict[str, Any]:
    """Return the kind of concept that a column would be, or why it could not be one."""
    if not heads:
        return {"kind": None, "detail": "no rows"}
    try:
        labels = stack([labels_of(cells, field, None, missing, "") for cells, field in heads], name)
        concept = make_concept(name, labels)
    except KramError as error:
        return {
            "kind": None,
            "detail": re.split(r", so |\. ", str(error).split(f"{name!r} ")[-1])[0],
        }
    unlabelled = 1 - has_label(labels).mean()
    gap = f"; {unlabelled:.1%} without a label" if unlabelled else ""
    return {"kind": concept.kind, "detail": concept.summary + gap}


def _vectors(given: Input, progress: Progress) -> dict[str, Any]:
    first_fault = None
    rows_read = 0
    hashes = []
    all_norms = []
    for source in given.sources:
        with source.open() as table:
            for part in given.decode(source, table, ()):
                good = part.vectors[~part.bad]
                first_fault = first_fault or part.first_fault
                hashes.append(row_hashes(good))
                all_norms.append(np.sqrt(np.einsum("ij,ij->i", good, good, dtype=np.float64)))
                rows_read += len(part.bad)
                progress("Reading", rows_read / given.rows)
    norms = np.concatenate(all_norms)
    return {
        "embedding": given.embedding,
        "layout": given.choice.layout.name,
        "width": given.width,
        "bad_rows": given.rows - len(norms),
        "first_bad_row": first_fault,
        "zero_rows": int((norms == 0).sum()),
        "duplicate_rows": len(norms) - len(np.unique(np.concatenate(hashes))),
        "norms": [float(norms.min()), float(norms.max())] if len(norms) else None,
    }
