"""Reading and writing: files in every format and database tables, behind `Source` and `Sink`."""

# ruff: noqa: F401
from kram_cli.io.files.location import read_bytes
from kram_cli.io.inputs import open_input
from kram_cli.io.loading.loader import load_dataset
from kram_cli.io.stores import safe_name, sha256_of, sources, stem
from kram_cli.io.writing.atomic import check_output, write_bytes
