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
    now = accuracy(leakage, classes)
    chance = f"Chance is {accuracy(0, classes)}."
    if before is None:
        if classes:
            return f"{name!r} can be guessed {now} of the time. {chance}"
        return f"{now} of the variance in {name!r} can be predicted. {chance}"
    then = accuracy(before, classes)
    if classes:
        return f"{name!r} could be guessed {then} of the time, and now {now}. {chance}"
    return f"{then} of the variance in {name!r} could be predicted, and now {now}. {chance}"
