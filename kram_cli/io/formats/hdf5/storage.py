"""Reading an HDF5 dataset only if all of it is there. The library reads missing parts as zeros."""

import math
import os

import h5py
import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File


def read_rows(file: File, dataset: h5py.Dataset, start: int, stop: int) -> np.ndarray:
    """Return the rows from `start` up to `stop`.

    PyTables stores flags as bit fields, which HDF5 2.0 cannot convert to integers. A dataset that
    holds one is therefore read in its stored type, which needs no conversion.
    """
    if start == 0 < stop:
        check_complete(file, dataset)
    stored_type = dataset.id.get_type()
    if start == stop or dataset.dtype.hasobject or not stored_type.detect_class(h5py.h5t.BITFIELD):
        return dataset[start:stop]
    rows = np.empty((stop - start, *dataset.shape[1:]), dataset.dtype)
    selection = dataset.id.get_space()
    selection.select_hyperslab((start, *[0] * (dataset.ndim - 1)), rows.shape)
    dataset.id.read(h5py.h5s.create_simple(rows.shape), selection, rows, stored_type)
    return rows


def files_of(dataset: h5py.Dataset) -> set[str]:
    """Return the local files that hold a dataset's values."""
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    found = {_virtual_file(dataset, source.file_name) for source in sources}
    found |= {_external_file(dataset, name) for name, _, _ in dataset.external or ()}
    return {path for path in (*found, dataset.file.filename) if path}


def _virtual_file(dataset: h5py.Dataset, name: str) -> str | None:
    """Look where HDF5 does: at a full path, under its prefix, beside the file, and then here."""
    if name == ".":
        return str(dataset.file.filename)
    prefixes = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix()).split(os.pathsep)
    folders = [*filter(None, prefixes), os.path.dirname(dataset.file.filename), ""]
    places = [os.path.join(f, tail) for tail in (name, os.path.basename(name)) for f in folders]
    return next(
        filter(os.path.isfile, places if os.path.isabs(name) else places[: len(folders)]), None
    )


def _external_file(dataset: h5py.Dataset, name: str) -> str:
    return os.path.join(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()), name)


def check_complete(file: File, dataset: h5py.Dataset, depth: int = 0) -> None:
    filters = dataset.id.get_create_plist()
    for code, *_ in map(filters.get_filter, range(filters.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise KramError(
                f"{file}: {dataset.name!r} is compressed with HDF5 filter {code}, which hdf5plugin "
                "lacks. Point HDF5_PLUGIN_PATH at that filter, or save the file with gzip."
            )
    gap = _virtual_gap(file, dataset, depth) if dataset.is_virtual else _stored_gap(dataset)
    if gap and dataset.size:
        raise KramError(
            f"{file} is incomplete: {dataset.name!r} claims the shape {dataset.shape}, and {gap}"
        )


def _stored_gap(dataset: h5py.Dataset) -> str:
    left = dataset.nbytes
    for name, offset, size in dataset.external or ():
        path = _external_file(dataset, name)
        if left > 0 and not (
            os.path.isfile(path) and os.path.getsize(path) >= offset + min(size, left)
        ):
            return f"{name}, which holds its values, is missing or short. Copy that file too."
        left -= size
    is_written = dataset.external or dataset.id.get_storage_size() > 0
    if dataset.chunks and dataset.ndim > 1:
        counts = (
            math.ceil(n / chunk) for n, chunk in zip(dataset.shape, dataset.chunks, strict=True)
        )
        is_written = dataset.id.get_num_chunks() >= math.prod(counts)
    fault = "some or all of it was never written. Write it again, or resize it to the rows it has."
    return "" if is_written else fault


def _virtual_gap(file: File, dataset: h5py.Dataset, depth: int) -> str:
    if file.place.store or depth > 8:
        return "its virtual sources cannot be reached. Name the files that hold them."
    covered = dataset.id.get_space()
    covered.select_none()
    for target, name, inner, selection in dataset.virtual_sources():
        missing = f"its virtual source {name}:{inner} is missing or short. Copy that file too."
        if not (path := _virtual_file(dataset, name)):
            return missing
        with h5py.File(path, "r") as root:
            part = root.get(inner)
            if not isinstance(part, h5py.Dataset) or not _holds(part, selection, target):
                return missing
            check_complete(file, part, depth + 1)
        if target.get_select_type() == h5py.h5s.SEL_ALL or _is_unlimited(target):
            covered.select_all()
        elif covered.get_select_type() == h5py.h5s.SEL_NONE:
            covered.select_copy(target)
        elif covered.get_select_type() != h5py.h5s.SEL_ALL:
            covered.modify_select(target, h5py.h5s.SELECT_OR)
    is_filled = covered.get_select_npoints() >= dataset.size
    return "" if is_filled else "its virtual sources do not fill it. Resize it to the rows it has."


def _is_unlimited(space: h5py.h5s.SpaceID) -> bool:
    """Return whether a mapping grows with its source."""
    is_regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return is_regular and any(h5py.h5s.UNLIMITED in each for each in space.get_regular_hyperslab())


def _holds(part: h5py.Dataset, selection: h5py.h5s.SpaceID, target: h5py.h5s.SpaceID) -> bool:
    if _is_unlimited(target):
        return True
    if selection.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(part.size >= target.get_select_npoints())
    ends = selection.get_select_bounds()[1]
    return len(ends) == part.ndim and all(end < n for end, n in zip(ends, part.shape, strict=True))
