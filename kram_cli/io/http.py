"""A file on a web server, read by ranges.

fsspec has such a file, but it reports every status as a missing file, under the whole URL.
"""

from __future__ import annotations

import io
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from functools import cache, lru_cache
from html import unescape
from http.client import responses
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urljoin, urlsplit

import pyarrow as pa
import requests
import urllib3

from kram_cli.io.storage import Outage
from kram_cli.io.urls import safe_name, without_secrets

T = TypeVar("T")

_PAUSES = (0.2, 1.0)
"""Seconds before each further try, after a failure that may pass."""
_TIMEOUT_SECONDS = 60
_BUFFER = 1 << 18
_ADVICE = {
    401: "Check the credentials.",
    403: "Check the credentials, and that a signed URL is whole and has not expired.",
}
_RESERVED = str.maketrans({"%": "%25", "#": "%23", "?": "%3F"})
_DOWNLOADING = threading.Lock()


class Version(NamedTuple):
    """What a reply says of the whole file, and tells it from one that replaced it."""

    ranged: bool
    size: int | None
    tag: str | None
    page: str
    """Where it was served from, if it is a web page."""


class HttpFile(io.RawIOBase):
    """Raises FileNotFoundError where the server says so, and otherwise an `Outage`."""

    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        self._version = self._get(0, 1, _version)
        self.size, self.has_ranges = self._version.size or 0, self._version.ranged
        if self.has_ranges and self._version.size is None:
            raise Outage(f"The server does not give the size of {self}. Download the file.")

    @property
    def is_index(self) -> bool:
        """Whether it is the page that a server makes of a folder."""
        return unquote(self._version.page) == unquote(urlsplit(self._url).path).rstrip("/") + "/"

    def links(self) -> set[str]:
        """The names of what an index lists, as they go in a URL."""
        folder = safe_name(urlsplit(self._url)._replace(path=self._version.page).geturl())
        with open(self.download(), encoding="utf-8", errors="replace") as page:
            hrefs = re.findall(r"""(?i)<a\s[^>]*href=["']([^"'?#]+)["']""", page.read())
        inside = (urljoin(folder, unescape(each)).partition(folder)[2] for each in hrefs)
        names = (unquote(each.rstrip("/")) for each in inside)
        return {name.translate(_RESERVED) for name in names if name and "/" not in name}

    def opened(self, *, whole: bool) -> pa.NativeFile:
        """By ranges, unless the `whole` file is wanted or the server sends no less."""
        if self.has_ranges and not (whole and self.size):
            return pa.PythonFile(io.BufferedReader(self, _BUFFER), "r")
        return pa.OSFile(os.fsencode(self.download()))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = (0, self._position, self.size)[whence] + offset
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self.size - self._position)) or b""

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self.size)
        if start >= stop:
            return 0
        data = self._get(start, stop, self._part)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def download(self) -> str:
        """The path of a whole copy, which is fetched once."""
        path = os.path.join(_downloads(self._url, self._version).name, "whole")

        def save(reply: requests.Response) -> None:
            self._check(reply)
            with open(f"{path}.partial", "wb") as file:
                shutil.copyfileobj(reply.raw, file, 1 << 20)
            os.replace(file.name, path)

        with _DOWNLOADING:
            if not os.path.exists(path):
                self._get(0, max(self.size, 1), save)
        return path

    def _part(self, reply: requests.Response) -> bytes:
        self._check(reply)
        return bytes(reply.raw.read())

    def _check(self, reply: requests.Response) -> None:
        if _version(reply) != self._version:
            raise Outage(f"{self} changed while it was being read. Run again.")

    def _get(self, start: int, stop: int, use: Callable[[requests.Response], T]) -> T:
        """GET, since a URL that is signed for it is refused for HEAD."""
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        for pause in (*_PAUSES, 0):
            try:
                with _session().get(
                    self._url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS
                ) as reply:
                    status = reply.status_code
                    if status in (200, 206, 416):
                        return use(reply)
            except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
                cause = f"{without_secrets(_root_cause(error), self._url)}. Check the address."
            else:
                if status in (404, 410) and not start:
                    raise FileNotFoundError(f"the server answered {status}")
                passing = status >= 500 or status in (408, 429)
                advice = _ADVICE.get(status, "Try again later." if passing else "Check the URL.")
                cause = f"the server answered {status} {responses.get(status, '')}. {advice}"
                if not passing:
                    break
            time.sleep(pause)
        raise Outage(f"Cannot read {self}: {cause}")

    def __str__(self) -> str:
        return safe_name(self._url)


def _version(reply: requests.Response) -> Version:
    headers, ranged = reply.headers, reply.status_code != 200
    size = headers.get("Content-Range" if ranged else "Content-Length", "").rpartition("/")[2]
    tag = headers.get("ETag", headers.get("Last-Modified"))
    page = urlsplit(reply.url).path if "text/html" in headers.get("Content-Type", "") else ""
    return Version(ranged, int(size) if size.isdigit() else None, tag, page)


def _root_cause(error: BaseException) -> str:
    """The system's own words. The errors around them repeat the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")


@cache
def _session() -> requests.Session:
    return requests.Session()


@lru_cache(16)
def _downloads(url: str, version: Version) -> tempfile.TemporaryDirectory[str]:
    """A private folder for one file's copy, which goes with the process at the latest."""
    return tempfile.TemporaryDirectory(prefix="kram-")
