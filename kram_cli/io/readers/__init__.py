"""One module per format, each opening a file as a `Table`."""

from __future__ import annotations

import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import PurePosixPath
from zipfile import BadZipFile

import pyarrow as pa

from kram_cli.errors import KramError
from kram_cli.io.listing import File, input_name, list_files
from kram_cli.io.names import listed
from kram_cli.io.readers import structs
from kram_cli.io.readers.table import UNTYPED, Hints, Table, path_of
from kram_cli.io.storage import Outage, failing_to

FORMATS = {
    **dict.fromkeys([".parquet", ".pq", ".parq"], "parquet"),
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".mat"], "hdf5"),
    **dict.fromkeys([".csv", ".tsv", ".csv.gz", ".tsv.gz"], "csv"),
}
_SIGNATURES = {
    "parquet": rb"PAR1",
    "npy": rb"\x93NUMPY",
    "npz": rb"PK\x03\x04",
    "hdf5": rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n",
}
_MODEL = rb'.{8}{"__metadata__":{"kram"'
_IMPOSTORS = {
    _MODEL: "a kram model, not data. Check the order of the arguments.",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull`.",
    rb"\x80[\x02-\x05]": "a pickle, which kram never loads. Save it as parquet or with np.save.",
    rb"PK\x03\x04.{26}[^/]{0,80}/data\.pkl": "a torch pickle. Save the tensor with np.save.",
    rb"PK\x03\x04.*(Content_Types|xl/|mimetype)": "a spreadsheet. Save it as CSV UTF-8.",
    rb"MATLAB 5": "in an older MATLAB format. Save it with -v7.3.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page, not the data. Download it again.",
}
_OUTAGE = re.compile(r"AWS Error|google::cloud|Azure|Input/output|Permission|Stale|unable to lock")
_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, IndexError, TypeError, RuntimeError),
    *(OverflowError, pa.ArrowException, BadZipFile, zlib.error),
)


def extension(name: str) -> str:
    """The known extension that a name ends with, or ''."""
    return next((each for each in FORMATS if name.lower().endswith(each)), "")


def data_files(path: str, besides: Collection[File] = ()) -> tuple[list[File], list[File]]:
    """The shards at a path, and the files beside them that are passed over."""
    files = list_files(path)
    if not files[0].relative:
        return files, []
    others = {file.place.path for file in besides}
    files = [file for file in files if file.place.path not in others] or files
    by_format: dict[str, list[File]] = {}
    for file in files:
        if known := extension(file.place.base):
            by_format.setdefault(FORMATS[known], []).append(file)
        elif not PurePosixPath(file.relative).suffix and _head(file).startswith(b"PAR1"):
            by_format.setdefault("parquet", []).append(file)  # as Hive and Athena name them
    passed = by_format.pop("csv", []) if len(by_format) > 1 else []
    if len(by_format) > 1:
        raise KramError(
            f"{input_name(files)} mixes formats, such as "
            f"{listed(group[0].relative for group in by_format.values())}. Name one set of shards "
            "with a subfolder or a quoted glob, and give label files with --labels."
        )
    if not by_format:
        raise KramError(
            f"None of {listed(files, 'or', 4)} is a parquet, NumPy, HDF5 or CSV file. "
            "Check the path."
        )
    return by_format.popitem()[1], passed


def _head(file: File) -> bytes:
    with failing_to("read", file.place), file.place.open() as stream:
        return bytes(stream.read(2056))


def is_model(path: str) -> bool:
    file = list_files(path)[0]
    return not file.relative and (
        file.place.base.endswith(".kram") or bool(re.match(_MODEL, _head(file), re.DOTALL))
    )


def format_of(file: File) -> str:
    """A file's format, once its first bytes and its extension agree."""
    head = _head(file)
    if not head:
        raise KramError(f"{file} is empty (0 bytes). Write or copy it again.")
    for pattern, what in _IMPOSTORS.items():
        if re.match(pattern, head[:256], re.DOTALL):
            raise KramError(f"{file} is {what}")
    found = next((name for name, sign in _SIGNATURES.items() if re.match(sign, head, re.S)), None)
    stated = FORMATS.get(extension(file.place.base))
    if found and stated and found != stated:
        raise KramError(f"{file} holds {found} data, not {stated}. Correct its extension.")
    chosen = found or stated or ("csv" if file.place.base.endswith((".txt", ".tab")) else None)
    if chosen is None:
        raise KramError(f"{file} is not a parquet, npy, npz, HDF5, CSV or TSV file. Convert it.")
    return chosen


@contextmanager
def open_table(file: File, hints: Hints) -> Iterator[Table]:
    """Open a file. Whatever its library finds wrong, now or on reading, is a `KramError`."""
    kind = format_of(file)
    reader = import_module(f"{__name__}.{kind}")  # h5py loads only where it is needed

    @contextmanager
    def damage() -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            if isinstance(error, OSError) and _OUTAGE.search(str(error)):
                raise Outage(f"Cannot read {file}: {error}.") from error
            raise KramError(
                f"{file} is damaged, truncated or not {kind} ({str(error).strip()[:300]}). "
                "Write or copy it again."
            ) from error

    with ExitStack() as stack:
        with damage():
            table = reader.open_file(file, hints, stack)
            names = table.schema.names
        if len(set(names)) < len(names):
            twice = sorted({name for name in names if names.count(name) > 1})
            raise KramError(f"{file} has more than one column named {listed(twice)}. Rename one.")
        if not names:
            raise KramError(f"{file} is empty of columns that kram can read.{table.excuses()}")
        folders = {key: value for key, value in file.partitions.items() if key not in names}
        fields = [*table.schema]
        fields += [pa.field(key, pa.string(), metadata={UNTYPED: b","}) for key in folders]
        fields += structs.inner_fields(pa.schema(fields))
        schema = pa.schema(fields, table.schema.metadata)
        paths = {field.name: path_of(field) or [field.name] for field in fields}

        def length(column: str) -> int:
            with damage():
                return int(table.length(names[0] if column in folders else str(paths[column][0])))

        def read(columns: list[str], size: int) -> Iterator[pa.RecordBatch]:
            wanted = pa.schema([schema.field(name) for name in columns])
            stored = dict.fromkeys(str(paths[name][0]) for name in columns if name not in folders)
            with damage():
                for batch in table.read(list(stored) or names[:1], size):
                    arrays = [
                        pa.repeat(pa.scalar(folders[name], pa.string()), len(batch))
                        if name in folders
                        else structs.extract(batch, paths[name])
                        for name in columns
                    ]
                    if len(batch):
                        yield pa.RecordBatch.from_arrays(arrays, schema=wanted)

        yield replace(table, schema=schema, length=length, read=read, in_path=tuple(folders))
