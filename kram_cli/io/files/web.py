"""A file on a web server, downloaded whole, since a server may cut a range short or ignore it."""

import hashlib
import os
import tempfile
import weakref
from http.client import responses

import requests
import urllib3

_RETRIES = 3
_BACKOFF_SECONDS = 0.2
_TIMEOUT_SECONDS = 60
_TRANSIENT = (408, 429, 500, 502, 503, 504)


class Download:
    """A local copy, which is deleted with this object, so that no later run can be given it.

    Raises FileNotFoundError where the server says so, and otherwise OSError.
    """

    def __init__(self, url: str) -> None:
        handle, self.path = tempfile.mkstemp(prefix="kram-")
        os.close(handle)
        weakref.finalize(self, os.remove, self.path)
        try:
            self.sha256 = _fetch(url, self.path)
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            raise OSError(_first_cause(error)) from None


def _fetch(url: str, path: str, retries_left: int = _RETRIES) -> str:
    """Save a URL's content, and return its SHA-256."""
    retry = urllib3.Retry(
        _RETRIES,
        backoff_factor=_BACKOFF_SECONDS,
        status_forcelist=_TRANSIENT,
        raise_on_status=False,
    )
    digest = hashlib.sha256()
    with requests.Session() as session, open(path, "wb") as file:
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
        reply = session.get(url, stream=True, timeout=_TIMEOUT_SECONDS)
        status = reply.status_code
        if status != 200:
            error = FileNotFoundError if status in (404, 410) else OSError
            raise error(f"the server answered {status} {responses.get(status, '')}")
        try:
            for block in reply.iter_content(1 << 20):
                digest.update(block)
                file.write(block)
            return digest.hexdigest()
        except requests.RequestException:  # urllib3 does not retry once the body has begun.
            if not retries_left:
                raise OSError("the download broke off each time that it was tried") from None
    return _fetch(url, path, retries_left - 1)


def _first_cause(error: BaseException) -> str:
    """Name what went wrong first. The library's own messages repeat URLs and their signatures."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return getattr(error, "strerror", None) or type(error).__name__
