"""An alignment, for the terminal."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import RenderableType

from kram_cli.measure.neighbours import Alignment
from kram_cli.report.retrieval import retrieval_grid
from kram_cli.report.tables import Grid, figure, headline, span, table
from kram_cli.report.terminal import plain

_GATE = {
    "pass": "Every A_k is at least {:g}.",
    "fail": "An A_k is under {:g}.",
    "inconclusive": "The sample cannot tell whether every A_k reaches {:g}. Raise --queries.",
}


def scores_grid(result: Alignment) -> Grid:
    rows = [
        (f"{s.k:,}", figure(s.score), span(s.interval), f"{s.chance:.2g}") for s in result.scores
    ]
    return Grid(("k", "A_k", "95% interval", "chance"), rows)


def alignment_views(result: Alignment, min_score: float | None = None) -> Iterator[RenderableType]:
    first = result.scores[0]
    who = f"a sample of {result.queries:,} of " if result.sampled else ""
    yield plain(
        f"Over {who}{result.rows:,} rows, a row keeps on average {first.score * first.k:,.1f} of "
        f"its {first.k:,} nearest neighbours ({result.metric}).\n"
    )
    yield table(*scores_grid(result), labels=0)
    if result.retrieval:
        yield from ("", table(*retrieval_grid(result.retrieval)))
    if result.most_changed:
        yield plain(f"\nThe {'sampled ' * result.sampled}rows whose neighbours changed most\n")
        named = result.most_changed[0].id is not None
        rows = [
            (*[str(row.id)] * named, str(row.row), f"{row.score * first.k:,.0f} of {first.k:,}")
            for row in result.most_changed
        ]
        yield table((*["id"] * named, "row", "kept"), rows, labels=int(named))
    if min_score is not None:
        verdict = result.verdict(min_score)
        yield ""
        yield headline(verdict, _GATE[verdict].format(min_score))
