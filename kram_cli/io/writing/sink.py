"""`Sink`, a place to write rows, and a file in one of the output formats as a `Sink`."""

import glob
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.files.location import Location
from kram_cli.io.files.source import sidecar
from kram_cli.io.writing import atomic, writers
from kram_cli.io.writing.rows import Rows

LARGEST_S3_OBJECT = 10_000 * (10 << 20)
"""S3 takes 10,000 parts, and Arrow sends parts of 10 MiB."""


class OutputFormat(NamedTuple):
    write: Callable[[Path, Rows], None]
    extensions: str
    holds_record: bool = True


NPY = OutputFormat(writers.write_npy, "npy", holds_record=False)
JSON_LINES = OutputFormat(writers.write_json_lines, r"(jsonl?|ndjson)(\.gz)?", holds_record=False)
_FORMATS = (
    OutputFormat(writers.write_parquet, "parquet|pq|parq"),
    OutputFormat(writers.write_arrow, "arrow|arrows|feather|ipc"),
    OutputFormat(writers.write_csv, r"(csv|tsv)(\.gz)?", holds_record=False),
    OutputFormat(writers.write_npz, "npz"),
    OutputFormat(writers.write_hdf5, "h5|hdf5|hdf|he5"),
    NPY,
    JSON_LINES,
)


def format_of(name: str) -> OutputFormat | None:
    """Return the format that a file's name asks for, if kram writes it."""
    return next((f for f in _FORMATS if re.search(rf"(?i)\.({f.extensions})$", name)), None)


class Sink(Protocol):
    """One table to write. It can be sent to another process."""

    def write(self, rows: Rows, confirm: Callable[[], None]) -> None:
        """Commit all of the rows if `confirm` does not raise, and otherwise leave nothing."""


@dataclass(frozen=True)
class FileSink:
    place: Location
    force: bool = True
    is_shard: bool = False
    """A shard gets no record beside it, since its folder has one."""

    @property
    def format(self) -> OutputFormat:
        if not (found := format_of(self.place.name)):
            raise KramError(
                f"Cannot tell what format to write {self.place} in. End its name with .parquet, "
                ".arrow, .jsonl, .csv, .tsv, .npy, .npz or .h5."
            )
        return found

    def check_size(self, size: int) -> None:
        if self.place.store.startswith("s3:") and size > LARGEST_S3_OBJECT:
            raise KramError(
                f"{self.place} would be over {LARGEST_S3_OBJECT >> 30} GiB, the most that kram "
                "uploads as one object. Write a folder of shards, or a local file."
            )

    def write(self, rows: Rows, confirm: Callable[[], None]) -> None:
        def batches() -> Iterator[pa.RecordBatch]:
            for batch in rows.batches:
                yield batch
                self.check_size(path.stat().st_size)

        if not (self.place.store or self.is_shard):  # delete what killed runs have left
            pattern = f".{glob.escape(self.place.base)}.????????{atomic.PARTIAL}"
            for abandoned in Path(self.place.parent.path).glob(pattern):
                abandoned.unlink(missing_ok=True)
        with atomic.staged(self.place, confirm) as path:
            self.format.write(path, replace(rows, batches=batches(), name=self.place.name.lower()))
            atomic.check_absent(self.place, self.force)
        if not (self.format.holds_record or self.is_shard):
            with atomic.staged(sidecar(self.place)) as path:
                path.write_text(json.dumps({"erased_by": json.loads(rows.record())}))
