"""Local paths and URLs, as one kind of thing."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pyarrow as pa
from pyarrow import fs as arrow_fs

from kram_cli.errors import KramError

_ARROW_SCHEMES = {"s3", "gs", "gcs", "hdfs", "viewfs", "abfs", "abfss"}


class Outage(KramError):
    """A failure of the disk, the network or a worker: the same command may work later."""


@dataclass(frozen=True)
class Location:
    """A file or folder. It is plain data, so another process can be sent there."""

    name: str
    """As the user wrote it, less any password or query."""
    path: str
    store: str = ""
    """The URL that the file system is made from; empty for the local one."""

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
    def is_object_store(self) -> bool:
        """There are no folders to make, and an object does not exist until its upload ends."""
        return self.fs.type_name in ("s3", "gcs")

    @property
    def base(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        name = posixpath.dirname(self.name.rstrip("/"))
        return Location(name, posixpath.dirname(self.path), self.store)

    def info(self) -> arrow_fs.FileInfo:
        with failing_to("reach", self):
            return self.fs.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != arrow_fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == arrow_fs.FileType.Directory)

    def children(self, recursive: bool = False) -> list[arrow_fs.FileInfo]:
        with failing_to("list", self):
            selector = arrow_fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
            return list(self.fs.get_file_info(selector))

    def open(self) -> pa.NativeFile:
        with failing_to("read", self):
            return self.fs.open_input_file(self.path)

    def delete(self) -> None:
        with failing_to("delete", self):
            self.fs.delete_file(self.path)

    def holds(self, other: Location) -> bool:
        """Whether `other` is this very place or lies under it, through links too."""
        if self.store or other.store:
            same_store = self.store.partition("?")[0] == other.store.partition("?")[0]
            return same_store and f"{other.path}/".startswith(f"{self.path}/")
        real = Path(os.path.realpath(other.path))
        # samefile, since a file system may ignore letter case.
        return os.path.exists(self.path) and any(
            place.exists() and place.samefile(self.path) for place in (real, *real.parents)
        )


def locate(text: str) -> Location:
    """The place that a path or a URL names."""
    if not text:
        raise KramError("A path is empty. Check the shell variable that should hold it.")
    if not re.match(r"[A-Za-z][\w+.-]+://", text):
        path = os.path.abspath(os.path.expanduser(text))
        return Location(text.replace(os.sep, "/"), path.replace(os.sep, "/"))
    url = urlsplit(text, allow_fragments=False)
    if url.scheme == "file":
        return locate(url2pathname(url.path))
    name = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
    scheme = "s3" if url.scheme in ("s3a", "s3n") else url.scheme
    native = scheme in _ARROW_SCHEMES
    store = f"{scheme}://{url.netloc}/?{url.query}".rstrip("?") if native else text
    try:
        root = _connect(store)[1]
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        raise KramError(f"Cannot reach {name}: {str(error).replace(store, name)}") from error
    return Location(name, (root.rstrip("/") + url.path * native).rstrip("/"), store)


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
        cause = os.strerror(error.errno) if error.errno else str(error) or type(error).__name__
        raise Outage(f"Cannot {verb} {place}: {cause.rstrip('.')}.") from error


def read_bytes(path: str) -> bytes:
    """The whole of a small file."""
    place = locate(path)
    if place.is_folder():
        raise KramError(f"{place} is a folder. Name a file.")
    if not place.exists():
        raise KramError(f"{place} does not exist. Check the path.")
    with failing_to("read", place), place.open() as file:
        return bytes(file.read())
