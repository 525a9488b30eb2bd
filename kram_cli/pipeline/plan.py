"""Everything that `apply` decides, and warns of, before it writes a byte."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from kram_cli import __version__
from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import KramError
from kram_cli.io import provenance, vectors
from kram_cli.io.listing import File
from kram_cli.io.names import expand, listed
from kram_cli.io.readers import extension
from kram_cli.io.source import Source, open_source
from kram_cli.io.storage import Location, locate
from kram_cli.pipeline import leaks
from kram_cli.pipeline.task import Settings, Task

_DRIFT_ROWS = 4096
_DRIFT_SHARDS = 8


@dataclass(frozen=True)
class Plan:
    source: Source
    target: Location
    tasks: dict[str, Task]
    """By each shard's path within the folder. A single file has the one key ''."""
    erased_by: list[dict[str, Any]]
    dropped_columns: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def is_folder(self) -> bool:
        return "" not in self.tasks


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
) -> Plan:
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
    settings = Settings(
        concepts=() if keep_concepts else eraser.concept_columns,
        drop=_columns_to_drop(source, drop),
        dtype=dtype,
        drop_bad_rows=drop_bad_rows,
        erased_by=json.dumps([*history, record], sort_keys=True),
        device=device,
    )
    target = locate(output)
    tasks = _tasks(source, locate(path), target, settings)
    first = next(task for task in tasks.values() if source.sample_file in task.source.files)
    shape, clues = first.shape(), leaks.Clues(concepts)
    with source.open(source.sample_file) as table:
        names = [n for n in first.columns(table).names if n not in source.choice.columns]
        dropped = settings.dropped(names)
        no_room = [name for name in names if name not in (*dropped, *shape.carried.values())]
        unaligned = [name for name in table.schema.names if name not in source.schema.names]
        unread = [
            name for name in table.unread if not (name == "var" and shape.extension == ".h5ad")
        ]
        warnings = [*source.warnings, *leaks.in_columns(table, shape, clues)]
    warnings += [*leaks.in_metadata(shape, clues), *leaks.in_paths([*filter(None, tasks)], clues)]
    if no_room:
        warnings.append(
            f"A .npy file holds only the vectors, so it leaves out {listed(no_room)}. "
            "To keep other columns, write .parquet, .npz or .h5."
        )
    if unaligned or unread:
        warnings.append(
            f"The output leaves out {listed(unaligned + unread)}: only plain arrays with an entry "
            f"for each row of {source.embedding!r} are copied."
        )
    rows = _first_rows(source)
    warnings += _already_erased(history, record) or (
        eraser.input_warnings(rows) if len(rows) else []
    )
    notes = [f"Dropping {listed(dropped)}."] if dropped else []
    if set(dropped) - set(settings.drop):
        notes[0] += " To keep the concept columns, add --keep-concepts."
    element = vectors.element_type(source.schema.field(source.choice.columns[0]).type)
    if not dtype and (pa.types.is_integer(element) or pa.types.is_boolean(element)):
        warnings.append(
            f"{source.embedding!r} holds {element} and is written as float32, since rounding would "
            "undo part of the erasure. If you quantise it again, audit the result."
        )
    return Plan(
        source, target, tasks, [*history, record], tuple(dropped), tuple(notes), tuple(warnings)
    )


def _columns_to_drop(source: Source, specs: Sequence[str]) -> tuple[str, ...]:
    names = [source.require(name) for spec in specs for name in expand(spec, source.schema.names)]
    if held := [name for name in names if name in source.choice.columns]:
        raise KramError(f"--drop names {listed(held)}, which holds the vectors. Leave it out.")
    return tuple(sorted(set(names)))


def _tasks(
    source: Source, given: Location, target: Location, settings: Settings
) -> dict[str, Task]:
    if given.is_folder() and given.holds(target):
        raise KramError(f"{target} is inside the input {given}. Write it somewhere else.")
    if not _wants_folder(source, given, target):
        return {"": Task(source, target, False, settings)}
    if any(target.holds(file.place) for file in source.files):
        raise KramError(
            f"{target} holds the input, which is never overwritten. Choose another name."
        )
    tasks = {}
    for file in source.files:
        name = _shard_name(file)
        tasks[name] = Task(replace(source, files=(file,)), target / name, True, settings)
    return tasks


def _wants_folder(source: Source, given: Location, target: Location) -> bool:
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


def _shard_name(file: File) -> str:
    if extension(file.relative) == ".mat":
        return f"{file.relative[:-4]}.h5"
    return file.relative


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
