"""How well a search finds each row's matches, such as its translations."""

from collections.abc import Iterator

from kram_cli.api.auditing.section import Section, Subject
from kram_cli.measure.retrieval import retrieval
from kram_cli.measure.space import VectorSpace
from kram_cli.report.retrieval import retrieval_grid


def check(subject: Subject) -> Iterator[Section]:
    rows = subject.rows
    if rows.matches is None:
        return
    erased = VectorSpace.of(rows.vectors)
    raw = None if rows.original is None else VectorSpace.of(rows.original)
    found = retrieval(erased, rows.matches, rows.concepts, before=raw, seed=subject.seed)
    before = f", against {found.before.hit:.0%} before" if found.before else ""
    yield Section(
        "Matches found",
        {"retrieval": found},
        summary=[f"A search finds a match first {found.hit:.0%} of the time{before}."],
        sentences=["nDCG@10 is 1 when a row's matches come first, and 0 when none is in the ten."],
        tables=[retrieval_grid(found)],
    )
