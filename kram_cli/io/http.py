"""A file on a web server, read by ranges.

fsspec has such a file, but it reports every status as a missing file, under the whole URL.
"""

from __future__ import annotations

import io
import re
import tempfile
import threading
import time
from collections.abc import Callable
from functools import cache, lru_cache
from http.client import responses
from typing import IO, Any, TypeVar

import requests
import urllib3

from kram_cli.io.storage import Outage
from kram_cli.io.urls import safe_name, without_secrets

T = TypeVar("T")

_PAUSES = (0.2, 1.0)
"""Seconds before each further try, after a failure that may pass."""
_TIMEOUT_SECONDS = 60
_ADVICE = {
    401: "Check the credentials.",
    403: "Check the credentials, and that a signed URL is whole and has not expired.",
}


class HttpFile(io.RawIOBase):
    """Raises FileNotFoundError where the server says so, and otherwise an `Outage`."""

    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        self._copy: _Copy | None = None
        self.size, self._version = self._get(0, 1, self._describe)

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
        data = self._copy.read(start, stop) if self._copy else self._get(start, stop, self._part)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _describe(self, reply: requests.Response) -> tuple[int, tuple[str | None, ...]]:
        if reply.status_code == 416:  # there is no first byte
            return 0, ()
        version = _version(reply)
        if reply.status_code == 206:
            if not version[0]:
                raise Outage(f"The server does not give the size of {self}. Download the file.")
            return int(version[0]), version
        self._copy = _copy_of(self._url, version)
        return self._copy.fill(reply), version

    def _part(self, reply: requests.Response) -> bytes:
        if reply.status_code != 206 or _version(reply) != self._version:
            raise Outage(f"{self} changed while it was being read. Run again.")
        return bytes(reply.raw.read())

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


def _version(reply: requests.Response) -> tuple[str | None, ...]:
    """The whole file's size, and what else tells it from one that replaced it."""
    size = re.search(r"/(\d+)$", reply.headers.get("Content-Range", ""))
    return size[1] if size else None, reply.headers.get("ETag", reply.headers.get("Last-Modified"))


def _root_cause(error: BaseException) -> str:
    """The system's own words. The errors around them repeat the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")


@cache
def _session() -> requests.Session:
    return requests.Session()


class _Copy:
    """The whole of a file whose server sends no ranges, on disk and downloaded once."""

    def __init__(self) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._size: int | None = None
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self._file.close()

    def fill(self, reply: requests.Response) -> int:
        with self._lock:
            if self._size is None:
                self._file.seek(0)
                self._size = sum(map(self._file.write, reply.iter_content(1 << 20)))
            return self._size

    def read(self, start: int, stop: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(stop - start)


@lru_cache(16)
def _copy_of(url: str, version: tuple[str | None, ...]) -> _Copy:
    return _Copy()
