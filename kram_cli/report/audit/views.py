"""An audit for the terminal, as plain text and as a page."""

import io
from collections.abc import Iterator, Mapping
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
        for grid in section.tables:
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


def page(
    audit: AuditResult,
    *,
    name: str,
    notes: Mapping[str, str],
    command: str,
    files: Mapping[str, str],
    show_text: bool,
) -> str:
    from kram_cli.report.audit.figures import figures, gauges
    from kram_cli.report.page import render

    return render(
        "audit.html",
        audit=audit,
        summary=summary,
        gauges=gauges(audit),
        figures=figures(audit),
        sections=sections(audit, with_words=show_text),
        day=date.today(),
        name=name,
        notes=notes,
        command=command,
        files=files,
    )
