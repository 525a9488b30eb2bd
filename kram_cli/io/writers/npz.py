"""NumPy's .npz: an array for each column."""

from __future__ import annotations

from collections.abc import Iterator
from zipfile import ZipFile, ZipInfo

import pyarrow as pa

from kram_cli.io import provenance
from kram_cli.io.writers.npy import header, raw
from kram_cli.io.writers.spec import OutputSpec
from kram_cli.io.writers.spool import spooled


def write(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    with spooled(path, spec.schema, batches) as spool, ZipFile(path, "w") as archive:
        archive.comment = spec.schema.metadata[provenance.KEY.encode()]
        for name, column in spool.columns.items():
            # A bare ZipInfo has a fixed date, so that the same rows give the same bytes.
            with archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                member.write(header(spool.rows, column.shape, column.dtype))
                for batch in spool.padded_batches([name]):
                    member.write(raw(column.to_fixed(batch[name])))
