"""Local paths and URLs as one kind of thing, and what may be shown of them."""

from __future__ import annotations

import errno
import json
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from kram_cli.core.errors import KramError, TransientError

_ARROW_SCHEMES = ("s3", "gs", "hdfs")  # pyarrow has a client for these.
_SYNONYMS = {"s3a": "s3", "gcs": "gs"}
_VERSION_KEYS = ("mtime", "ETag", "etag", "LastModified", "last_modified", "updated", "created")
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)
_AFTER_SCHEME = re.compile(
    r"""(?P<login>[^/?]*@)?
    (?P<host>\[[\da-fA-F:.]+\]|[^:/?@#;\s]*) (?P<port>:\d+)?
    (?P<path>/[^?#;]*?)?
    (?P<rest>(?:[?#;]|::).*)?  # fsspec chains further URLs after two colons.""",
    re.VERBOSE | re.DOTALL,
)
_SHORTEST_SECRET = 5  # Shorter words of a query, such as `http`, also occur in innocent text.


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
    version: str = ""  # It changes with the content.
    is_link: bool = False


@dataclass(frozen=True)
class Location:
    """A file or folder. It is plain data, so it can be sent to another process."""

    name: str  # It has no password or query, and is the only part that may be shown.
    path: str
    store: str = field(default="", repr=False)  # A remote file system is made from this URL.

    def __str__(self) -> str:
        return self.name

    def __truediv__(self, child: str) -> Location:
        name = posixpath.join(self.name, child)
        return Location(name, posixpath.join(self.path, child), self.store)

    def __getstate__(self) -> dict[str, str]:
        return asdict(self)  # A download stays with the process that made it.

    @property
    def fs(self) -> Any:
        return _connect(self.store)[0]

    @property
    def is_web(self) -> bool:
        return self.store.startswith(("http:", "https:"))

    @property
    def is_object_store(self) -> bool:
        """Whether there are no folders to make, and a file appears only when its upload ends."""
        return self.store.startswith(("s3:", "gs:", "az:", "abfs:", "abfss:"))

    @property
    def base(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        dirname = posixpath.dirname if self.store else os.path.dirname  # C:/ is not C:
        return Location(posixpath.dirname(self.name.rstrip("/")), dirname(self.path), self.store)

    @cached_property
    def _download(self) -> Any:
        from kram_cli.io.files.web import Download

        return Download(urlsplit(self.store)._replace(path=self.path).geturl())

    def info(self) -> Info:
        with failing_to("reach", self), suppress(FileNotFoundError):
            if self.is_web:
                return Info(Entry.FILE, os.path.getsize(self._download.path), self._download.sha256)
            return _remote_info(self.fs.info(self.path)) if self.store else _local_info(self.path)
        return Info(Entry.NOTHING)

    def exists(self) -> bool:
        return self.info().kind not in (Entry.NOTHING, Entry.BROKEN_LINK)

    def is_folder(self) -> bool:
        return self.info().kind is Entry.FOLDER

    def children(self) -> dict[str, Info]:
        """Return what a folder holds, by name. It is empty where there is no folder."""
        with failing_to("list", self), suppress(FileNotFoundError, NotADirectoryError):
            if not self.store:  # fsspec's listing leaves out broken links.
                return {name: _local_info((self / name).path) for name in os.listdir(self.path)}
            found = {each["name"].rstrip("/"): each for each in self.fs.ls(self.path, detail=True)}
            found.pop(self.path, None)
            return {posixpath.basename(path): _remote_info(each) for path, each in found.items()}
        return {}

    def open(self) -> pa.NativeFile:
        with failing_to("read", self):
            if not self.store or self.is_web:
                return pa.OSFile(os.fsencode(self._download.path if self.store else self.path))
            # Arrow reads ahead on threads, which abort the process if they are in Python at exit.
            if self.store.startswith(_ARROW_SCHEMES):
                return self.fs.fs.open_input_file(self.path)
            return pa.PythonFile(self.fs.open(self.path, "rb"), "r")

    def read(self, size: int | None = None) -> bytes:
        with failing_to("read", self), self.open() as file:
            return bytes(file.read(size))

    def read_json(self) -> dict[str, Any]:
        """Return the object in a small file, or an empty one if there is none."""
        with suppress(ValueError, TypeError):
            return dict(json.loads(self.read())) if self.exists() else {}
        return {}

    def delete(self) -> None:
        """Delete a file, or a link and not what it leads to."""
        with failing_to("delete", self):
            (self.fs.rm_file if self.store else os.remove)(self.path)

    def holds(self, other: Location) -> bool:
        """Return whether `other` is this very place or lies under it, even through links."""
        if self.store or other.store:
            hosts = {urlsplit(safe_name(each.store))[:2] for each in (self, other)}
            return len(hosts) == 1 and f"{other.path}/".startswith(f"{self.path}/")
        real = Path(os.path.realpath(other.path))
        # Comparing paths is not enough, since a file system may ignore letter case.
        return os.path.exists(self.path) and any(
            place.exists() and place.samefile(self.path) for place in (real, *real.parents)
        )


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
    # `cp -p` and rsync set the time of modification, but nobody can set that of the last change.
    return Info(kind, found.st_size, f"{found.st_mtime_ns} {found.st_ctime_ns}", is_link)


def _remote_info(found: dict[str, Any]) -> Info:
    kind = {"file": Entry.FILE, "directory": Entry.FOLDER}.get(found["type"], Entry.SPECIAL)
    version = next((str(found[key]) for key in _VERSION_KEYS if found.get(key)), "")
    return Info(kind, found.get("size") or 0, version)


def locate(address: str) -> Location:
    if not address:
        raise KramError("A path is empty. Check the shell variable that should hold it.")
    name = safe_name(address)
    if not re.match(r"[A-Za-z][\w+.-]+://", address):
        path = os.path.expanduser(address)
        above, dots, rest = path.rpartition("/../")
        if dots:  # After a link, .. is the folder above where the link leads.
            path = os.path.join(os.path.realpath(above + dots), rest)
        return Location(name.replace(os.sep, "/"), os.path.abspath(path).replace(os.sep, "/"))
    try:
        return _locate_url(address, name)
    except Exception as error:  # Each file system's package raises errors of its own.
        raise KramError(f"Cannot reach {name}: {without_secrets(str(error), address)}") from None


def _locate_url(address: str, name: str) -> Location:
    url = urlsplit(address, allow_fragments=False)
    scheme = _SYNONYMS.get(url.scheme, url.scheme)
    if scheme == "file":
        return locate(re.sub(r"^/(?=\w:)", "", unquote(url.path)))  # Windows has /C:/data.
    if name.endswith("://..."):
        raise ValueError("it is ambiguous. Write a password's / as %2F, or a path's @ as %40.")
    store = f"{scheme}://{url.netloc}/?{url.query}".rstrip("?")
    if scheme in ("http", "https"):
        return Location(name, url.path.partition("#")[0], store)
    if scheme not in _ARROW_SCHEMES:
        return Location(name, _connect(address)[1].rstrip("/"), address)
    if "//" in url.path.rstrip("/") or {".", ".."} & {*url.path.split("/")}:
        raise ValueError("a store's path has no //, . or .. in it. Write it out plainly.")
    return Location(name, (_connect(store)[1].rstrip("/") + url.path).rstrip("/"), store)


@cache
def _connect(store: str) -> tuple[Any, str]:
    """Return an fsspec file system that caches no listing, and the path that the URL names."""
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


def read_bytes(address: str) -> bytes:
    place = locate(address)
    if (kind := place.info().kind) is not Entry.FILE:
        problem = "does not exist" if kind is Entry.NOTHING else f"is {kind.value}"
        raise KramError(f"{place} {problem}. Check the path.")
    return place.read()


def safe_name(address: str) -> str:
    """Return a path or URL as it may be printed or stored. Nothing is opened."""
    scheme, is_url, remainder = address.partition("://")
    if not is_url:  # It may be a URL or a connection string whose start was mistyped.
        return re.sub(r"(?s)(\?\w+|\bpassword)=.*", "", address)
    parts = _AFTER_SCHEME.fullmatch(remainder)
    # In user:123/abc@host, what looks like a port and a path is a password.
    if not parts or (parts["port"] and not parts["login"] and "@" in remainder):
        return f"{scheme}://..."
    return f"{scheme}://{parts['host']}{parts['port'] or ''}{parts['path'] or ''}"


def without_secrets(message: str, address: str) -> str:
    """Return a library's message with only the safe parts of this address, or of any URL in it."""
    shown = safe_name(address)
    words = re.split(r"[?&;#]\w*=?|[:@/]", f"{address}/{unquote(address)}")
    message = re.sub(r"\w+://[^\s'\"]+", lambda url: safe_name(url[0]), message)
    message = re.sub(r"\?[^\s'\"]+", "", message)
    for word in sorted(words, key=len, reverse=True):
        if len(word) >= _SHORTEST_SECRET and word not in shown:
            message = message.replace(word, "***")
    return message
