"""A file as a `Source`, in the format that its first bytes and its extension tell."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple
from urllib.parse import unquote

from kram_cli.core.errors import KramError, TransientError
from kram_cli.io.files.listing import RUN_RECORD, File
from kram_cli.io.files.location import Location, failing_to, locate, safe_name, without_secrets
from kram_cli.io.formats import arrays, arrow, csv, text
from kram_cli.io.interfaces import Hints, Source, Table


class Format(NamedTuple):
    open: Callable[[File, Hints, ExitStack], Table]
    extensions: str
    signature: bytes = b""  # This pattern matches the first bytes. Text has none.
    rank: int = 0  # A folder's shards have its lowest rank, since text is more likely their labels.


def _open_hdf5(file: File, hints: Hints, stack: ExitStack) -> Table:
    from kram_cli.io.formats.hdf5 import open_table  # h5py is slow to import.

    return open_table(file, hints, stack)


_FORMATS = (
    Format(arrow.open_parquet, "parquet|pq|parq", b"PAR1"),
    Format(arrays.open_npy, "npy", rb"\x93NUMPY"),
    Format(arrays.open_npz, "npz", rb"PK\x03\x04"),
    Format(_open_hdf5, "h5|hdf5|hdf|he5|h5ad|mat", rb"(.{512}){0,4}\x89HDF\r\n"),
    Format(arrow.open_ipc, "arrow|arrows|feather|ipc", rb"ARROW1|\xff{4}", rank=1),
    Format(csv.open_table, r"(csv|tsv)(\.gz)?", rank=2),
    Format(text.open_json_lines, r"(jsonl|ndjson|json)(\.gz)?", rank=3),
    Format(text.open_any, r"(txt|vec)(\.gz)?", rank=4),
)
_MODEL = rb'.{8}{"__metadata__":{"kram"'
_MISTAKES = {
    _MODEL: "a kram model, not data. Check the order of the arguments",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull`",
    rb"\s*<(!DOCTYPE|!doctype|html)": "a web page, not the data. Give the address of a file",
    rb"PK.{28}[^/]{0,80}/data\.pkl|\x80[\x02-\x05]": "a pickle, which is not safe. Use np.save",
    rb"PK.{28}(\[Content|docProps/|_rels/|xl/|mimetype)|\xd0\xcf": "a spreadsheet. Save it as CSV",
    rb"MATLAB 5": "in an older MATLAB format. Save it with -v7.3",
}
UNKNOWN = (
    "is in no format that kram reads. Unpack it, or convert it to parquet, NumPy, HDF5, Arrow, "
    "JSON Lines, CSV or word vectors as text. The last three must be UTF-8, and may be gzipped."
)
_TRANSIENT = re.compile(r"AWS Error|google::cloud|Input/output|Permission|Stale|unable to lock")


def by_extension(name: str) -> Format | None:
    return next((f for f in _FORMATS if re.search(rf"(?i)\.({f.extensions})$", name)), None)


def by_signature(head: bytes) -> Format | None:
    return next((f for f in _FORMATS if f.signature and re.match(f.signature, head, re.S)), None)


def is_model(address: str) -> bool:
    head = locate(address).read(64) if os.path.isfile(address) else b""
    return safe_name(address).endswith(".kram") or bool(re.match(_MODEL, head, re.DOTALL))


def sidecar(place: Location) -> Location:
    """Return where the record of erasure goes, for a format that has no room for it."""
    return place.parent / f"{place.base}.kram.json"


class FileSource(Source):
    def __init__(self, file: File) -> None:
        self.file = file
        self.place = file.place
        self.name = file.place.name
        self.size = file.size
        self.relative = file.relative
        pairs = re.findall(r"([^/=]+)=([^/]*)/", file.relative)  # Hive names folders topic=sport.
        nulls = ("__HIVE_DEFAULT_PARTITION__", "NULL")
        self.partitions = {unquote(k): None if v in nulls else unquote(v) for k, v in pairs}

    def open_stored(self, hints: Hints, stack: ExitStack) -> Table:
        if self.place.is_web:
            self.check_unchanged()  # Another process downloads the file again.
        head = self.file.head
        if not head:
            raise KramError(f"{self} is empty (0 bytes). Write or copy it again.")
        found = by_signature(head)
        stated = by_extension(self.file.base)
        for start, mistake in _MISTAKES.items():
            if re.match(start, head, re.DOTALL) and (not found or head.startswith(b"PK")):
                raise KramError(f"{self} is {mistake}.")
        if found and stated and found != stated:
            right = found.extensions.partition("|")[0]
            raise KramError(f"{self} holds {right} data. Correct its extension.")
        if not found and b"\0" in head and not (stated and self.file.is_gzipped):
            raise KramError(f"{self} is damaged, or {UNKNOWN}")
        return (found or stated or _FORMATS[-1]).open(self.file, hints, stack)

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:
            raise KramError(f"{self} is not UTF-8 text. Save it with that encoding.") from None
        except KramError:
            raise
        except Exception as error:  # Each library has errors of its own for a damaged file.
            cause = without_secrets(str(error), self.place.store).strip()[:300]
            if isinstance(error, OSError) and _TRANSIENT.search(cause):
                raise TransientError(f"Cannot read {self}: {cause}.") from None
            problem = f"{self} is damaged, truncated or in another format ({cause})"
            raise KramError(f"{problem}. Write or copy it again.") from None

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with failing_to("read", self.place), self.place.open() as file:
            while block := file.read(8 << 20):
                digest.update(block)
        self.check_unchanged()
        return digest.hexdigest()

    def check_unchanged(self) -> None:
        now = self.place.info()
        if self.relative and now.version != self.file.version:  # A listing may give a finer time.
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
