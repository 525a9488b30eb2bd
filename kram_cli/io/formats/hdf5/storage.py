"""Whether all of an HDF5 dataset is there. The library reads missing parts as zeros."""

import math
import os

import h5py
import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File


def read_rows(dataset: h5py.Dataset, start: int, stop: int) -> np.ndarray:
    """Return the rows from `start` up to `stop`.

    PyTables stores flags as bit fields, which HDF5 2.0 cannot convert to integers. A dataset that
    holds one is therefore read in its stored type, which needs no conversion.
    """
    stored_type = dataset.id.get_type()
    if start == stop or dataset.dtype.hasobject or not stored_type.detect_class(h5py.h5t.BITFIELD):
        return dataset[start:stop]
    rows = np.empty((stop - start, *dataset.shape[1:]), dataset.dtype)
    selection = dataset.id.get_space()
    selection.select_hyperslab((start, *[0] * (dataset.ndim - 1)), rows.shape)
    dataset.id.read(h5py.h5s.create_simple(rows.shape), selection, rows, stored_type)
    return rows


def files_of(dataset: h5py.Dataset) -> set[str]:
    """The local files that hold a dataset's values."""
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    found = {_find_source(dataset, source.file_name) for source in sources}
    found |= {_find_external(dataset, name) for name, _, _ in dataset.external or ()}
    return {path for path in (*found, dataset.file.filename) if path}


def _prefixes(dataset: h5py.Dataset, variable: str) -> list[str]:
    origin = os.path.dirname(dataset.file.filename)
    prefixes = os.environ.get(variable, "").split(os.pathsep)
    return [each.replace("${ORIGIN}", origin) for each in prefixes if each]


def _find_source(dataset: h5py.Dataset, name: str) -> str | None:
    """Where HDF5 looks: a full path, then under its prefix, beside the file, and from here."""
    if name == ".":
        return str(dataset.file.filename)
    places, tail = ([name], os.path.basename(name)) if os.path.isabs(name) else ([], name)
    folders = [*_prefixes(dataset, "HDF5_VDS_PREFIX"), os.path.dirname(dataset.file.filename), ""]
    return next(filter(os.path.isfile, [*places, *(os.path.join(f, tail) for f in folders)]), None)


def _find_external(dataset: h5py.Dataset, name: str) -> str:
    return os.path.join(*_prefixes(dataset, "HDF5_EXTFILE_PREFIX")[:1], name)


def check(file: File, dataset: h5py.Dataset, depth: int = 0) -> None:
    if not dataset.size:
        return
    if dataset.is_virtual:
        gap = _virtual_gap(file, dataset, depth)
    elif dataset.external:
        gap = _external_gap(dataset)
    else:
        gap = _unwritten(dataset)
        _check_filters(file, dataset)
    if gap:
        raise KramError(
            f"{file} is incomplete: {dataset.name!r} claims the shape {dataset.shape}, and {gap}"
        )


def _unwritten(dataset: h5py.Dataset) -> str:
    written = dataset.id.get_storage_size() > 0
    if dataset.chunks and dataset.ndim > 1:
        chunks = math.prod(-(-n // c) for n, c in zip(dataset.shape, dataset.chunks, strict=True))
        written = dataset.id.get_num_chunks() >= chunks
    fault = "some or all of it was never written. Write it again, or resize it to the rows it has."
    return "" if written else fault


def _external_gap(dataset: h5py.Dataset) -> str:
    left = dataset.nbytes
    for name, offset, size in dataset.external:
        path, needed = _find_external(dataset, name), min(size, left)
        if needed and not (os.path.isfile(path) and os.path.getsize(path) >= offset + needed):
            return f"{name}, which holds its values, is missing or short. Copy that file too."
        left -= needed
    return ""


def _virtual_gap(file: File, dataset: h5py.Dataset, depth: int) -> str:
    if file.place.store:
        return "is virtual, so its parts cannot be reached by URL. Name the files that hold them."
    if depth > 8:
        return "its virtual sources refer to one another. Write it again."
    covered = dataset.id.get_space()
    covered.select_none()
    for target, name, inner, selection in dataset.virtual_sources():
        missing = f"its virtual source {name}:{inner} is missing or short. Copy that file too."
        if not (path := _find_source(dataset, name)):
            return missing
        with h5py.File(path, "r") as root:
            part = root.get(inner)
            if not isinstance(part, h5py.Dataset) or not _holds(part, selection, target):
                return missing
            check(file, part, depth + 1)
        if target.get_select_type() == h5py.h5s.SEL_ALL or _unlimited(target):
            covered.select_all()
        elif covered.get_select_type() == h5py.h5s.SEL_NONE:
            covered.select_copy(target)
        elif covered.get_select_type() != h5py.h5s.SEL_ALL:
            covered.modify_select(target, h5py.h5s.SELECT_OR)
    whole = covered.get_select_npoints() >= dataset.size
    return "" if whole else "its virtual sources do not fill it. Resize it to the rows it has."


def _unlimited(selection: h5py.h5s.SpaceID) -> bool:
    """Such a mapping is as long as its source is."""
    if selection.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return False
    sizes = selection.get_regular_hyperslab() if selection.is_regular_hyperslab() else ()
    return any(h5py.h5s.UNLIMITED in each for each in sizes)


def _holds(part: h5py.Dataset, selection: h5py.h5s.SpaceID, target: h5py.h5s.SpaceID) -> bool:
    if _unlimited(target):
        return True
    if selection.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(part.size >= target.get_select_npoints())
    ends = selection.get_select_bounds()[1]
    return len(ends) == part.ndim and all(end < n for end, n in zip(ends, part.shape, strict=True))


def _check_filters(file: File, dataset: h5py.Dataset) -> None:
    filters = dataset.id.get_create_plist()
    for code, *_ in map(filters.get_filter, range(filters.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise KramError(
                f"{file}: {dataset.name!r} is compressed with HDF5 filter {code}, which hdf5plugin "
                "lacks. Point HDF5_PLUGIN_PATH at that filter, or save the file with gzip."
            )
