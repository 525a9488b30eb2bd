"""Making a command start and end sooner, since imports take most of a short run's time."""

import atexit
import gc
import sys

_ALLOCATIONS_PER_COLLECTION = 200_000


class _WithoutPandas:
    """An import hook under which pandas seems not to be installed."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def speed_up() -> None:
    """Skip work that a command never needs. Call it after the threads have been capped."""
    # The collector would walk through torch's modules again and again, and once more at exit.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)

    import pyarrow

    # Arrow imports pandas, if it is installed, the first time that it makes an array.
    hook = _WithoutPandas()
    sys.meta_path.insert(0, hook)
    try:
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(hook)
