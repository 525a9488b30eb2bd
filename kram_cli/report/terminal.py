"""Results go to stdout, and progress, notes and warnings to stderr. No text is read as markup."""

import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rich import box
from rich.console import Console, Group, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from kram_cli.core.runtime import Progress, no_progress
from kram_cli.core.wording import shell_line

_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def plain(text: str, style: str = "") -> Text:
    """Return text as it is, with no markup and with its control characters spelled out."""
    shown = (c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    return Text("".join(shown), style=style)


def suggestion(sentence: str, command: Sequence[object] = ()) -> RenderableType:
    """Return a next step: a sentence, and under it the words of a command that runs as printed."""
    return Group(plain(sentence), _command_line(command)) if command else plain(sentence)


def _command_line(command: Sequence[object]) -> Segments:
    """A segment, unlike text, is never wrapped."""
    return Segments([Segment(f"  {shell_line(command)}\n")])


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


class _Console(Console):
    def __init__(self, stderr: bool = False) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, stderr=stderr)
        if isinstance(self.file, io.TextIOWrapper):  # a name may not fit the terminal's encoding
            self.file.reconfigure(errors="backslashreplace")

    def on_broken_pipe(self) -> None:
        """Nobody is reading, as after `| head`. The exit code must still be the gate's."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


@dataclass(kw_only=True)
class Terminal:
    """A command's stdout and stderr."""

    as_json: bool = False
    quiet: bool = False
    _out: Console = field(default_factory=_Console)
    _err: Console = field(default_factory=lambda: _Console(stderr=True))

    def result(self, data: dict[str, Any], *views: RenderableType) -> None:
        """Print `data` under --json, and otherwise its views."""
        if self.as_json:
            views = (Segments([Segment(json.dumps(data, allow_nan=False) + "\n")]),)
        for view in views:
            self._out.print(view, crop=False, soft_wrap=isinstance(view, Text) and view.no_wrap)

    def note(self, message: str) -> None:
        if not self.quiet:
            self._err.print(plain(message, "dim"), soft_wrap=True)

    def warn(self, message: str) -> None:
        self._err.print(Text("Warning: ", "yellow") + plain(message), soft_wrap=True)

    def tell(self, notes: Iterable[str], warnings: Iterable[str]) -> None:
        for note in notes:
            self.note(note)
        for warning in warnings:
            self.warn(warning)

    def error(self, message: str, command: Sequence[str] = ()) -> None:
        self._err.print(Text("Error: ", "red") + plain(message), soft_wrap=True)
        if command:
            self._err.print(_command_line(command), crop=False)

    @contextmanager
    def progress(self) -> Iterator[Progress]:
        """Give a bar that is drawn only on a terminal and is gone when the work ends."""
        if self.quiet or not self._err.is_terminal:
            yield no_progress
            return
        from rich import progress

        title = progress.TextColumn("{task.description}", markup=False)
        columns = title, progress.BarColumn(), progress.TimeElapsedColumn()
        bar = progress.Progress(*columns, console=self._err, transient=True, redirect_stdout=False)
        with bar:
            task = bar.add_task("", total=1)
            yield lambda step, share: bar.update(
                task, description=plain(step).plain, completed=min(share, 0.999)
            )
