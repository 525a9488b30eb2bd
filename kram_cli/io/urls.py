"""What may be shown of a URL. Its password and its query, which may be a signature, may not."""

import re
from urllib.parse import unquote

# The second form is a password with a slash that was not escaped, as AWS's secret keys can have.
_LOGIN = re.compile(r"(?<=://)(?:[^/?]*@|[^/?\[]*:(?!\d*(?:[/?]|$))[^@]*@)")
_QUERY = re.compile(r"(?s)(?<=://)([^?]*)(\?.*)")
_SECRET_LENGTH = 6
"""Shorter parts of a query, such as `scheme=http`'s value, also occur in innocent words."""


def safe_name(text: str) -> str:
    """A path or URL as it may be printed or stored. Nothing is opened, and a path is unchanged."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def without_secrets(message: str, url: str) -> str:
    """A library's message, less anything that it repeats of a URL's login or query."""
    login, query = _LOGIN.search(url), _QUERY.search(_LOGIN.sub("", url))
    for whole in filter(None, [login and login[0], query and query[2]]):
        message = message.replace(whole, "")
        for part in re.split(r"[?&]\w*=?|[:@]", whole):
            if len(part) >= _SECRET_LENGTH:
                message = message.replace(part, "***").replace(unquote(part), "***")
    return message
