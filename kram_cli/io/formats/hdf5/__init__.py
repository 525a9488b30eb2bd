"""HDF5, with AnnData, pandas and MATLAB. h5py is imported only when such a file is used."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

import pyarrow as pa

from kram_cli.io.files.listing import File
from kram_cli.io.formats.array_columns import ArrayColumn, ArrayFormat
from kram_cli.io.formats.base import OutputSpec
from kram_cli.io.interfaces import Hints, Table


@dataclass(frozen=True)
class Hdf5(ArrayFormat):
    name = "hdf5"
    extensions = (".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".mat")
    signature = rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n"
    has_groups = holds_provenance = True

    template: File | None = None
    """The input, whose attributes and arrangement the output repeats."""
    per_id: bool = False

    def open(self, file: File, hints: Hints, stack: ExitStack) -> Table:
        from kram_cli.io.formats.hdf5.reading import open_table

        table = open_table(self, file, hints, stack)
        return replace(table, format=Hdf5(file, bool(table.unordered)))

    def adapt(self, spec: OutputSpec, drops: Callable[[str], bool]) -> OutputSpec:
        from kram_cli.io.formats.hdf5.writing import with_attributes

        if not self.template:
            return spec
        spec = replace(spec, kept_parts=("var",) if spec.name.endswith(".h5ad") else ())
        return with_attributes(spec, self.template, self.per_id, drops)

    def keeps_nulls(self, column: ArrayColumn, name: str) -> bool:
        return name.endswith(".h5ad") and column.is_maskable

    def write(self, path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
        from kram_cli.io.formats.hdf5.writing import write

        write(path, batches, spec, self.template, self.per_id)
