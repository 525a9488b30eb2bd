"""A file on a web server, downloaded whole, since a server may cut a range short or ignore it."""

import hashlib
import os
import tempfile
import weakref

import requests
import urllib3

_RETRY = urllib3.Retry(
    3, backoff_factor=0.2, status_forcelist=(408, 429, 500, 502, 503, 504), raise_on_status=False
)
_TRIES = 4
_TIMEOUT_SECONDS = 60


class Download:
    """A local copy, which is deleted with this object, so that no later run can be given it."""

    def __init__(self, url: str) -> None:
        handle, self.path = tempfile.mkstemp(prefix="kram-")
        os.close(handle)
        weakref.finalize(self, os.remove, self.path)
        try:
            if not any(self._fetch(url) for _ in range(_TRIES)):
                raise OSError("the download broke off each time that it was tried")
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            cause: BaseException = error  # Its message may repeat a URL with its signature.
            while earlier := cause.__cause__ or cause.__context__:
                cause = earlier
            raise OSError(getattr(cause, "strerror", None) or type(cause).__name__) from None

    def _fetch(self, url: str) -> bool:
        """Return False if the body breaks off, which urllib3 does not retry."""
        digest = hashlib.sha256()
        with requests.Session() as session, open(self.path, "wb") as file:
            for adapter in session.adapters.values():
                adapter.max_retries = _RETRY  # type: ignore[attr-defined, unused-ignore]
            reply = session.get(url, stream=True, timeout=_TIMEOUT_SECONDS)
            if reply.status_code != 200:
                error = FileNotFoundError if reply.status_code in (404, 410) else OSError
                raise error(f"the server answered {reply.status_code} {reply.reason}")
            try:
                for block in reply.iter_content(1 << 20):
                    digest.update(block)
                    file.write(block)
            except requests.RequestException:
                return False
        self.sha256 = digest.hexdigest()
        return True
