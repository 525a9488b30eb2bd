"""What an input holds, and what kram would make of it. The keys are those of `inspect --json`."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.core.rowhash import row_hashes
from kram_cli.core.runtime import Progress
from kram_cli.data.concepts import make_concept
from kram_cli.data.labels import has_label, stack
from kram_cli.io import provenance
from kram_cli.io.choice import NoSingleEmbedding, candidates
from kram_cli.io.inputs import BATCH_BYTES, Input, open_input
from kram_cli.io.interfaces import Hints
from kram_cli.io.tables import LabelTable, labels_of

_LABEL_ROWS = 32_000
_LABEL_SHARDS = 32


def survey(
    address: str, embedding: str | None, missing: Sequence[str], progress: Progress
) -> dict[str, Any]:
    """Read every vector, and the other columns' first rows in shards from all over the input."""
    given = None
    try:
        given = open_input(address, embedding=embedding)
        warnings = list(given.doubts)
    except NoSingleEmbedding as error:
        warnings = [str(error)]
    hints = Hints(labels=not given and "is ambiguous" not in warnings[0])
    whole = given or LabelTable.at(address)
    sources = whole.sources
    sampled = sources[:: len(sources) // _LABEL_SHARDS + 1]
    with (given.sample if given else sources[0]).open(hints) as first:
        own = set(given.choice.columns if given else ())
        found = [each for each in candidates(first) if own.isdisjoint(each.columns)]
    starts = {each.columns[0]: each for each in ([*found, given.choice] if given else found)}
    taken = {name for each in starts.values() for name in each.columns}
    lengths: Counter[str] = Counter()
    heads = defaultdict(list)
    for source in sources:
        with source.open(hints) as table:
            lengths.update({name: table.length(name) for name in table.schema.names})
            names = [name for name in table.schema.names if name not in taken and source in sampled]
            rows = min(_LABEL_ROWS / len(sampled), 8 * BATCH_BYTES / (table.row_bytes(names) + 1))
            for name, cells in table.head(names, int(rows) or 1).items():
                heads[name].append((cells, table.schema.field(name)))
    columns = []
    for field in first.schema:
        column = {"name": field.name, "type": str(field.type), "rows": lengths[field.name]}
        if each := starts.get(field.name):
            detail = f"vectors of width {each.width:,}{', chosen' if field.name in own else ''}"
            columns.append(column | {"name": each.name, "kind": "vectors", "detail": detail})
        elif field.name not in taken and field.name.rpartition(".")[0] not in starts:
            columns.append(column | _as_concept(field.name, heads[field.name], missing))
    return {
        "input": whole.name,
        "format": first.format,
        "shards": len(sources),
        "bytes": sum(source.size for source in sources),
        "rows": given.rows if given else max(lengths.values()),
        "columns": columns,
        "vectors": _vectors(given, progress) if given else None,
        "erased_by": provenance.history(sources),
        "warnings": [*warnings, *(f"{name!r} {why}" for name, why in first.unread.items())],
    }


def _as_concept(name: str, heads: list[Any], missing: Sequence[str]) -> dict[str, Any]:
    """Return the kind of concept that a column would be, or why it could not be one."""
    try:
        parts = [labels_of(cells, field, None, missing, "") for cells, field in heads]
        labels = stack(parts or [np.empty(0)], name)
        concept = make_concept(name, labels)
    except KramError as error:
        cause = str(error).split(f"{name!r} ")[-1]
        return {"kind": None, "detail": re.split(r", so |\. ", cause)[0]}
    unlabelled = 1 - has_label(labels).mean()
    gap = f"; {unlabelled:.1%} without a label" if unlabelled else ""
    return {"kind": concept.kind, "detail": concept.summary + gap}


def _vectors(given: Input, progress: Progress) -> dict[str, Any]:
    first_fault = None
    rows_read = 0
    hashes = []
    all_norms = []
    for part in given.decode():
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
