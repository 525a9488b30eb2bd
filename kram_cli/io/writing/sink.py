"""One file as a `Sink`."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.files.location import Entry, Location, locate
from kram_cli.io.files.source import FileSource, sidecar
from kram_cli.io.formats.base import PROVENANCE, Format, OutputSpec
from kram_cli.io.formats.file import FileFormat
from kram_cli.io.interfaces import Sink, Source
from kram_cli.io.writing.atomic import check_parent, staged, write_to
from kram_cli.io.writing.cells import CONVERSION_ERRORS


@dataclass
class FileSink(Sink):
    place: Location
    format: Format | None
    force: bool = False

    def __post_init__(self) -> None:
        self.name = self.place.name

    def check(self, inputs: Sequence[Source]) -> None:
        check_file(self.place, inputs, self.force)

    def earlier_provenance(self) -> str | bytes:
        source = FileSource(File(self.place, "", self.place.info().size))
        with suppress(KramError), source.open() as table:
            return table.schema.metadata.get(PROVENANCE) or source.provenance_beside()
        return ""

    def write(
        self, batches: Iterator[pa.RecordBatch], spec: OutputSpec, confirm: Callable[[], None]
    ) -> None:
        def last_check() -> None:
            confirm()
            if not self.force and self.place.exists():
                raise KramError(
                    f"{self.name} appeared while this run was writing it. Choose another name, "
                    "or replace it with --force."
                )

        with staged(self.place, last_check, lock=True) as path:
            write_file(path, batches, spec)
        if isinstance(spec.format, FileFormat) and not spec.format.holds_provenance:
            record = {"erased_by": json.loads(spec.schema.metadata[PROVENANCE])}
            write_to(sidecar(self.place), json.dumps(record, sort_keys=True).encode())


def write_file(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    assert isinstance(spec.format, FileFormat)
    try:
        spec.format.write(path, batches, spec)
    except CONVERSION_ERRORS as error:
        raise KramError(f"Cannot write {spec.name}: {error}. Write a folder of parquet.") from error


def check_file(target: Location, inputs: Sequence[Source], force: bool) -> None:
    check_parent(target)
    kind = target.info().kind
    if kind in (Entry.FOLDER, Entry.SPECIAL):
        raise KramError(f"{target} is {kind.value}. Name a file to write.")
    if kind is Entry.FILE:
        check_not_input(target, inputs, "is an input")
    if kind is not Entry.NOTHING and not force:
        raise KramError(f"{target} exists. Choose another name, or replace it with --force.")


def check_not_input(target: Location, inputs: Sequence[Source], relation: str) -> None:
    for source in (each for each in inputs if isinstance(each, FileSource)):
        if target.holds(source.place):
            raise KramError(
                f"{target} {relation}, which is never overwritten. Choose another name."
            )


def write_bytes(path: str, data: bytes, *, force: bool = True) -> None:
    """Without `force`, a file that has appeared meanwhile is refused and kept."""
    check_file(locate(path), (), force)
    write_to(locate(path), data)
