"""Self-contained HTML pages. Each template extends `base.html`, and every value is escaped."""

import platform
from importlib import metadata
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from kram_cli import __version__
from kram_cli.report.tables import figure, span


def render(template: str, **values: Any) -> str:
    """Fill a file of `templates/`, which may use the filters `figure` and `span`."""
    environment = Environment(
        loader=PackageLoader("kram_cli.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "span": span}
    return environment.get_template(template).render(versions=_versions(), **values)


def _versions() -> dict[str, str]:
    wanted = ("numpy", "scikit-learn", "torch", "faiss-cpu")
    found = {name: each.version for name in wanted for each in metadata.distributions(name=name)}
    return {"kram": __version__, "Python": platform.python_version()} | found
