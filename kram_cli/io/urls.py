"""What may be shown of an address: a URL's scheme, host and path, and nothing else."""

import re
from urllib.parse import unquote

_AFTER_SCHEME = re.compile(
    r"""(?P<login>[^/?]*@)?
    (?P<host>\[[\da-fA-F:.]+\]|[^:/?@#;\s]*) (?P<port>:\d+)?
    (?P<path>/[^?#;]*?)?
    (?P<rest>(?:[?#;]|::).*)?  # fsspec chains further URLs after two colons.""",
    re.VERBOSE | re.DOTALL,
)
_SHORTEST_SECRET = 5  # Shorter words of a query, such as `http`, also occur in innocent text.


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
