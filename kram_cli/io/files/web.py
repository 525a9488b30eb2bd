"""A file on a web server, downloaded once. A server may answer a range in part, or ignore it."""

import atexit
import os
import re
import tempfile
from functools import cache
from html import unescape
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

_RETRIES, _BACKOFF_SECONDS, _TIMEOUT_SECONDS = 3, 0.2, 60
_TRANSIENT = (408, 429, 500, 502, 503, 504)
_RESERVED = str.maketrans({"%": "%25", "#": "%23", "?": "%3F"})


class Download(NamedTuple):
    path: str
    size: int
    links: dict[str, bool] | None
    """For the page that a server makes of a folder: each name, and whether it is a folder."""


@cache
def download(url: str) -> Download:
    """Raises FileNotFoundError where the server says so, and otherwise OSError."""
    import requests
    from urllib3 import Retry

    retry = Retry(_RETRIES, backoff_factor=_BACKOFF_SECONDS, status_forcelist=_TRANSIENT)
    adapter = requests.adapters.HTTPAdapter(max_retries=retry.new(raise_on_status=False))
    with requests.Session() as session:
        session.mount("http://", adapter)
        session.mount("https://", adapter)
        with session.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as reply:
            if reply.status_code != 200:
                error = FileNotFoundError if reply.status_code in (404, 410) else OSError
                raise error(f"the server answered {reply.status_code} {reply.reason}")
            with tempfile.NamedTemporaryFile(prefix="kram-", delete=False) as file:
                atexit.register(os.remove, file.name)
                file.writelines(reply.iter_content(1 << 20))
    served_from = urlsplit(reply.url).path
    is_index = unquote(served_from) == unquote(urlsplit(url).path).rstrip("/") + "/"
    is_index &= "text/html" in reply.headers.get("Content-Type", "")
    links = _links(file.name, urljoin(reply.url, served_from)) if is_index else None
    return Download(file.name, os.path.getsize(file.name), links)


def _links(path: str, folder: str) -> dict[str, bool]:
    with open(path, encoding="utf-8", errors="replace") as page:
        targets = re.findall(r"""(?i)<a\s[^>]*href=["']([^"'?#]+)["']""", page.read())
    inside = [unquote(urljoin(folder, unescape(each)).partition(folder)[2]) for each in targets]
    children = [name for name in inside if re.fullmatch("[^/]+/?", name)]
    return {name.rstrip("/").translate(_RESERVED): name.endswith("/") for name in children}
