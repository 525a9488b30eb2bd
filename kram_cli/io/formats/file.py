"""The base of the formats that a file can have."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from kram_cli.io.files.listing import File
from kram_cli.io.formats.base import Format, OutputSpec
from kram_cli.io.interfaces import Hints, Table


@dataclass(frozen=True)
class FileFormat(Format):
    extensions: ClassVar[tuple[str, ...]]
    signature: ClassVar[bytes | None] = None
    """A pattern for the first bytes. Text has none."""
    rank: ClassVar = 0
    """Of the formats in a folder, the lowest holds the shards. Text is more likely their labels."""
    holds_provenance: ClassVar = False

    def for_file(self, file: File) -> "FileFormat":
        """The format itself, unless it shares the file's extension with another."""
        return self

    def open(self, file: File, hints: Hints, stack: ExitStack) -> Table:
        raise NotImplementedError

    def write(self, path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
        """To a local file."""
        raise NotImplementedError
