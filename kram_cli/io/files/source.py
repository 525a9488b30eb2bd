"""A file as a `Source`."""

import hashlib
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote
from zipfile import BadZipFile

import pyarrow as pa

from kram_cli.core.errors import KramError, TransientError
from kram_cli.io import formats
from kram_cli.io.files import foreign
from kram_cli.io.files.listing import RUN_RECORD, File
from kram_cli.io.files.location import Location, failing_to
from kram_cli.io.interfaces import Hints, Source, Table
from kram_cli.io.urls import without_secrets

_TRANSIENT = re.compile(r"AWS Error|google::cloud|Input/output|Permission|Stale|unable to lock")
_DAMAGE = (
    *(OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, OverflowError),
    *(pa.ArrowException, BadZipFile, zlib.error),
)
_EDGE_BYTES = 1 << 16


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

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive's folder names, such as topic=sport, hold."""
        pairs = (folder.partition("=") for folder in self.relative.split("/")[:-1])
        values = {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}
        nulls = ("__HIVE_DEFAULT_PARTITION__", "NULL")
        return {key: None if value in nulls else value for key, value in values.items()}

    @cached_property
    def format(self) -> formats.Format:
        """The format that the first bytes and the extension tell. They must agree."""
        head = self.file.head
        if not head:
            raise KramError(f"{self} is empty (0 bytes). Write or copy it again.")
        found = formats.by_signature(head)
        if (not found or found.name == "npz") and (other := foreign.describe(self.name, head)):
            raise KramError(f"{self} is {other}.")
        stated = formats.by_extension(self.place.base)
        if found and stated and found != stated:
            raise KramError(f"{self} holds {found.name} data. Correct its extension.")
        may_be_binary = found or (stated and (stated.signature or head[:2] == b"\x1f\x8b"))
        if b"\0" in head and not may_be_binary:
            raise KramError(f"{self} {foreign.UNKNOWN}")
        return found or stated or (formats.JSON_LINES if head[:2] == b'{"' else formats.TEXT)

    def open_stored(self, hints: Hints, stack: ExitStack) -> Table:
        if self.place.is_web:
            self.check_unchanged()  # Another process downloads the file again.
        return self.format.open(self.file, hints, stack)

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:
            raise KramError(f"{self} is not UTF-8 text. Save it with that encoding.") from None
        except _DAMAGE as error:
            cause = without_secrets(str(error), self.place.store).strip()
            shown = None if self.place.store else error  # A traceback would repeat the secrets.
            if isinstance(error, OSError) and _TRANSIENT.search(cause):
                raise TransientError(f"Cannot read {self}: {cause}.") from shown
            raise KramError(
                f"{self} is damaged, truncated or in another format ({cause[:300]}). Write or "
                "copy it again."
            ) from shown

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with failing_to("read", self.place), self.place.open() as file:
            while block := file.read(8 << 20):
                digest.update(block)
        self.check_unchanged()
        return digest.hexdigest()

    def fingerprint(self) -> list[Any]:
        """Return what tells that the file has changed, short of reading all of it."""
        with failing_to("read", self.place), self.place.open() as stream:
            edges = stream.read(_EDGE_BYTES)
            stream.seek(max(0, self.size - _EDGE_BYTES))
            edges += stream.read(_EDGE_BYTES)
        return [self.size, self.file.version, hashlib.sha256(edges).hexdigest()[:16]]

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
