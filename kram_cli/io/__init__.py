"""Files in, arrays out: one batch reader over every format, label joins, and atomic writes."""

from kram_cli.io.atomic import check_output, write_bytes
from kram_cli.io.dataset import load_dataset
from kram_cli.io.listing import sha256_of
from kram_cli.io.original import load_beside_original
from kram_cli.io.source import open_source
from kram_cli.io.storage import read_bytes
from kram_cli.io.urls import safe_name

__all__ = [
    "check_output",
    "load_beside_original",
    "load_dataset",
    "open_source",
    "read_bytes",
    "safe_name",
    "sha256_of",
    "write_bytes",
]
