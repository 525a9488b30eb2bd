"""An audit for the terminal, as plain text and as a page."""

import io
from collections.abc import Iterator
from datetime import date

from rich.console import Console, RenderableType

from kram_cli.measure.audit_result import AuditResult
from kram_cli.report.audit import summary
from kram_cli.report.audit.details import sections
from kram_cli.report.tables import headline, table
from kram_cli.report.terminal import plain, suggestion


def terminal_views(
    audit: AuditResult, commands: summary.Commands, verbose: bool = False
) -> Iterator[RenderableType]:
    yield headline(audit.verdict, summary.finding(summary.deciding(audit)))
    yield from map(plain, summary.explanation(audit))
    yield from ("", table(*summary.overview(audit)), "", plain(summary.scope(audit), "dim"))
    for section in sections(audit, with_words=True) if verbose else ():
        yield plain(f"\n{section.title}", "bold")
        yield plain(" ".join(section.sentences))
        for grid in (each for each in section.tables if each.rows):
            yield from ("", table(*grid))
    sentence, command = summary.next_step(audit, commands)
    if sentence:
        yield suggestion(f"\n{sentence}", command)


def summary_text(audit: AuditResult) -> str:
    text = io.StringIO()
    console = Console(file=text, width=100, color_system=None, force_jupyter=False)
    for view in (*terminal_views(audit, summary.Commands()), *map(plain, audit.rows.warnings)):
        console.print(view)
    return text.getvalue().rstrip()


def page(audit: AuditResult, **about: object) -> str:
    """`about` holds the user's `request`, and the `files` that were read with their digests."""
    from kram_cli.report.audit.figures import figures
    from kram_cli.report.page import render

    helpers = {"summary": summary, "sections": sections, "figures": figures}
    return render("audit.html", audit=audit, day=date.today(), **helpers, **about)
