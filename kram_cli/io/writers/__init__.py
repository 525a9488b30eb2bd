"""One module per format, each with `write(path, batches, spec)` for a local file."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module

import pyarrow as pa

from kram_cli.errors import KramError
from kram_cli.io.atomic import staged
from kram_cli.io.storage import Location
from kram_cli.io.writers.spec import OutputSpec


def write_table(target: Location, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    """Write a stream of batches to a file that appears whole or not at all."""
    writer = import_module(f"{__name__}.{spec.format}")
    with staged(target) as path:
        try:
            writer.write(path, batches, spec)
        except (ValueError, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise KramError(
                f"Cannot write {target}: {error}. Leave that column out with --drop, or write a "
                "folder of parquet."
            ) from error
