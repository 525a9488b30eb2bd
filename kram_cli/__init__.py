"""Remove a concept from embeddings, and measure what is left.

The names in `__all__` are the public API. Every module under this package is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from kram_cli.core.errors import KramError

if TYPE_CHECKING:
    from kram_cli.adapters.scikit_learn import EraserTransformer
    from kram_cli.adapters.torch_module import EraserModule
    from kram_cli.api.aligning import align
    from kram_cli.api.auditing.public import audit
    from kram_cli.api.fitting.public import fit
    from kram_cli.erasers.eraser import Eraser, load

__all__ = [
    "Eraser", "EraserModule", "EraserTransformer", "KramError", "align", "audit", "fit", "load",
]  # fmt: skip
__version__ = "0.5.0"

_MODULES = {
    "align": "api.aligning",
    "audit": "api.auditing.public",
    "fit": "api.fitting.public",
    "load": "erasers.eraser",
    "Eraser": "erasers.eraser",
    "EraserModule": "adapters.torch_module",
    "EraserTransformer": "adapters.scikit_learn",
}


def __getattr__(name: str) -> Any:
    """Import a name on its first use, so that `kram --help` loads no numerical library."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
