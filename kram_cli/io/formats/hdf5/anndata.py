"""What AnnData's on-disk format asks of an HDF5 file."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io.formats.array_columns import ArrayColumn, Spool
from kram_cli.io.formats.base import OutputSpec
from kram_cli.io.names import leaf

TEXT = h5py.string_dtype()
ATTRIBUTES = "encoding-type encoding-version _index column-order ordered categories"

Part = tuple[str, np.dtype, Callable[[pa.Array], np.ndarray]]
"""A dataset's path, its type, and how its rows are made from a column's."""


def paths(spec: OutputSpec, from_anndata: bool) -> dict[str, str]:
    """Where each column goes: where it was in AnnData, and otherwise in obs or obsm."""
    repeats = Counter(map(leaf, spec.schema.names))

    def path(field: pa.Field) -> str:
        name = str(field.name)
        if from_anndata and ("/" in name or name == "X"):
            return name
        short = leaf(name) if repeats[leaf(name)] == 1 else name.replace("/", "_")
        return f"{'obs' if ArrayColumn(field).shape == () else 'obsm'}/{short}"

    return {field.name: path(field) for field in spec.schema}


def encoded(root: h5py.File, path: str, column: ArrayColumn, spool: Spool) -> list[Part] | None:
    """The datasets of a categorical or nullable column. None for a plain array."""
    field = column.field
    if pa.types.is_dictionary(field.type):
        seen = pa.array([], column.element)
        for batch in spool.batches():
            seen = pa.concat_arrays([seen, batch[field.name].dictionary]).drop_null().unique()
        labels = ArrayColumn(pa.field(field.name, column.element))
        data, kind = labels.to_numpy(seen), TEXT if labels.text else None
        root.create_dataset(f"{path}/categories", data=data, dtype=kind)
        root[path].attrs.update(_encoding("categorical"), ordered=field.type.ordered)

        def codes(cells: pa.Array) -> np.ndarray:
            return pc.index_in(cells.dictionary_decode(), seen).fill_null(-1).to_numpy()

        return [(f"{path}/codes", np.dtype("i4"), codes)]
    if not (column.nulls and column.is_maskable):
        return None
    zero, dtype = pa.scalar(0).cast(column.element), ArrayColumn(field).dtype
    kind = "nullable-boolean" if dtype.kind == "b" else "nullable-integer"
    root.create_group(path).attrs.update(_encoding(kind, "0.1.0"))
    return [
        (f"{path}/values", dtype, lambda cells: np.array(column.values(cells).fill_null(zero))),
        (f"{path}/mask", np.dtype(bool), lambda cells: np.array(cells.is_null())),
    ]


def complete(root: h5py.File, template: h5py.File | None, rows: int) -> None:
    """Add the indexes, `var` and the attributes."""
    old = template if template and "obs" in template and "var" in template else None
    inner = root.get("obsm", {}).items()
    for path in ("obs", *(f"obsm/{key}" for key, node in inner if isinstance(node, h5py.Group))):
        _mark_as_frame(
            root.require_group(path), old[path].attrs if old and path in old else {}, rows
        )
    if old:
        _copy_var(old, root)
    else:
        _mark_as_frame(root.create_group("var"), {}, 0)

    def mark(path: str, node: h5py.HLObject) -> None:
        if isinstance(node, h5py.Group):
            wanted = _encoding("dict", "0.1.0")
        else:
            wanted = _encoding("string-array" if node.dtype.hasobject else "array")
        if "encoding-type" not in node.attrs:
            node.attrs.update(wanted)

    root.visititems(mark)
    root.attrs.update(_encoding("anndata", "0.1.0"))


def _copy_var(old: h5py.File, root: h5py.File) -> None:
    """AnnData 0.7 finds a column's categories by a reference, which a copy leaves null."""
    old.copy("var", root)
    if not isinstance(old["var"], h5py.Group):
        return
    for name, node in old["var"].items():
        if isinstance(reference := node.attrs.get("categories"), h5py.Reference):
            root["var"][name].attrs["categories"] = root[old[reference].name].ref


def _encoding(kind: str, version: str = "0.2.0") -> dict[str, str]:
    return {"encoding-type": kind, "encoding-version": version}


def _mark_as_frame(group: h5py.Group, old: Mapping[str, Any], rows: int) -> None:
    index = old.get("_index", "_index")
    names = dict.fromkeys([*old.get("column-order", ()), *group])
    order = [name for name in names if name in group and name != index]
    if index not in group:
        group.create_dataset(index, data=np.arange(rows).astype("S"), dtype=TEXT)
    group.attrs.update(_encoding("dataframe"), _index=index)
    group.attrs["column-order"] = np.array(order, TEXT)
