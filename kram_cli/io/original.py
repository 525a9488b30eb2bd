"""Erased rows, loaded beside the same rows before erasure."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kram_cli.dataset import Dataset
from kram_cli.io import doubts, pairing
from kram_cli.io.dataset import Loader, Request, with_remarks
from kram_cli.io.doubts import Remark
from kram_cli.io.labels import LabelFile
from kram_cli.io.names import expand
from kram_cli.io.provenance import erased_by
from kram_cli.io.source import Source


def load_beside_original(path: str, original: str, **keywords: Any) -> Dataset:
    """Takes the keywords of `load_dataset`. Columns may be in either input: `apply` drops some.

    One input leads: it is sampled and brought its labels. The other's rows are then fetched.
    """
    request = Request(**keywords)
    files = [LabelFile.at(each) for each in request.labels]
    shards = [shard for file in files for shard in file.files]
    erased, before = pairing.open_pair(path, original, request.embedding, request.named, shards)
    ours, theirs = pairing.id_names(request.id_column, request.by_position)
    known = [*erased.schema.names, *before.schema.names]
    columns = [part for name in request.named for part in expand(name, known)]
    columns += filter(None, [request.group, request.match, request.text, ours])

    def alone(source: Source, *others: Source | LabelFile) -> bool:
        return any(source.find(n) and not any(other.find(n) for other in others) for n in columns)

    lead, follow = (before, erased) if request.skip or alone(before, erased) else (erased, before)
    if ours and not lead.has_id(ours):
        lead, follow = follow, lead
    key = next((name for name in (ours, theirs) if name and follow.has_id(name)), None)
    if key:
        pairs = pairing.pair_inputs(lead, follow, f"{ours}={key}")
    else:  # their order is checked below, with that of the label files
        pairs = pairing.pair_inputs(erased, before, None, by_position=True)
    if alone(follow, lead, *files):
        files.append(LabelFile.of(follow))
    loader = Loader(lead, files, request)
    sides = [side for side in loader.sides() if side.name != follow.name or side.name == lead.name]
    sides += [] if key else [pairing.Side.of(follow)]
    remarks, confirmed = pairing.check_order(sides, request.by_position)

    data = loader.load(allowed=pairs.partners >= 0)
    assert data.positions is not None
    others = follow.gather(pairs.partners[data.positions])
    after, raw = (data.vectors, others) if lead is erased else (others, data.vectors)
    provenance = tuple(erased_by(erased.sample_file, erased.schema))
    data = replace(data, vectors=after, original=raw, provenance=provenance)
    remarks += map(Remark, (*follow.warnings, *pairs.warnings))
    if key:
        note = f"Matched {pairs.matched:,} rows to the original by id."
        data = replace(data, notes=(*data.notes, note))
        if lost := erased.rows - pairs.matched:
            remarks.append(Remark(f"{lost:,} rows of {erased.name} have no original: not audited."))
    elif erased.name not in confirmed and doubts.unrelated(after, raw):
        message = (
            f"Rows that are alike in {before.name} are not alike in {erased.name}, so the two are "
            "probably in another order. Match them with --id COLUMN. If they do go together as "
            "they stand, add --by-position."
        )
        remarks.append(Remark(message, blocks_pass=lead is before or bool(files)))
    return with_remarks(data, [*remarks, *loader.about_vectors(data, erased)])
