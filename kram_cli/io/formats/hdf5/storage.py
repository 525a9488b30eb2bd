"""Reading an HDF5 dataset only if all of it is there. The library reads missing parts as zeros."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from kram_cli.io.formats.arrays import Block, Columns


def block_of(dataset: h5py.Dataset, convert: Callable[[np.ndarray], Columns]) -> Block:
    """Return the block whose columns `convert` makes of a dataset's rows."""
    # PyTables stores flags as bit fields, which HDF5 2.0 cannot convert to integers. A dataset
    # that holds one is therefore read in its stored type, which needs no conversion.
    stored_type = dataset.id.get_type()
    has_bits = stored_type.detect_class(h5py.h5t.BITFIELD) and not dataset.dtype.hasobject

    def read(start: int, stop: int) -> Columns:
        if start == 0 < stop:
            check_complete(dataset)
        if start == stop or not has_bits:
            return convert(dataset[start:stop])
        rows = np.empty((stop - start, *dataset.shape[1:]), dataset.dtype)
        selection = dataset.id.get_space()
        selection.select_hyperslab((start, *[0] * (dataset.ndim - 1)), rows.shape)
        dataset.id.read(h5py.h5s.create_simple(rows.shape), selection, rows, stored_type)
        return convert(rows)

    return Block(dataset.shape, dataset.dtype, read)


def files_of(dataset: h5py.Dataset) -> set[str]:
    """Return the local files that hold a dataset's values."""
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    external = [name for name, _, _ in dataset.external or ()]
    return {dataset.file.filename, *external, *(_find(dataset, s.file_name) for s in sources)}


def _find(dataset: h5py.Dataset, name: str) -> str:
    """Return the file of a virtual source, which HDF5 looks for beside the dataset's and here."""
    own = dataset.file.filename
    folder = os.path.dirname(own)
    places = [os.path.join(folder, name), name, os.path.join(folder, os.path.basename(name))]
    return own if name == "." else next(filter(os.path.isfile, places), name)


def check_complete(dataset: h5py.Dataset) -> None:
    if _stored_values(dataset) < dataset.size:
        raise ValueError(
            f"{dataset.name!r} is incomplete: a part of its shape {dataset.shape} was never "
            "written, or is in a virtual or external file that is missing or short"
        )


def _stored_values(dataset: h5py.Dataset) -> int:
    if dataset.is_virtual:
        return sum(_mapped_values(dataset, source) for source in dataset.virtual_sources())
    if dataset.external:
        parts = [part for part in dataset.external if os.path.isfile(part[0])]
        stored = sum(min(size, os.path.getsize(name) - offset) for name, offset, size in parts)
        return stored // dataset.dtype.itemsize
    if dataset.chunks and dataset.ndim > 1:
        chunks = math.prod(map(math.ceil, np.divide(dataset.shape, dataset.chunks)))
        return dataset.size * (dataset.id.get_num_chunks() >= chunks)
    return dataset.size * (dataset.id.get_storage_size() > 0)


def _mapped_values(dataset: h5py.Dataset, source: Any) -> int:
    """Count the values that one source gives to a virtual dataset."""
    with suppress(OSError, KeyError), h5py.File(_find(dataset, source.file_name)) as root:
        part = root[source.dset_name]
        check_complete(part)
        with suppress(RuntimeError):  # A mapping that grows with its source has no bounds.
            is_whole = source.src_space.get_select_type() == h5py.h5s.SEL_ALL
            fits = is_whole or np.less(source.src_space.get_select_bounds()[1], part.shape).all()
            return min(part.size, source.vspace.get_select_npoints()) if fits else 0
        return part.size
    return 0
