"""An alignment, for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from kram_cli.measure.neighbours import Alignment
from kram_cli.report.retrieval import retrieval_grid
from kram_cli.report.search import search_grid, search_sentences
from kram_cli.report.tables import Grid, figure, headline, span, table
from kram_cli.report.terminal import plain

_GATE = {"pass": "yes", "fail": "no", "inconclusive": "the sample cannot tell. Raise --queries"}


def scores_grid(result: Alignment) -> Grid:
    rows = [
        (f"{s.k:,}", figure(s.score), span(s.interval), f"{s.chance:.2g}") for s in result.scores
    ]
    return Grid(("k", "A_k", "95% interval", "chance"), rows, labels=0)


def alignment_views(result: Alignment, verdicts: dict[str, str]) -> Iterator[RenderableType]:
    first = result.scores[0]
    who = f"a sample of {result.queries:,} of " if result.sampled else ""
    yield plain(
        f"Over {who}{result.rows:,} rows, a row keeps on average {first.score * first.k:,.1f} of "
        f"its {first.k:,} nearest neighbours ({result.metric}).\n"
    )
    yield table(*scores_grid(result))
    if result.search:
        yield from ("", table(*search_grid(result.search)), "")
        yield from map(plain, search_sentences(result.search))
    if result.retrieval:
        yield from ("", table(*retrieval_grid(result.retrieval)))
    if result.most_changed:
        yield plain("\nThe queries whose neighbours changed most\n")
        yield table(*_changed_grid(result))
    for floor, verdict in verdicts.items():
        yield from ("", headline(verdict, f"{floor}: {_GATE[verdict]}."))


def _changed_grid(result: Alignment) -> Grid:
    k = result.scores[0].k
    rows = [(str(r.id), str(r.row), f"{r.score * k:,.0f} of {k:,}") for r in result.most_changed]
    if result.most_changed[0].id is None:
        return Grid(("row", "kept"), [row[1:] for row in rows], labels=0)
    return Grid(("id", "row", "kept"), rows)
