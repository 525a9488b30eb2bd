"""Self-contained HTML pages. Each template extends `base.html`, and every value is escaped."""

import platform
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from kram_cli import __version__
from kram_cli.report.tables import figure, span

_PAGES = Environment(
    loader=PackageLoader("kram_cli.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters |= {"figure": figure, "span": span}
_PAGES.globals |= {"kram": __version__, "python": platform.python_version(), "version": version}


def render(template: str, **values: Any) -> str:
    return _PAGES.get_template(template).render(**values)
