"""Everything that `apply` decides, and warns of, before it writes a byte."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np

from kram_cli import __version__
from kram_cli.applying import other_columns, schemas
from kram_cli.applying.clues import Clues
from kram_cli.applying.shard_job import OutputSettings, ShardJob, preview
from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import KramError
from kram_cli.io import provenance
from kram_cli.io.names import listed
from kram_cli.io.readers import FORMATS, extension, format_of
from kram_cli.io.source import Source, open_source
from kram_cli.io.storage import Location, locate
from kram_cli.io.untyped import plain_numbers

_VAGUE_ENDINGS = (".txt", ".json", ".tab", ".dat")
"""These give a format only where the input has the same one."""
_SAMPLE_ROWS = 4096
_SAMPLE_SHARDS = 8
_LENGTH_ROWS = 512
_UNIT_TOLERANCE = 0.01
"""Wide enough for rows that were normalised and then rounded to bfloat16."""
_LEAST_LENGTH_CHANGE = 1e-3


@dataclass(frozen=True)
class ApplyPlan:
    source: Source
    target: Location
    settings: OutputSettings
    jobs: dict[str, ShardJob]
    """By each shard's path within the folder. A single file has the one key ''."""
    erased_by: list[provenance.Record]
    dropped_columns: tuple[str, ...]
    warnings: tuple[str, ...]
    """Like the dropped columns, those that the first rows give. The run finds any others."""

    @property
    def is_folder(self) -> bool:
        return "" not in self.jobs

    def notes(self, workers: int) -> Iterator[str]:
        if others := self.source.choice.set_aside:
            yield f"Erasing {self.source.embedding!r}, not {listed(others, 'or')}."
        if self.dropped_columns:
            keep = " To keep the concept columns, add --keep-concepts."
            yield f"Dropping {listed(self.dropped_columns)}.{keep * bool(self.settings.concepts)}"
        if workers > 1 and len(self.jobs) == 1:
            yield "One output file is written by one process; --workers spreads shards."


def make_plan(
    eraser: Eraser,
    path: str,
    output: str,
    *,
    embedding: str | None = None,
    keep_concepts: bool = False,
    drop: Sequence[str] = (),
    dtype: str | None = None,
    normalize: bool = False,
    drop_bad_rows: bool = False,
    device: str = "cpu",
) -> ApplyPlan:
    concepts = eraser.info["concepts"]
    source = open_source(
        path, embedding=embedding, labels=eraser.concept_columns, width=eraser.width
    )
    eraser.check_width(source.width, source.name)
    history = provenance.erased_by(source.sample_file, source.schema)
    record = {
        "model": eraser.fingerprint,
        "method": eraser.info["method"],
        "concepts": [concept["name"] for concept in concepts],
        "embedding": source.embedding,
        "version": __version__,
    }
    target = locate(output)
    settings = OutputSettings(
        format=_file_format(source, locate(path), target),
        concepts=() if keep_concepts else eraser.concept_columns,
        drop=(),
        types={},
        dtype=dtype,
        normalize=normalize,
        drop_bad_rows=drop_bad_rows,
        erased_by=json.dumps([*history, record], sort_keys=True),
        device=device,
    )
    settings = schemas.settled(ShardJob(source, target, settings), drop)
    if settings.format not in ("", "csv", "words"):
        settings = replace(settings, types=settings.types | plain_numbers(source))
    jobs = _jobs(source, target, settings)
    first = preview(next(j for j in jobs.values() if source.sample_file in j.source.files), eraser)
    rows = _first_rows(source)
    warnings = [
        *source.warnings,
        *first.warnings,
        *other_columns.warnings(first.findings),
        *other_columns.in_paths([*filter(None, jobs)], Clues(concepts, eraser.width)),
        *(provenance.repeats(history, record) or eraser.input_warnings(rows)),
        *(() if normalize else _lost_unit_length(eraser, rows)),
    ]
    return ApplyPlan(
        source, target, settings, jobs, [*history, record], (*first.dropped,),
        (*dict.fromkeys(warnings),),
    )  # fmt: skip


def _file_format(source: Source, given: Location, target: Location) -> str:
    """Empty where the output is a folder."""
    if given.is_folder() and given.holds(target):
        raise KramError(f"{target} is inside the input {given}. Write it somewhere else.")
    suffix, shard = extension(target.base), source.sample_file
    format = FORMATS.get(suffix, "")
    if _ending(target) in _VAGUE_ENDINGS:
        format = format_of(shard) if _ending(target) == _ending(shard.place) else ""
    # Spark names its folders out.parquet.
    like_folder = given.is_folder() and suffix == extension(given.base)
    named_folder = target.name.endswith("/")
    if shard.relative and (not format or like_folder or named_folder or target.is_folder()):
        return ""
    if not format or named_folder or suffix == ".mat":
        raise KramError(
            f"Cannot tell what format to write {target} in. End its name with .parquet, .arrow, "
            ".jsonl, .npy, .npz, .h5, .h5ad, .csv, .tsv or .vec."
        )
    return format


def _ending(place: Location) -> str:
    return PurePosixPath(place.base.lower().removesuffix(".gz")).suffix


def _jobs(source: Source, target: Location, settings: OutputSettings) -> dict[str, ShardJob]:
    if any(map(target.holds, _linked(source) if target.exists() else ())):
        raise KramError(
            f"The input takes some of its rows from {target}, which is never overwritten. "
            "Choose another name."
        )
    if settings.format:
        return {"": ShardJob(source, target, settings)}
    if any(target.holds(file.place) for file in source.files):
        raise KramError(
            f"{target} holds the input, which is never overwritten. Choose another name."
        )
    named = {re.sub(r"(?i)\.mat$", ".h5", file.relative): file for file in source.files}
    if len(named) < len(source.files):
        raise KramError(f"{source.name} has a .mat and a .h5 shard of one name. Rename one.")
    return {
        name: ShardJob(replace(source, files=(file,)), target / name, settings)
        for name, file in named.items()
    }


def _linked(source: Source) -> Iterator[Location]:
    """The other files that HDF5 inputs refer to."""
    for file in source.files if format_of(source.sample_file) == "hdf5" else ():
        with source.open(file) as table:
            yield from map(locate, table.linked)


def _first_rows(source: Source) -> np.ndarray:
    """The first good rows of shards from all over the input."""
    filled = [file for file, rows in zip(source.files, source.shard_rows, strict=True) if rows]
    files = filled[:: len(filled) // _SAMPLE_SHARDS + 1]
    parts = [np.empty((0, source.width), np.float32)]
    for file in files:
        with source.open(file) as table:
            part = next(source.decode(file, table, ()))
            parts.append(part.vectors[~part.bad][: _SAMPLE_ROWS // len(files)])
    return np.concatenate(parts)


def _lost_unit_length(eraser: Eraser, rows: np.ndarray) -> Iterator[str]:
    rows = rows[rows.any(1)]
    rows = rows[:: len(rows) // _LENGTH_ROWS + 1]
    if not len(rows):
        return
    before = np.abs(np.linalg.norm(rows.astype(np.float64), axis=1) - 1).max()
    if before < _UNIT_TOLERANCE:
        lengths = np.linalg.norm(eraser.transform(rows), axis=1)
        if np.abs(lengths - 1).max() > before + _LEAST_LENGTH_CHANGE:
            yield (
                f"The input's rows have unit length, and the erased ones run from about "
                f"{lengths.min():.3f} to {lengths.max():.3f}, so their dot products are no longer "
                "cosines. If an index relies on that, add --normalize, and audit the result."
            )
