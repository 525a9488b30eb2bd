"""Local paths and URLs, as one kind of thing. fsspec reaches the remote ones."""

from __future__ import annotations

import errno
import json
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pyarrow as pa

from kram_cli.core.errors import KramError, TransientError
from kram_cli.io.files import web
from kram_cli.io.urls import safe_name, without_secrets

_ARROW_SCHEMES = ("s3", "gs", "hdfs", "viewfs")
"""pyarrow has a client for these, so they need no package of their own."""
_SYNONYMS = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "local": "file"}
_VERSION_KEYS = ("mtime", "ETag", "etag", "LastModified", "last_modified", "updated", "created")
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)
"""Windows gives the last for a name with * or ? in it."""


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
    version: str = ""
    """Comparable only with one got in the same way: servers round times in some replies."""
    is_link: bool = False


@dataclass(frozen=True)
class Location:
    """A file or folder. It is plain data, so it can be sent to another process."""

    name: str
    """As the user wrote it, less any password or query. The only part that may be shown."""
    path: str
    """With / between its parts, on any system."""
    store: str = field(default="", repr=False)
    """The URL that the file system is made from; empty for the local one."""

    def __str__(self) -> str:
        return self.name

    def __truediv__(self, child: str) -> Location:
        name, path = posixpath.join(self.name, child), posixpath.join(self.path, child)
        return Location(name, path, self.store)

    @property
    def fs(self) -> Any:
        return _connect(self.store)[0]

    @property
    def is_web(self) -> bool:
        return self.store.startswith(("http:", "https:"))

    @property
    def is_object_store(self) -> bool:
        """There are no folders to make, and an object does not exist until its upload ends."""
        return self.store.startswith(("s3:", "gs:", "az:", "abfs:", "abfss:"))

    @property
    def base(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        dirname = posixpath.dirname if self.store else os.path.dirname  # C:/ is not C:
        return Location(posixpath.dirname(self.name.rstrip("/")), dirname(self.path), self.store)

    def info(self) -> Info:
        with failing_to("reach", self), suppress(FileNotFoundError):
            if not self.store:
                return _local_info(self.path)
            if not self.is_web:
                return _remote_info(self.fs.info(self.path))
            found = self._download()
            return Info(Entry.FILE if found.links is None else Entry.FOLDER, found.size)
        return Info(Entry.NOTHING)

    def exists(self) -> bool:
        return self.info().kind not in (Entry.NOTHING, Entry.BROKEN_LINK)

    def is_folder(self) -> bool:
        return self.info().kind is Entry.FOLDER

    def children(self) -> dict[str, Info]:
        """What a folder holds, by name; nothing where there is no folder."""
        with failing_to("list", self), suppress(FileNotFoundError, NotADirectoryError):
            if not self.store:  # fsspec's listing leaves out broken links
                return {name: _local_info((self / name).path) for name in os.listdir(self.path)}
            if self.is_web:
                links = (self._download().links or {}).items()
                return {name: Info(Entry.FOLDER if sub else Entry.FILE) for name, sub in links}
            found = {e["name"].rstrip("/"): e for e in self.fs.ls(self.path, detail=True)}
            found.pop(self.path, None)
            return {posixpath.basename(path): _remote_info(e) for path, e in found.items()}
        return {}

    def open(self) -> pa.NativeFile:
        with failing_to("read", self):
            if not self.store or self.is_web:
                return pa.OSFile(os.fsencode(self._download().path if self.store else self.path))
            # Arrow reads ahead on threads, which abort the process if they are in Python at exit.
            if self.store.startswith(_ARROW_SCHEMES):
                return self.fs.fs.open_input_file(self.path)
            return pa.PythonFile(self.fs.open(self.path, "rb"), "r")

    def read(self, size: int | None = None) -> bytes:
        with failing_to("read", self), self.open() as file:
            return bytes(file.read(size))

    def read_json(self) -> dict[str, Any]:
        """The object in a small file; an empty one if there is no such file or it holds none."""
        with suppress(ValueError, TypeError):
            return dict(json.loads(self.read())) if self.exists() else {}
        return {}

    def _download(self) -> web.Download:
        return web.download(urlsplit(self.store)._replace(path=self.path).geturl())

    def delete(self) -> None:
        """Delete a file, or a link and not what it leads to."""
        with failing_to("delete", self):
            (self.fs.rm_file if self.store else os.remove)(self.path)

    def holds(self, other: Location) -> bool:
        """Whether `other` is this very place or lies under it, through links too."""
        if self.store or other.store:
            hosts = {urlsplit(safe_name(each.store))[:2] for each in (self, other)}
            return len(hosts) == 1 and f"{other.path}/".startswith(f"{self.path}/")
        real = Path(os.path.realpath(other.path))
        # samefile, since a file system may ignore letter case.
        return os.path.exists(self.path) and any(
            place.exists() and place.samefile(self.path) for place in (real, *real.parents)
        )


def create(path: str) -> pa.NativeFile:
    """A local file for Arrow to write. As text, Arrow takes only names in UTF-8."""
    return pa.OSFile(os.fsencode(path), "wb")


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
    return Info(kind, found.st_size, str(found.st_mtime_ns), is_link)


def _remote_info(found: dict[str, Any]) -> Info:
    kind = {"file": Entry.FILE, "directory": Entry.FOLDER}.get(found["type"], Entry.SPECIAL)
    version = next((str(found[key]) for key in _VERSION_KEYS if found.get(key)), "")
    return Info(kind, found.get("size") or 0, version)


def locate(text: str) -> Location:
    """The place that a path or a URL names."""
    if not text:
        raise KramError("A path is empty. Check the shell variable that should hold it.")
    name = safe_name(text)
    if not re.match(r"[A-Za-z][\w+.-]+://", text):
        return Location(name.replace(os.sep, "/"), _absolute(text).replace(os.sep, "/"))
    try:
        return _locate_url(text, name)
    except Exception as error:  # each file system's package raises errors of its own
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
    if url.path != urlsplit(name, allow_fragments=False).path:
        raise ValueError("its password has a / or a ? in it. Write those as %2F and %3F.")
    store = f"{scheme}://{url.netloc}/?{url.query}".rstrip("?")
    if scheme in ("http", "https"):
        return Location(name, url.path.partition("#")[0], store)
    if scheme not in _ARROW_SCHEMES:
        return Location(name, _connect(text)[1].rstrip("/"), text)
    if "//" in url.path.rstrip("/") or {".", ".."} & {*url.path.split("/")}:
        raise ValueError("a store's path has no //, . or .. in it. Write it out plainly.")
    return Location(name, (_connect(store)[1].rstrip("/") + url.path).rstrip("/"), store)


@cache
def _connect(store: str) -> tuple[Any, str]:
    """An fsspec file system, and the path in it that the URL names."""
    import fsspec
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow.fs import FileSystem

    if urlsplit(store).scheme not in _ARROW_SCHEMES:
        return fsspec.url_to_fs(store, use_listings_cache=False)
    client, root = FileSystem.from_uri(store)
    return ArrowFSWrapper(client, skip_instance_cache=True), root


@contextmanager
def failing_to(verb: str, place: Location) -> Iterator[None]:
    """Report what the file system refuses as something that the user can fix."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error) or type(error).__name__
        cause = without_secrets(cause, place.store).rstrip(".")
        raise TransientError(f"Cannot {verb} {place}: {cause}.") from None


def read_bytes(path: str) -> bytes:
    """The whole of a small file."""
    place = locate(path)
    kind = place.info().kind
    if kind is Entry.NOTHING:
        raise KramError(f"{place} does not exist. Check the path.")
    if kind is not Entry.FILE:
        raise KramError(f"{place} is {kind.value}. Name a file.")
    return place.read()
