"""The formats that a file can have, each with the function that opens it."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from kram_cli.io.files.listing import File
from kram_cli.io.formats import arrow, csv, jsonl, npy, words
from kram_cli.io.interfaces import Hints, Table


class Format(NamedTuple):
    name: str
    open: Callable[[File, Hints, ExitStack], Table]
    extensions: str
    signature: bytes = b""
    """A pattern for the first bytes. Text has none, and its extension may be followed by .gz."""
    rank: int = 0
    """Of the formats in a folder, the lowest holds the shards. Text is more likely their labels."""


def _open_hdf5(file: File, hints: Hints, stack: ExitStack) -> Table:
    from kram_cli.io.formats.hdf5.reading import open_table  # h5py is slow to import.

    return open_table(file, hints, stack)


def _open_text(file: File, hints: Hints, stack: ExitStack) -> Table:
    return (words if words.shape_of(file) else csv).open_table(file, hints, stack)


PARQUET = Format("parquet", arrow.open_parquet, ".parquet .pq .parq", b"PAR1")
JSON_LINES = Format("jsonl", jsonl.open_table, ".jsonl .ndjson .json", rank=3)
TEXT = Format("text", _open_text, ".txt .vec", rank=4)
FORMATS = (
    PARQUET,
    Format("npy", npy.open_npy, ".npy", rb"\x93NUMPY"),
    Format("npz", npy.open_npz, ".npz", rb"PK\x03\x04"),
    Format("hdf5", _open_hdf5, ".h5 .hdf5 .hdf .he5 .h5ad .mat", rb"(.{512}){0,4}\x89HDF\r\n"),
    Format("arrow", arrow.open_ipc, ".arrow .arrows .feather .ipc", rb"ARROW1|\xff{4}", rank=1),
    Format("csv", csv.open_table, ".csv .tsv", rank=2),
    JSON_LINES,
    TEXT,
)


def by_extension(name: str) -> Format | None:
    for each in FORMATS:
        ending = name.lower() if each.signature else name.lower().removesuffix(".gz")
        if ending.endswith(tuple(each.extensions.split())):
            return each
    return None


def by_signature(head: bytes) -> Format | None:
    return next((f for f in FORMATS if f.signature and re.match(f.signature, head, re.S)), None)
