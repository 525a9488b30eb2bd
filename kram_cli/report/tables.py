"""The look of every command's first line, tables and figures."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from kram_cli.report.terminal import plain

_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


class Grid(NamedTuple):
    """A table's text, for the terminal or the page."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """So many of the first columns are words, which wrap. The others are figures."""


def figure(value: float | None) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else f"{round(value, 3) + 0.0:.3f}"


def span(interval: Sequence[float]) -> str:
    return f"{figure(interval[0])} to {figure(interval[1])}"


def headline(verdict: str, sentence: str) -> Text:
    """Return a command's first line. It stays one line, so that `head -1` gives all of it."""
    label = verdict.upper(), _STYLES.get(verdict, "bold")
    return Text.assemble(label, "  ", plain(sentence), no_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        if index < labels:
            result.add_column(plain(header), overflow="fold")
        else:
            result.add_column(plain(header), justify="right", no_wrap=True)
    for row in rows:
        result.add_row(*map(plain, row))
    return result
