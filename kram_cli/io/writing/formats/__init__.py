"""The file formats that kram writes, and the extensions that choose them."""

from collections.abc import Callable
from dataclasses import dataclass

from kram_cli.io.writing.formats import arrays, tables, text
from kram_cli.io.writing.rows import Rows


@dataclass(frozen=True)
class OutputFormat:
    extensions: tuple[str, ...]
    write: Callable[[str, Rows], None]
    """Write all the rows to a local path."""
    holds_record: bool = False
    """Whether the file has room for the provenance record."""


NPY = OutputFormat((".npy",), arrays.write_npy)
CSV = OutputFormat((".csv", ".tsv", ".csv.gz", ".tsv.gz"), text.write_csv)
JSON_LINES = OutputFormat(
    (".jsonl", ".ndjson", ".json", ".jsonl.gz", ".ndjson.gz", ".json.gz"), text.write_json_lines
)
FORMATS = (
    OutputFormat((".parquet", ".pq", ".parq"), tables.write_parquet, holds_record=True),
    OutputFormat((".arrow", ".arrows", ".feather", ".ipc"), tables.write_arrow, holds_record=True),
    OutputFormat((".npz",), arrays.write_npz, holds_record=True),
    OutputFormat((".h5", ".hdf5", ".hdf", ".he5"), arrays.write_hdf5, holds_record=True),
    NPY,
    CSV,
    JSON_LINES,
)


def format_of(name: str) -> OutputFormat | None:
    """Return the format that a file's name asks for, if kram writes it."""
    return next((each for each in FORMATS if name.lower().endswith(each.extensions)), None)
