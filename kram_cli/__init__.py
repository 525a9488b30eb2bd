"""Remove a concept from embeddings, and measure what is left.

The names in `__all__` are the public API. Every module under this package is private.
"""

from typing import TYPE_CHECKING, Any

from kram_cli.api import align, audit, fit, load
from kram_cli.errors import KramError

if TYPE_CHECKING:
    from kram_cli.erasers.eraser import Eraser

__all__ = ["Eraser", "KramError", "align", "audit", "fit", "load"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    if name != "Eraser":  # which needs torch, so it is imported only when asked for
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kram_cli.erasers.eraser import Eraser

    return Eraser
