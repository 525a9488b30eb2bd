"""A whole audit: every check's sections, as JSON, as text and as a page."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from kram_cli.api.auditing import leakage, neighbours, people, retrieval, rows, search, tasks, words
from kram_cli.api.auditing.section import Section, Subject
from kram_cli.core.criteria import check_known, check_limits
from kram_cli.core.errors import GATE_CODES, KramError
from kram_cli.core.limits import MAX_WATCHED
from kram_cli.core.wording import listed
from kram_cli.measure.plain_data import plain_data
from kram_cli.measure.retrieval import check_matches
from kram_cli.measure.verdict import worst
from kram_cli.report.tables import Grid, headline, table
from kram_cli.report.terminal import plain

CHECKS: tuple[Callable[[Subject], Iterator[Section]], ...] = (
    tasks.check,
    leakage.check,
    rows.check,
    words.check,
    people.check,
    retrieval.check,
    neighbours.check,
    search.check,
)
_BASIS = (
    "Each figure is what kram's attacks achieved, so it is a floor and not a bound: a better "
    "attacker, or one who knows more, may read more. Figures run from 0 at chance to 1."
)
_NEXT = {
    "pass": "Release if these limits and attackers fit your case. Audit new data again.",
    None: "Decide how much risk you accept, and audit again with --max-risk for a verdict.",
}


def audit(subject: Subject, name: str, notes: Mapping[str, str], command: str) -> "Audit":
    """`name`, `notes` and `command` are for the page."""
    data = subject.rows
    given = {"rows": data.original, "words": data.texts, "people": data.groups}
    risks = [risk for risk, needed in given.items() if needed is not None]
    if not (data.concepts or risks):
        raise KramError("There is nothing to audit. Add --concept, --text, --original or --group.")
    if data.original is not None and len(data.original) != len(data):
        raise KramError(
            f"The original has {len(data.original):,} rows and the erased has {len(data):,}. "
            "Give the same rows in the same order."
        )
    if not data.concepts and (subject.criteria.stated or data.by or subject.criteria.pooled):
        raise KramError("--max-leakage, --by and --pooled are about a concept. Add --concept.")
    if subject.watch and data.texts is None:
        raise KramError("--watch looks for words in the rows' text. Add --text COLUMN.")
    if len(subject.watch) > MAX_WATCHED:
        raise KramError(f"--watch has over {MAX_WATCHED:,} words. Give a shorter list.")
    check_limits(subject.risk_limits, risks)
    check_known(subject.known, len(data))
    subject.criteria.check(data.concepts, data.groups is not None)
    if data.matches is not None:
        check_matches(data.matches)
    subject = replace(subject, rows=data.with_records())
    sections = [section for check in CHECKS for section in check(subject)]
    sections.sort(key=lambda section: not section.test)
    return Audit(subject, tuple(sections), name, notes, command)


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    subject: Subject
    sections: tuple[Section, ...]
    name: str
    notes: Mapping[str, str]
    command: str
    day: date = field(default_factory=date.today)

    def __repr__(self) -> str:
        return f"Audit(verdict={self.verdict!r}, rows={len(self.subject.rows)})"

    @property
    def verdict(self) -> str | None:
        """The worst of the sections' verdicts. None where only risks without limits were tested."""
        verdicts: list = [section.verdict for section in self.sections if section.verdict]
        return worst(verdicts) if verdicts else None

    @property
    def exit_code(self) -> int:
        gates: list = [section.verdict for section in self.sections if section.gated]
        return GATE_CODES[worst(["pass", *gates])]

    @property
    def concepts(self) -> tuple[Any, ...]:
        return tuple(self._data["concepts"])

    @property
    def risks(self) -> tuple[Any, ...]:
        return tuple(self._data["risks"])

    @property
    def _data(self) -> dict[str, Any]:
        data: dict[str, Any] = {"concepts": [], "tasks": [], "risks": [], "retrieval": None}
        for key, value in (each for section in self.sections for each in section.data.items()):
            data[key] = data.get(key, []) + value if isinstance(value, list) else value
        return data

    def to_dict(self) -> dict[str, Any]:
        rows, limit = self.subject.rows, self.subject.criteria.limit
        about = {"verdict": self.verdict, "limit": limit, "rows": len(rows)}
        return plain_data(about | self._data | {"provenance": rows.provenance, "notes": self.notes})

    def summary(self) -> str:
        """The verdict, the opening table and the paragraphs, as plain text."""
        lines = [f"{self._heading.upper()}  {self._claim}", *map(" | ".join, self._overview.rows)]
        return "\n".join([*lines, *(f"{title}. {text}" for title, text in self._paragraphs())])

    def page(self, files: Mapping[str, str] | None = None) -> str:
        """A self-contained HTML page. `files` maps each input's name to its SHA-256."""
        from kram_cli.report.page import render

        return render(
            "audit.html",
            audit=self,
            heading=self._heading,
            claim=self._claim,
            overview=self._overview,
            paragraphs=self._paragraphs(),
            files=files or {},
        )

    def views(self) -> Iterator[RenderableType]:
        """For the terminal."""
        verdict = headline(self._heading, self._claim)
        yield from (verdict, "", table(*self._overview))
        for title, text in self._paragraphs():
            yield Text.assemble("\n", (f"{title}. ", "bold"), plain(text))
        for section in (each for each in self.sections if each.title):
            yield plain(f"\n{section.title}", "bold")
            for grid in section.tables:
                yield from (table(*grid), "")
            yield from map(plain, section.sentences)
            yield from (plain("Finding: ", "yellow") + plain(text) for text in section.findings)
        yield from ("", verdict)

    @property
    def _heading(self) -> str:
        return self.verdict or "measured"

    @property
    def _deciding(self) -> list[Section]:
        return [each for each in self.sections if each.verdict and each.verdict == self.verdict]

    @property
    def _claim(self) -> str:
        return " ".join(each.claim for each in self._deciding) or "No limit was set."

    @property
    def _overview(self) -> Grid:
        rows = [
            (each.test, each.verdict or ("no limit" if each.title else "not tested"), each.outcome)
            for each in self.sections
            if each.test
        ]
        return Grid(("Can an attacker...", "Verdict", "Result"), rows, labels=3)

    def _paragraphs(self) -> Iterator[tuple[str, str]]:
        rows = self.subject.rows
        tested = (
            f"On {self.day.day} {self.day:%B %Y}, kram attacked {len(rows):,} rows of {self.name}"
        )
        if self.subject.eraser:
            tested += ", once erased. The eraser never trained on them"
            if rows.skipped_rows:
                tested += f"; {rows.skipped_rows:,} that match its training rows are left out"
        claims = [
            f" The file says that {record['method']!r} removed {listed(record['concepts'])} from "
            "it. No figure here relies on that."
            for record in rows.provenance
        ]
        yield "Tested", f"{tested}.{''.join(claims)}"
        for title, is_test in (("Meaning", True), ("Cost", False)):
            chosen = (each for each in self.sections if bool(each.test) == is_test)
            if text := " ".join(sentence for each in chosen for sentence in each.summary):
                yield title, text
        yield "Basis", _BASIS
        steps = (each.next_step for each in self._deciding if each.next_step)
        yield "Next", next(steps, None) or _NEXT[self.verdict]
