"""A file as a `Source`: which format it has, and which files of a folder are shards."""

import hashlib
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from csv import Error as CsvError
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote
from zipfile import BadZipFile

import pyarrow as pa

from kram_cli.core.errors import KramError, TransientError
from kram_cli.core.wording import listed
from kram_cli.io.files import foreign
from kram_cli.io.files.listing import RUN_RECORD, File
from kram_cli.io.files.location import Location, failing_to
from kram_cli.io.formats import arrow, csv, hdf5, jsonl, npy, parquet, words
from kram_cli.io.formats.file import FileFormat
from kram_cli.io.interfaces import Hints, Source, Table
from kram_cli.io.urls import without_secrets

FORMATS: tuple[FileFormat, ...] = (
    parquet.Parquet(),
    npy.Npy(),
    npy.Npz(),
    hdf5.Hdf5(),
    arrow.Arrow(),
    csv.Csv(),
    jsonl.JsonLines(),
    words.Words(),
)
AMBIGUOUS = (".json", ".txt", ".tab", ".dat")
"""Extensions that notes have as often as data does."""

_KINDS = "a parquet, NumPy, HDF5, Arrow, JSON Lines, CSV or word-vector"
_TRANSIENT = re.compile(r"AWS Error|google::cloud|Input/output|Permission|Stale|unable to lock")
_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, IndexError, TypeError, RuntimeError),
    *(OverflowError, CsvError, pa.ArrowException, BadZipFile, zlib.error),
)
_EDGE = 1 << 16


def by_extension(name: str) -> FileFormat | None:
    return next((each for each in FORMATS if name.lower().endswith(each.extensions)), None)


def by_signature(head: bytes) -> FileFormat | None:
    return next((f for f in FORMATS if f.signature and re.match(f.signature, head, re.S)), None)


def sidecar(place: Location) -> Location:
    """Where the record of erasure goes, for a format with no room for it."""
    return place.parent / f"{place.base}.kram.json"


class FileSource(Source):
    def __init__(self, file: File, known: FileFormat | None = None) -> None:
        self.file, self.place, self._known = file, file.place, known
        self.name, self.size, self.relative = file.place.name, file.size, file.relative

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive folder names such as topic=sport hold."""
        pairs = (folder.partition("=") for folder in self.relative.split("/")[:-1])
        values = {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}
        nulls = ("__HIVE_DEFAULT_PARTITION__", "NULL")
        return {key: None if value in nulls else value for key, value in values.items()}

    @cached_property
    def format(self) -> FileFormat:
        """By the first bytes and the extension, which must agree."""
        if self._known:
            return self._known
        head, name = self.file.head, self.place.base.lower()
        if not head:
            raise KramError(f"{self} is empty (0 bytes). Write or copy it again.")
        found, stated = by_signature(head), by_extension(name)
        if not found or head.startswith(b"PK"):  # many formats are zip files
            packed_text = stated and name.endswith(".gz") and head.startswith(b"\x1f\x8b")
            other = None if packed_text else foreign.by_content(head)
            if other := other if stated else foreign.by_name(name) or other:
                raise KramError(f"{self} is {other}.")
        if found and stated and found != stated and not name.endswith((".tab", ".dat")):
            raise KramError(
                f"{self} holds {found.name} data, not {stated.name}. Correct its extension."
            )
        if (chosen := found or stated) is None:
            raise KramError(
                f"{self} is not {_KINDS} file. If it is bare numbers, convert it with "
                "np.save('x.npy', np.fromfile(FILE, DTYPE).reshape(-1, WIDTH))."
            )
        with self.reporting_errors():
            return chosen.for_file(self.file)

    def open_stored(self, hints: Hints, stack: ExitStack) -> Table:
        return self.format.open(self.file, hints, stack)

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            cause = without_secrets(str(error), self.place.store).strip()
            if isinstance(error, MemoryError):
                raise KramError(f"Out of memory ({cause}): {self} is damaged or huge.") from error
            if isinstance(error, OSError) and _TRANSIENT.search(cause):
                raise TransientError(f"Cannot read {self}: {cause}.") from error
            raise KramError(
                f"{self} is damaged, truncated or in another format ({cause[:300]}). Write or "
                "copy it again."
            ) from error

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with failing_to("read", self.place), self.place.open() as file:
            while block := file.read(8 << 20):
                digest.update(block)
        return digest.hexdigest()

    def fingerprint(self) -> list[Any]:
        """What tells that the file has changed, short of reading all of it."""
        with failing_to("read", self.place), self.place.open() as stream:
            edges = stream.read(_EDGE)
            stream.seek(max(0, self.size - _EDGE))
            edges += stream.read(_EDGE)
        return [self.size, self.file.version, hashlib.sha256(edges).hexdigest()[:16]]

    def check_unchanged(self) -> None:
        now = self.place.info()
        if self.relative and now.version != self.file.version:  # a listing may give a finer time
            now = self.place.parent.children().get(self.place.base, now)
        if (now.size, now.version) != (self.size, self.file.version):
            raise KramError(f"{self} changed while it was being read. Run again.")

    def provenance_beside(self) -> str | bytes:
        root = self.place
        for _ in self.relative.split("/"):
            root = root.parent
        with suppress(KramError):
            return (root / RUN_RECORD if self.relative else sidecar(self.place)).read()
        return ""


def choose_shards(files: Sequence[File], folder: str) -> tuple[list[File], list[File]]:
    """The shards among a folder's files, and the others that may hold data."""
    formats = {file: found for file in files if (found := _shard_format(file))}
    ranks = {file: (_is_ambiguous(file.place.base), each.rank) for file, each in formats.items()}
    best = min(ranks.values(), default=(True, 0))
    if best[0]:
        for name in (folder, *(file.place.name for file in files)):
            if other := foreign.by_name(name):
                raise KramError(f"{name} is {other}.")
    shards = [file for file in formats if ranks[file] == best]
    if not shards:
        raise KramError(f"None of {listed(files, 'or', 4)} is {_KINDS} file. Check the path.")
    if len(examples := {formats[file]: file.relative for file in reversed(shards)}) > 1:
        raise KramError(
            f"{folder} mixes formats, such as {listed(sorted(examples.values()))}. Name one set "
            "of shards with a subfolder or a quoted glob, and give labels with --labels."
        )
    names = set()
    if not formats[shards[0]].signature:  # Spark writes no bytes for an empty partition
        shards, names = [file for file in shards if file.size] or shards, {*map(_pattern, shards)}

    def may_hold_data(file: File) -> bool:
        name = file.place.base
        if "." in name and not _is_ambiguous(name):
            return could_be_shard(file) or bool(foreign.by_name(name) and ".kram" not in name)
        return could_be_shard(file) or (_pattern(file) in names and ".kram" not in name)

    taken = set(shards)
    return shards, [file for file in files if file not in taken and may_hold_data(file)]


def could_be_shard(file: File) -> bool:
    """Such as part-3.parquet.bak, or parquet under any name, and unlike README.md."""
    suffixes = PurePosixPath(file.place.base).suffixes
    if {".crc", ".md5", ".sha256"} & {*suffixes[-1:]}:
        return False
    if any(by_extension(each) and not _is_ambiguous(each) for each in suffixes):
        return True
    return bool(by_signature(file.head)) and not file.head.startswith(b"PK")


def _is_ambiguous(name: str) -> bool:
    return name.lower().endswith(AMBIGUOUS)


def _pattern(file: File) -> str:
    """What the names of one job's shards have in common."""
    return re.sub(r"\d+|\..*", "", file.place.base)


def _shard_format(file: File) -> FileFormat | None:
    name = file.place.base
    if re.fullmatch(r".*\.(kram\.json|tab|dat)|cache-[0-9a-f]+(_\w+)?\.arrow", name):
        return None  # the last is the rows again, as Hugging Face has mapped them
    # Hive and Athena give their shards no extension, and pandas' manual adds the codec.
    if re.fullmatch(r"(?i)[^.]*|.*\.parquet\.(gzip|gz|snappy|zstd|zst|lz4|brotli)", name):
        return by_signature(file.head) if file.head.startswith(b"PAR1") else None
    return by_extension(name)
