"""Local paths and URLs, as one kind of thing."""

from __future__ import annotations

import errno
import json
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pyarrow as pa
from pyarrow import fs as arrow_fs

from kram_cli.errors import KramError
from kram_cli.io.urls import safe_name, without_secrets

if TYPE_CHECKING:
    from kram_cli.io.http import HttpFile

_ARROW_SCHEMES = {"s3", "gs", "hdfs", "viewfs"}
_SYNONYMS = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "local": "file"}
_AZURE_SCHEMES = {"abfs", "abfss", "wasb", "wasbs"}
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)
"""Windows gives the last for a name with * or ? in it."""


class Outage(KramError):
    """A failure of the disk, the network or a worker: the same command may work later."""


class Entry(Enum):
    """What is at a place. A link counts as what it leads to."""

    NOTHING = "nothing"
    FILE = "a file"
    FOLDER = "a folder"
    SPECIAL = "a pipe or a device"
    BROKEN_LINK = "a link that leads nowhere"


class Info(NamedTuple):
    kind: Entry
    size: int = 0
    modified: int | None = None
    """Comparable only with one got in the same way: servers round it in some replies."""
    is_link: bool = False


@dataclass(frozen=True)
class Location:
    """A file or folder. It is plain data, so another process can be sent there."""

    name: str
    """As the user wrote it, less any password or query. The only part that may be shown."""
    path: str
    """With / between its parts, on any system."""
    store: str = field(default="", repr=False)
    """The URL that the file system is made from; empty for the local one."""
    alias: str = ""
    """The `base` of the file that it will become, while it is kept under another."""

    def __str__(self) -> str:
        return self.name

    def __truediv__(self, child: str) -> Location:
        return Location(
            posixpath.join(self.name, child), posixpath.join(self.path, child), self.store
        )

    @property
    def fs(self) -> arrow_fs.FileSystem:
        return _connect(self.store)[0]

    @property
    def is_web(self) -> bool:
        """It can only be read."""
        return self.store.startswith(("http:", "https:"))

    @property
    def is_object_store(self) -> bool:
        """There are no folders to make, and an object does not exist until its upload ends."""
        return self.store.startswith(("s3:", "gs:"))

    @property
    def base(self) -> str:
        return self.alias or posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        dirname = posixpath.dirname if self.store else os.path.dirname  # C:/ is not C:
        return Location(posixpath.dirname(self.name.rstrip("/")), dirname(self.path), self.store)

    def kept_at(self, other: Location) -> Location:
        """The same name and format, with the bytes somewhere else."""
        return replace(self, path=other.path, alias=self.base)

    def info(self) -> Info:
        with failing_to("reach", self):
            if not self.store:
                return _local_info(self.path)
            if not self.is_web:
                return _remote_info(self.fs.get_file_info(self.path))
            try:
                if (found := self._on_web()).is_index:
                    return Info(Entry.FOLDER)
                with found.opened(whole=False) as file:
                    return Info(Entry.FILE, file.size())
            except FileNotFoundError:
                return Info(Entry.NOTHING)

    def exists(self) -> bool:
        return self.info().kind not in (Entry.NOTHING, Entry.BROKEN_LINK)

    def is_folder(self) -> bool:
        return self.info().kind is Entry.FOLDER

    def children(self) -> dict[str, Info]:
        """What a folder holds, by name; nothing where there is no folder."""
        with failing_to("list", self):
            if self.is_web:
                links = self._on_web().links() if self.is_folder() else ()
                return {name: (self / name).info() for name in links}
            if self.store:
                found = self.fs.get_file_info(arrow_fs.FileSelector(self.path, True))
                return {each.base_name: _remote_info(each) for each in found}
            # Arrow's listing leaves out broken links, and fails on names that are not UTF-8.
            names = os.listdir(self.path) if os.path.isdir(self.path) else ()
            infos = {name: _local_info((self / name).path) for name in names}
            return {name: info for name, info in infos.items() if info.kind is not Entry.NOTHING}

    def open(self) -> pa.NativeFile:
        """The bytes as they are stored, in any order."""
        with failing_to("read", self):
            return self._open()

    def stream(self) -> pa.NativeFile:
        """The content from its start, unpacked if the name ends with .gz."""
        # A web file is downloaded: text is read several times, and Arrow reads it ahead on a
        # thread that aborts the process if it is in Python code at exit.
        with failing_to("read", self):
            file = self._open(whole=True)
        return pa.CompressedInputStream(file, "gzip") if self.base.lower().endswith(".gz") else file

    def _open(self, whole: bool = False) -> pa.NativeFile:
        if not self.store:
            return pa.OSFile(os.fsencode(self.path))
        if not self.is_web:
            return self.fs.open_input_file(self.path)
        return self._on_web().opened(whole=whole)

    def _on_web(self) -> HttpFile:
        from kram_cli.io.http import HttpFile

        return HttpFile(urlsplit(self.store)._replace(path=self.path).geturl())

    def delete(self) -> None:
        """Delete a file, or a link and not what it leads to."""
        with failing_to("delete", self):
            self.fs.delete_file(self.path) if self.store else os.remove(self.path)

    def holds(self, other: Location) -> bool:
        """Whether `other` is this very place or lies under it, through links too."""
        if self.store or other.store:
            same_store = _host(self.store) == _host(other.store)
            return same_store and f"{other.path}/".startswith(f"{self.path}/")
        real = Path(os.path.realpath(other.path))
        # samefile, since a file system may ignore letter case.
        return os.path.exists(self.path) and any(
            place.exists() and place.samefile(self.path) for place in (real, *real.parents)
        )


def create(path: str) -> pa.NativeFile:
    """A local file for Arrow to write. As text, Arrow takes only names in UTF-8."""
    return pa.OSFile(os.fsencode(path), "wb")


def _host(store: str) -> tuple[str, str]:
    url = urlsplit(safe_name(store))
    return url.scheme, url.netloc


def _local_info(path: str) -> Info:
    is_link = os.path.islink(path)
    try:
        found = os.stat(path)
    except OSError as error:
        if not (is_link or error.errno in _ABSENT):
            raise
        return Info(Entry.BROKEN_LINK if is_link else Entry.NOTHING, is_link=is_link)
    kinds = {stat.S_IFREG: Entry.FILE, stat.S_IFDIR: Entry.FOLDER}
    kind = kinds.get(stat.S_IFMT(found.st_mode), Entry.SPECIAL)
    return Info(kind, found.st_size, found.st_mtime_ns, is_link)


def _remote_info(found: arrow_fs.FileInfo) -> Info:
    kinds = {"NotFound": Entry.NOTHING, "File": Entry.FILE, "Directory": Entry.FOLDER}
    return Info(kinds.get(found.type.name, Entry.SPECIAL), found.size or 0, found.mtime_ns)


def locate(text: str) -> Location:
    """The place that a path or a URL names."""
    if not text:
        raise KramError("A path is empty. Check the shell variable that should hold it.")
    name = safe_name(text)
    if not re.match(r"[A-Za-z][\w+.-]+://", text):
        return Location(name.replace(os.sep, "/"), _absolute(text).replace(os.sep, "/"))
    try:
        return _locate_url(text, name)
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        raise KramError(f"Cannot reach {name}: {without_secrets(str(error), text)}") from None


def _absolute(text: str) -> str:
    """Not `abspath` alone: after a link, .. is the folder above where the link leads."""
    path = os.path.expanduser(text)
    parts = Path(path).parts
    if ".." in parts and os.name != "nt":  # Windows itself does resolve it as text
        end = len(parts) - parts[::-1].index("..")
        if not os.path.isdir(above := os.path.join(*parts[:end])):
            raise KramError(f"The folder {safe_name(above)} does not exist. Check the path.")
        path = os.path.join(os.path.realpath(above), *parts[end:])
    return os.path.abspath(path)


def _locate_url(text: str, name: str) -> Location:
    url = urlsplit(text, allow_fragments=False)
    scheme = _SYNONYMS.get(url.scheme, url.scheme)
    if scheme == "file":
        return locate(url2pathname(url.path))
    if scheme in _AZURE_SCHEMES:
        raise ValueError(
            f"kram does not support {scheme}://. Give one blob's https:// URL with a SAS token, or "
            "copy the files with azcopy."
        )
    if url.path != urlsplit(name, allow_fragments=False).path:
        raise ValueError("its password has a / or a ? in it. Write those as %2F and %3F.")
    if scheme not in (*_ARROW_SCHEMES, "http", "https"):
        return Location(name, _connect(text)[1].rstrip("/"), text)
    store = f"{scheme}://{url.netloc}/?{url.query}".rstrip("?")
    if scheme not in _ARROW_SCHEMES:
        return Location(name, url.path.partition("#")[0], store)
    if "//" in url.path.rstrip("/") or {".", ".."} & {*url.path.split("/")}:
        raise ValueError("a store's path has no //, . or .. in it. Write it out plainly.")
    return Location(name, (_connect(store)[1].rstrip("/") + url.path).rstrip("/"), store)


@cache
def _connect(store: str) -> tuple[arrow_fs.FileSystem, str]:
    if not store:
        return arrow_fs.LocalFileSystem(), ""
    if urlsplit(store).scheme in _ARROW_SCHEMES:
        system, root = arrow_fs.FileSystem.from_uri(store)
        return system, root
    import fsspec

    system, root = fsspec.core.url_to_fs(store)
    return arrow_fs.PyFileSystem(arrow_fs.FSSpecHandler(system)), root


@contextmanager
def failing_to(verb: str, place: Location) -> Iterator[None]:
    """Report what the file system refuses as something that the user can fix."""
    try:
        yield
    except OSError as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else str(error) or type(error).__name__
        raise Outage(
            f"Cannot {verb} {place}: {without_secrets(cause, place.store).rstrip('.')}."
        ) from None


def read_bytes(path: str) -> bytes:
    """The whole of a small file."""
    place = locate(path)
    kind = place.info().kind
    if kind is Entry.NOTHING:
        raise KramError(f"{place} does not exist. Check the path.")
    if kind is not Entry.FILE:
        raise KramError(f"{place} is {kind.value}. Name a file.")
    with failing_to("read", place), place.open() as file:
        return bytes(file.read())


def read_json(place: Location) -> dict[str, Any]:
    """The object in a small file; an empty one if there is no such file or it holds none."""
    if place.exists():
        with suppress(ValueError, TypeError), failing_to("read", place), place.open() as file:
            return dict(json.loads(file.read()))
    return {}
