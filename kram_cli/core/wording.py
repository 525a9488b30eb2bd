"""Lists and counts, written out for messages."""

from collections.abc import Iterable


def listed(names: Iterable[object], last: str = "and", most: int = 12) -> str:
    """Return the names as `'a', 'b' and 'c'`. A long list is cut short."""
    shown = [repr(str(name)) for name in names]
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1:,} more"]
    return f" {last} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]])) or "none"


def counted(number: int, noun: str) -> str:
    """Return the number and its noun, such as `1 row` or `1,200 rows`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
