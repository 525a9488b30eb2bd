"""Lists, counts, commands and leakage, written out for messages."""

import os
import shlex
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


def shell_line(words: Iterable[object]) -> str:
    """Return a command as one line that a shell splits into the same words again."""
    return " ".join(_shell_word(str(word)) for word in words)


def _shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    escaped = "".join(f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{escaped}'"


def accuracy(leakage: float, classes: int | None) -> str:
    """Return a leakage as a percentage that needs no manual.

    For so many classes it is how often an attacker is right, with each class counted equally. For
    a number, whose `classes` is 0 or None, it is the share of the variance that is predicted.
    """
    chance = 1 / classes if classes else 0
    return f"{chance + max(leakage, 0) * (1 - chance):.0%}"


def guessed(name: str, classes: int | None, leakage: float, before: float | None = None) -> str:
    """Say how often a concept can be guessed, against chance, and how often it could `before`."""
    verb = "can" if before is None else "could"
    first = accuracy(leakage if before is None else before, classes)
    claim = f"{name!r} {verb} be guessed {first} of the time"
    if not classes:
        claim = f"{first} of the variance in {name!r} {verb} be predicted"
    change = "" if before is None else f", and now {accuracy(leakage, classes)}"
    return f"{claim}{change}. Chance is {accuracy(0, classes)}."
