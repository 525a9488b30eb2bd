"""One module per format, each opening a file as a `Table`."""

from __future__ import annotations

import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from csv import Error as CsvError
from dataclasses import replace
from importlib import import_module
from pathlib import PurePosixPath
from zipfile import BadZipFile

import pyarrow as pa

from kram_cli.errors import KramError
from kram_cli.io.listing import File, input_name, list_files
from kram_cli.io.names import listed
from kram_cli.io.readers import foreign, structs
from kram_cli.io.readers.table import UNTYPED, Hints, Table, path_of
from kram_cli.io.storage import Outage, failing_to
from kram_cli.io.urls import without_secrets

FORMATS = {
    **dict.fromkeys([".parquet", ".pq", ".parq"], "parquet"),
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".mat"], "hdf5"),
    **dict.fromkeys([".csv", ".tsv", ".csv.gz", ".tsv.gz"], "csv"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json", ".jsonl.gz", ".ndjson.gz", ".json.gz"], "jsonl"),
    **dict.fromkeys([".vec", ".vec.gz", ".txt", ".txt.gz"], "words"),
}
_SIGNATURES = {
    "parquet": rb"PAR1",
    "npy": rb"\x93NUMPY",
    "npz": rb"PK\x03\x04",
    "hdf5": rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n",
    "arrow": rb"ARROW1|\xff{4}",
}
_PRECEDENCE = [{"parquet", "npy", "npz", "hdf5"}, {"arrow"}, {"csv"}, {"jsonl"}, {"words"}]
"""In a folder, text beside binary shards is more likely their labels than more of them."""
_NOTES = (".json", ".txt")
"""Shards where a folder has no others, and otherwise notes on them."""
_CODEC = re.compile(r"(?i)\.parquet\.(gzip|gz|snappy|zstd|zst|lz4|brotli)$")
_KINDS = "a parquet, NumPy, HDF5, Arrow, JSON Lines, CSV or word-vector"
_OUTAGE = re.compile(r"AWS Error|google::cloud|Azure|Input/output|Permission|Stale|unable to lock")
_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, IndexError, TypeError, RuntimeError),
    *(OverflowError, CsvError, pa.ArrowException, BadZipFile, zlib.error),
)


def extension(name: str) -> str:
    """The known extension that a name ends with, or ''."""
    return next((each for each in FORMATS if name.lower().endswith(each)), "")


def _stated(name: str) -> str | None:
    return FORMATS.get(extension(name))


def data_files(path: str, besides: Collection[File] = ()) -> tuple[list[File], list[File]]:
    """The shards at a path, and the files beside them that may hold data and are passed over."""
    files = list_files(path)
    if not files[0].relative:
        return files, []
    others = {file.place.path for file in besides}
    files = [file for file in files if file.place.path not in others] or files
    formats = {file: _shard_format(file) for file in files}
    notes = {file for file in files if file.place.base.lower().endswith(_NOTES)}
    plain = {formats[file] for file in files if file not in notes} - {None}
    present = plain or {formats[file] for file in notes}
    chosen = next((tier & present for tier in _PRECEDENCE if tier & present), set())
    shards = [file for file in files if formats[file] in chosen and not (plain and file in notes)]
    if chosen <= {"csv", "jsonl", "words"}:  # Spark writes no bytes for an empty partition
        shards = [file for file in shards if file.size] or shards
    if len(chosen) > 1:
        examples = {formats[file]: file.relative for file in reversed(shards)}
        raise KramError(
            f"{input_name(files)} mixes formats, such as {listed(sorted(examples.values()))}. Name "
            "one set of shards with a subfolder or a quoted glob, and give labels with --labels."
        )
    if not plain:
        for name in (input_name(files), *(file.place.name for file in files)):
            if what := foreign.by_name(name):
                raise KramError(f"{name} is {what}.")
    if not shards:
        raise KramError(f"None of {listed(files, 'or', 4)} is {_KINDS} file. Check the path.")
    kin = set() if chosen & _SIGNATURES.keys() else set(map(_pattern, shards))
    left = set(files).difference(shards)

    def suspect(file: File) -> bool:
        if file in notes and formats[file] not in chosen:
            return file.place.base.lower().endswith(".txt") and _pattern(file) in kin
        bare = not PurePosixPath(file.place.base).suffix
        return _may_hold_data(file) or (bare and _pattern(file) in kin)

    return shards, [file for file in files if file in left and suspect(file)]


def _pattern(file: File) -> str:
    """What the names of one job's shards have in common."""
    return re.sub(r"\d+|\..*", "", file.place.base)


def _shard_format(file: File) -> str | None:
    name = file.place.base
    if name.endswith(".kram.json") or re.fullmatch(r"cache-[0-9a-f]+(_\w+)?\.arrow", name):
        return None  # a record of erasure, and the rows again as Hugging Face has mapped them
    # Hive and Athena give their shards no extension, and pandas' manual adds the codec.
    if (_CODEC.search(name) or not PurePosixPath(name).suffix) and _head(file).startswith(b"PAR1"):
        return "parquet"
    return _stated(name)


def _may_hold_data(file: File) -> bool:
    """Such as part-3.parquet.bak or part-3.orc, and unlike README.md."""
    name = file.place.base
    if name.endswith((".crc", ".md5", ".sha256")):
        return False
    if any(map(_stated, PurePosixPath(name).suffixes)) or foreign.by_name(name):
        return True
    return bool(re.match(rb"PAR1|\x93NUMPY|\x89HDF|ARROW1", _head(file)))


def _head(file: File) -> bytes:
    with failing_to("read", file.place), file.place.open() as stream:
        return bytes(stream.read(2056))


def is_model(path: str) -> bool:
    file = list_files(path)[0]
    return not file.relative and (
        file.place.base.endswith(".kram") or bool(re.match(foreign.MODEL, _head(file), re.DOTALL))
    )


def format_of(file: File) -> str:
    """A file's format, once its first bytes and its extension agree."""
    head = _head(file)
    if not head:
        raise KramError(f"{file} is empty (0 bytes). Write or copy it again.")
    name = file.place.base.lower()
    found = next((kind for kind, sign in _SIGNATURES.items() if re.match(sign, head, re.S)), None)
    stated = _stated(name) or ("csv" if name.endswith((".tab", ".dat")) else None)
    packed_text = stated and name.endswith(".gz") and head.startswith(b"\x1f\x8b")
    what = None if packed_text or found not in (None, "npz") else foreign.by_content(head)
    if not (stated or found not in (None, "npz")):
        what = foreign.by_name(name) or what
    if what:
        raise KramError(f"{file} is {what}.")
    if found and stated and found != stated:
        raise KramError(f"{file} holds {found} data, not {stated}. Correct its extension.")
    if (chosen := found or stated) is None:
        raise KramError(
            f"{file} is not {_KINDS} file. If it is bare numbers, convert it with "
            "np.save('x.npy', np.fromfile(FILE, DTYPE).reshape(-1, WIDTH))."
        )
    if name.endswith((".txt", ".txt.gz")):
        from kram_cli.io.readers.words import start_of

        with _damage(file, "text"):
            return "words" if start_of(file) else "csv"
    return chosen


@contextmanager
def _damage(file: File, kind: str) -> Iterator[None]:
    """Whatever a library finds wrong with a file, as a `KramError`."""
    try:
        yield
    except _DAMAGE as error:
        cause = without_secrets(str(error), file.place.store).strip()
        if isinstance(error, OSError) and _OUTAGE.search(cause):
            raise Outage(f"Cannot read {file}: {cause}.") from error
        raise KramError(
            f"{file} is damaged, truncated or not {kind} ({cause[:300]}). Write or copy it again."
        ) from error


@contextmanager
def open_table(file: File, hints: Hints) -> Iterator[Table]:
    """Open a file. Whatever its library finds wrong, now or on reading, is a `KramError`."""
    kind = format_of(file)
    reader = import_module(f"{__name__}.{kind}")  # h5py loads only where it is needed

    with ExitStack() as stack:
        with _damage(file, kind):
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
            with _damage(file, kind):
                return int(table.length(names[0] if column in folders else str(paths[column][0])))

        def read(columns: list[str], size: int) -> Iterator[pa.RecordBatch]:
            wanted = pa.schema([schema.field(name) for name in columns])
            stored = dict.fromkeys(str(paths[name][0]) for name in columns if name not in folders)
            with _damage(file, kind):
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
