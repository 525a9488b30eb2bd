"""Everything that `apply` decides, and warns of, before it writes a byte."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from kram_cli import __version__
from kram_cli.applying import other_columns
from kram_cli.applying.shard_job import OutputSettings, ShardJob
from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import KramError
from kram_cli.io import provenance, vectors
from kram_cli.io.names import expand, listed, natural
from kram_cli.io.readers import FORMATS, extension
from kram_cli.io.readers.table import Table
from kram_cli.io.source import Source, open_source
from kram_cli.io.storage import Location, locate
from kram_cli.io.untyped import plain_numbers
from kram_cli.io.writers.spec import OutputSpec

_DRIFT_ROWS = 4096
_DRIFT_SHARDS = 8


@dataclass(frozen=True)
class ApplyPlan:
    source: Source
    target: Location
    jobs: dict[str, ShardJob]
    """By each shard's path within the folder. A single file has the one key ''."""
    erased_by: list[dict[str, Any]]
    dropped_columns: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def is_folder(self) -> bool:
        return "" not in self.jobs

    @property
    def settings(self) -> OutputSettings:
        return next(iter(self.jobs.values())).settings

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
    given, target = locate(path), locate(output)
    in_folder = _wants_folder(source, given, target)
    typed = not in_folder and FORMATS[extension(target.base)] != "csv"
    settings = OutputSettings(
        concepts=() if keep_concepts else eraser.concept_columns,
        drop=_columns_to_drop(source, drop),
        numbers=plain_numbers(source) if typed else {},
        dtype=dtype,
        drop_bad_rows=drop_bad_rows,
        erased_by=json.dumps([*history, record], sort_keys=True),
        device=device,
    )
    whole = {"": ShardJob(source, target, False, settings)}
    jobs = _shards(source, target, settings) if in_folder else whole
    first = next(job for job in jobs.values() if source.sample_file in job.source.files)
    spec, clues, rows = first.spec(), other_columns.Clues(concepts), _first_rows(source)
    with source.open(source.sample_file) as table:
        held = set(source.choice.columns)
        others = [name for name in first.columns(table).names if name not in held]
        dropped = settings.dropped(others)
        warnings = [
            *source.warnings,
            *_losses(first, table, spec, [name for name in others if name not in dropped]),
            *other_columns.in_columns(table, spec, clues),
            *other_columns.in_metadata(spec, clues),
            *other_columns.in_paths([*filter(None, jobs)], clues),
            *(_already_erased(history, record) or eraser.input_warnings(rows)),
        ]
    return ApplyPlan(source, target, jobs, [*history, record], tuple(dropped), tuple(warnings))


def _losses(job: ShardJob, table: Table, spec: OutputSpec, wanted: list[str]) -> Iterator[str]:
    """Where the output is not the input that the user would expect."""
    source = job.source
    if no_room := [name for name in wanted if name not in spec.carried.values()]:
        yield (
            f"A .npy file holds only the vectors, so it leaves out {listed(no_room)}. "
            "To keep other columns, write .parquet, .npz or .h5."
        )
    unaligned = sorted(set(table.schema.names) - set(source.schema.names), key=natural)
    unread = [name for name in table.unread if not (name == "var" and spec.extension == ".h5ad")]
    if unaligned or unread:
        yield (
            f"The output leaves out {listed(unaligned + unread)}: only plain arrays with an entry "
            f"for each row of {source.embedding!r} are copied."
        )
    if job.in_folder and (stuck := [name for name in job.settings.drop if name in table.in_path]):
        yield f"--drop cannot remove {listed(stuck)} from the folders' names."
    element = vectors.element_type(source.schema.field(source.choice.columns[0]).type)
    if not job.settings.dtype and (pa.types.is_integer(element) or pa.types.is_boolean(element)):
        yield (
            f"{source.embedding!r} holds {element} and is written as floats, since rounding would "
            "undo part of the erasure. If you quantise it again, audit the result."
        )


def _columns_to_drop(source: Source, specs: Sequence[str]) -> tuple[str, ...]:
    names = [source.require(name) for spec in specs for name in expand(spec, source.schema.names)]
    if held := [name for name in names if name in source.choice.columns]:
        raise KramError(f"--drop names {listed(held)}, which holds the vectors. Leave it out.")
    return tuple(sorted(set(names)))


def _shards(source: Source, target: Location, settings: OutputSettings) -> dict[str, ShardJob]:
    if any(target.holds(file.place) for file in source.files):
        raise KramError(
            f"{target} holds the input, which is never overwritten. Choose another name."
        )
    named = {re.sub(r"(?i)\.mat$", ".h5", file.relative): file for file in source.files}
    if len(named) < len(source.files):
        raise KramError(f"{source.name} has a .mat and a .h5 shard of one name. Rename one.")
    return {
        name: ShardJob(replace(source, files=(file,)), target / name, True, settings)
        for name, file in named.items()
    }


def _wants_folder(source: Source, given: Location, target: Location) -> bool:
    if given.is_folder() and given.holds(target):
        raise KramError(f"{target} is inside the input {given}. Write it somewhere else.")
    suffix, sharded = extension(target.base), bool(source.files[0].relative)
    # Spark names its folders out.parquet.
    like_input = suffix and given.is_folder() and suffix == extension(given.base)
    if sharded and (not suffix or like_input or target.name.endswith("/") or target.is_folder()):
        return True
    if suffix in ("", ".mat") or target.name.endswith("/"):
        raise KramError(
            f"Cannot tell what format to write {target} in. "
            "End its name with .parquet, .npy, .npz, .h5, .h5ad, .csv or .tsv."
        )
    return False


def _already_erased(history: list[dict[str, Any]], record: dict[str, Any]) -> list[str]:
    return [
        f"The input records that it was already erased of {listed(old['concepts'])} by "
        f"{'this' if old['model'] == record['model'] else 'another'} model. "
        "Erasing twice costs more neighbours, and is not what the model was measured on."
        for old in history
        if old["embedding"] == record["embedding"]
    ]


def _first_rows(source: Source) -> np.ndarray:
    """The first good rows of shards from all over the input."""
    filled = [file for file, rows in zip(source.files, source.shard_rows, strict=True) if rows]
    files = filled[:: len(filled) // _DRIFT_SHARDS + 1]
    parts = [np.empty((0, source.width), np.float32)]
    for file in files:
        with source.open(file) as table:
            part = next(source.decode(file, table, ()))
            parts.append(part.vectors[~part.bad][: _DRIFT_ROWS // len(files)])
    return np.concatenate(parts)
